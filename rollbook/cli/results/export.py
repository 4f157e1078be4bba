"""`export`. The ledger says which episodes there are, and the log has their tokens."""

import json
import sys
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import orjson
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from rollbook.cli.common import config_of, run_async
from rollbook.cli.output.destination import destination, output_of
from rollbook.cli.output.result import print_result
from rollbook.cli.results.export_polar import polar_lines
from rollbook.cli.results.ledger_access import callback_place
from rollbook.consumers.episodes import Episode
from rollbook.consumers.ledger.manifest import ledger_folder
from rollbook.consumers.ledger.reader import Ledger
from rollbook.consumers.ledger.writer import catch_up
from rollbook.infra.log.events import callback_in
from rollbook.infra.log.opening import open_log
from rollbook.pins.extra_gates import asked_for
from rollbook.schemas.config import Config
from rollbook.schemas.errors import InputError, no_such_run
from rollbook.schemas.events import Callback
from rollbook.schemas.phrases import counted

FORMAT_VERSION = 1

_EPISODES_PER_FETCH = 256
_NAMES = {"jsonl": "JSON lines", "parquet": "Parquet", "polar": "Polar results, one a line"}
_TRACE = pa.struct(
    {
        "prompt_ids": pa.list_(pa.int32()),
        "response_ids": pa.list_(pa.int32()),
        "loss_mask": pa.list_(pa.uint8()),
        "response_logprobs": pa.list_(pa.float32()),
        "finish_reason": pa.string(),
        "policy_versions": pa.list_(pa.int64()),
        "last_policy_versions": pa.list_(pa.int64()),
    }
)
_EXTRAS = {  # only a run that asked for some has these, in its traces and its `sampling`
    "top_ids": pa.list_(pa.list_(pa.int32())),
    "top_logprobs": pa.list_(pa.list_(pa.float32())),
    "routed_experts": pa.list_(pa.list_(pa.list_(pa.int16()))),
}
_EXTRA_SETTINGS = {"top_logprobs": pa.int64(), "routed_experts": pa.bool_()}
_SAMPLING = pa.struct(
    {"temperature": pa.float64(), "top_p": pa.float64(), "top_k": pa.int64(), "max_tokens": pa.int64()}
)
_SCHEMA = pa.schema(
    {
        "run": pa.string(),
        "task_id": pa.string(),
        "episode_id": pa.string(),
        "sample": pa.int64(),
        "agent": pa.string(),
        "case_id": pa.string(),
        "timestep": pa.int64(),
        "split": pa.string(),
        "accepted": pa.bool_(),
        "findings": pa.list_(pa.string()),
        "reward": pa.float64(),
        "end_reason": pa.string(),
        "traces": pa.list_(_TRACE),
        "format": pa.int64(),
        "policy_version": pa.int64(),
        "last_policy_version": pa.int64(),
        "reward_parts": pa.map_(pa.string(), pa.float64()),
        "logprob_mode": pa.string(),
        "sampling": _SAMPLING,
        "agent_settings": pa.string(),  # JSON text, since each agent's has another shape
        "epoch": pa.int64(),
        "asked_agent": pa.string(),
        "routed_by": pa.string(),
        "answer_json": pa.string(),  # text and never null, so that any two exports agree on the type
        "metadata_json": pa.string(),
        "turn_rewards": pa.list_(pa.float64()),
        "own_reward": pa.float64(),
    }
)
_LISTED = """
SELECT callback_partition, callback_offset, findings, asked_agent, routed_by, answer_json, metadata_json
FROM episodes WHERE run = ? AND (accepted OR ?) ORDER BY task_index, sample"""

WriteRows = Callable[[list[dict[str, Any]]], None]


def export(arguments: Namespace) -> None:
    run, output = arguments.run, output_of(arguments)
    form = arguments.format or ("parquet" if output.suffix.lower() == ".parquet" else "jsonl")
    count = run_async(_export(config_of(arguments), run, arguments.all, output, form))
    hint = "" if count or arguments.all else "; --all adds the quarantined"
    print(f"Exported {counted(count, 'episode')} as {_NAMES[form]}{hint}", file=sys.stderr)
    print_result(arguments, {"run": run, "output": output, "format": form, "episodes": count})


async def _export(config: Config, run: str, quarantined_too: bool, output: Path, form: str) -> int:
    async with open_log(config) as log:
        ledger = Ledger(ledger_folder(config), ends=await catch_up(log, ledger_folder(config)))
        runs = [row["run"] for row in ledger.rows("SELECT run FROM stored.first_openings")]
        for row in ledger.rows("SELECT archive FROM pruned_runs WHERE run = ?", [run]):
            raise InputError(f"run {run!r} was pruned. Name the rollbook.yaml in {row['archive']!r} with --config")
        if run not in runs:
            raise no_such_run(run, runs)
        settings = ledger.rows("SELECT DISTINCT sampling_json FROM stored.revisions WHERE run = ?", [run])
        count, has_extras = 0, any(asked_for(row["sampling_json"] or "{}") for row in settings)
        with (
            destination(output) as file,
            _parquet(file, has_extras) if form == "parquet" else _json_lines(file) as write,
        ):
            for chunk in ledger.stream(_LISTED, [run, quarantined_too], _EPISODES_PER_FETCH):
                rows = chunk.to_pylist()
                places = [*map(callback_place, rows)]
                callbacks = [*map(callback_in, await log.fetch(places))]
                if form == "polar":
                    file.writelines(await polar_lines(log, ledger, run, dict(zip(places, callbacks, strict=True))))
                else:
                    write([_row(*each, has_extras) for each in zip(callbacks, rows, strict=True)])
                count += len(rows)
    return count


def _row(callback: Callback, listed: dict[str, Any], has_extras: bool) -> dict[str, Any]:
    episode = Episode.of(callback, listed["findings"])
    names = [*(field.name for field in _TRACE), *(_EXTRAS if has_extras else ())]
    traces = [{name: getattr(trace, name) for name in names} for trace in episode.traces]
    fields = {**listed, **vars(episode), "traces": traces, "format": FORMAT_VERSION}
    # Not the policy, which is mostly the run's name: users compare the exports of two runs without their names.
    return {name: fields[name] for name in _SCHEMA.names}


@contextmanager
def _json_lines(file: BinaryIO) -> Iterator[WriteRows]:
    options = orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_APPEND_NEWLINE
    yield lambda rows: file.writelines(orjson.dumps(row, option=options) for row in rows)


@contextmanager
def _parquet(file: BinaryIO, has_extras: bool) -> Iterator[WriteRows]:
    def flat(row: dict[str, Any]) -> dict[str, Any]:
        for trace in row["traces"] if has_extras else ():
            trace |= {name: _nested(trace[name]) for name in _EXTRAS if trace[name] is not None}
        return row if row["agent_settings"] is None else row | {"agent_settings": json.dumps(row["agent_settings"])}

    schema = _schema_with_extras() if has_extras else _SCHEMA
    with pq.ParquetWriter(file, schema, compression="zstd") as writer:
        yield lambda rows: writer.write_table(pa.Table.from_pylist(list(map(flat, rows)), schema))


def _schema_with_extras() -> pa.Schema:
    wider = {
        "traces": pa.list_(pa.struct([*_TRACE, *_EXTRAS.items()])),
        "sampling": pa.struct([*_SAMPLING, *_EXTRA_SETTINGS.items()]),
    }
    return pa.schema({field.name: wider.get(field.name, field.type) for field in _SCHEMA})


def _nested(values: NDArray[Any]) -> list[Any]:
    """pyarrow takes only arrays of one axis."""
    return [*values] if values.ndim == 2 else [[*block] for block in values]

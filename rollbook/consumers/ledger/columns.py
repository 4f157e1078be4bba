"""`tables.rows_of` for many events at once, for the events that a log is mostly made of. A test holds the two equal."""

from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rollbook.consumers.ledger.tables import PLACE, SETTLED_BY_RELEASE, TABLES
from rollbook.schemas import events

Columns = dict[str, pa.Array]
Tables = Iterator[tuple[str, Columns]]  # as with rows, names that a table lacks are dropped, and the rest are null


def fields_of(structs: pa.StructArray) -> Columns:
    return {field.name: column for field, column in zip(structs.type, structs.flatten(), strict=True)}


def _only(columns: Columns, *names: str) -> Columns:
    return {name: columns[name] for name in names}


def _where(columns: Columns, kept: pa.Array) -> Columns:
    return {name: column.filter(kept) for name, column in columns.items()}


def _each(lists: pa.ListArray, shared: Columns) -> Columns:
    """A row for each item of the lists, with what it shares with the others of its list."""
    owners = lists.value_parent_indices()
    return {name: column.take(owners) for name, column in shared.items()} | fields_of(lists.flatten())


def _attempts(fields: Columns) -> Tables:
    return iter(())  # they are decoded only to find the damaged ones


def _releases(fields: Columns) -> Tables:
    task, is_replacement = fields_of(fields.pop("task")), fields["replacement"].is_valid()
    yield "replacements", _where(fields, is_replacement)
    yield "releases", _where(fields | _only(task, *SETTLED_BY_RELEASE), pc.invert(is_replacement))


def _steps(fields: Columns) -> Tables:
    calls = {kind: fields.pop(kind) for kind in ("model", "tool", "env", "other")}
    model, tool, env, other = map(fields_of, calls.values())
    model |= {"context_tokens": model["context_ids"], "sampled_tokens": model["sampled_ids"]}
    by_kind = (
        model | {"kind": "model"},
        tool | {"kind": "tool", "tool": tool["name"], "text": tool["output"]},
        env | {"kind": "env", "text": env["observation"]},
        other | {"kind": other["role"]},
    )
    is_kind = pc.make_struct(*(call.is_valid() for call in calls.values()))  # the first that holds counts
    for column in TABLES["steps"]:
        if (name := column.name) not in fields:
            null = pa.scalar(None, column.type)
            fields[name] = pc.case_when(is_kind, *(columns.get(name, null) for columns in by_kind))
    yield "steps", fields


def _callback_places(callbacks: pa.StructArray) -> Columns:
    callback = fields_of(callbacks)
    return {"callback_partition": callback["partition"], "callback_offset": callback["offset"]}


def _verdicts(fields: Columns) -> Tables:
    outcome, place = fields_of(fields["outcome"]), _callback_places(fields["callback"])
    parts = outcome["reward_parts"]
    parts = parts.take(pa.array(np.arange(len(parts)), mask=np.diff(parts.offsets) == 0))
    derived = {"accepted": pa.array(np.diff(fields["findings"].offsets) == 0), "reward_parts": parts}
    yield "verdicts", fields | outcome | place | derived
    episode = _only(fields | outcome, "run", *PLACE, "task_id", "epoch", "episode_id")
    yield "artifacts", _each(outcome["artifacts"], episode)


def _batches(fields: Columns) -> Tables:
    common = _only(fields, "run", *PLACE) | {"trainer_group": fields["group"]}
    yield "left_out", _each(fields["left_out"], common)
    common["batch"] = fields["batch"]
    groups, starts = _each(fields["groups"], common), fields["groups"].offsets.to_numpy()
    members = groups.pop("members")
    counts = {"groups": pa.array(np.diff(starts)), "episodes": pa.array(np.diff(members.offsets.to_numpy()[starts]))}
    yield "batches", common | counts | _only(fields, "fingerprint", "policy_version", "mean_reward")
    groups["group_index"] = pa.array(np.arange(len(members)) - np.repeat(starts[:-1], np.diff(starts)))
    episodes = _each(members, groups)
    yield "batch_episodes", episodes | _callback_places(episodes["callback"])


COLUMNS_OF: dict[type[events.Event], Callable[[Columns], Tables]] = {
    events.Attempt: _attempts,
    events.Release: _releases,
    events.Step: _steps,
    events.Verdict: _verdicts,
    events.Batch: _batches,
}

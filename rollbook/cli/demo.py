"""`demo`: the starter project, from its tasks to a transcript, a batch as tensors and an SQL answer."""

import os
import shlex
import time
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

import rollbook
from rollbook.cli.common import run_async
from rollbook.cli.project import TASK_FILE, starter_files, write_files
from rollbook.cli.results.ledger_access import current_ledger
from rollbook.cli.results.show import transcript
from rollbook.cli.results.sql import result_table
from rollbook.cli.serving.run import run_to_end
from rollbook.cli.upkeep.kafka import local_kafka
from rollbook.infra.log.opening import open_log
from rollbook.producers.checking import read_tasks
from rollbook.producers.submit import plan_submission
from rollbook.schemas.config import Config
from rollbook.schemas.config_file import DEFAULT_FILE, PINS_VARIABLES, load_config

SAMPLES = 4
KAFKA_FILE = "rollbook.kafka.yaml"

_NEEDED_LATER = ("torch", "transformers", "sentence_transformers")
_QUERY = """SELECT case_id, timestep, prompt, answer ->> '$' AS answer, count(*) AS episodes,
    count(*) FILTER (tool_calls > 0) AS searched, count(*) FILTER (tool_calls > 0 AND reward = 1) AS then_right
FROM episodes JOIN tasks USING (run, task_id, case_id, timestep)
WHERE run = '{run}' GROUP BY ALL ORDER BY ALL"""


def demo(arguments: Namespace) -> None:
    for package in _NEEDED_LATER:  # before a folder is written and a model fetched
        if find_spec(package) is None:
            raise ModuleNotFoundError(name=package)
    folder: Path = arguments.folder
    for variable in PINS_VARIABLES:  # they belong to another project
        os.environ.pop(variable, None)
    write_files(folder, starter_files())
    with _configured(folder, arguments.kafka) as config:
        run = time.strftime("demo-%Y%m%d-%H%M%S")
        run_async(_sample(config, run))
        _show_transcript(config, run)
        _show_batch(config, run)
        query = _QUERY.format(run=run)
        print(f"\n=== The right answer changes as pages arrive: rollbook sql ===\n\n{query}\n")
        print(result_table(current_ledger(config).query(query)))
    option = f"--config {shlex.quote(str(folder / config.file.name))}"
    start = f"rollbook kafka up {option}\n    " if arguments.kafka else ""
    print(f"\nThe project is in {folder}. To look around:\n    {start}rollbook status {option}")


@contextmanager
def _configured(folder: Path, kafka: bool) -> Iterator[Config]:
    embedded = load_config(folder / DEFAULT_FILE)
    if not kafka:
        yield embedded
        return
    broker = local_kafka(embedded)
    was_running = broker.address() is not None
    try:
        section = f"\nkafka:\n  bootstrap: {broker.up()}\n"
        (folder / KAFKA_FILE).write_text(embedded.file.read_text() + section)
        yield load_config(folder / KAFKA_FILE)
    finally:
        if not was_running:
            broker.down()


async def _sample(config: Config, run: str) -> None:
    tasks = read_tasks(config, config.file.with_name(TASK_FILE), run, samples=SAMPLES)
    async with open_log(config) as log:
        print(await run_to_end(log, config, await plan_submission(log, config, tasks, samples=SAMPLES)))


def _show_transcript(config: Config, run: str) -> None:
    ledger = current_ledger(config)
    [best] = ledger.rows(
        "SELECT episode_id FROM episodes WHERE run = ? ORDER BY reward DESC, tool_calls <> 1, timestep DESC, tokens"
        " LIMIT 1",
        [run],
    )
    print(f"\n=== One of the best episodes: rollbook show {best['episode_id']} ===\n")
    print("(Its prompt has three worked examples before the task.)\n")
    print(transcript(ledger, best["episode_id"]))


def _show_batch(config: Config, run: str) -> None:
    print(f"\n=== What a trainer gets: book.subscribe({run!r}, groups_per_batch=2) ===\n")
    with rollbook.connect(config.file) as book:
        batches = book.subscribe(run, groups_per_batch=2)
        if (batch := next(batches, None)) is None:
            raise rollbook.CheckFailed("no episode was accepted, so there is no batch")
        tensors = batch.to_torch()
        batches.commit(batch)
    print(f"batch {batch.index}, fingerprint {batch.fingerprint}; batch.to_torch():")
    for name, tensor in tensors.items():
        print(f"    {name:20} {tensor.dtype!s:14} {tensor.tolist() if tensor.dim() == 1 else tuple(tensor.shape)}")

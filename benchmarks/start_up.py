"""How long the installed `rollbook` program takes to answer, beside a bare import of pydantic.

python -m benchmarks.start_up

`status` reads a project in which `rollbook run` has finished a run, and a trainer has taken its batches.
"""

import argparse
import asyncio
import os
import resource
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from typing import NamedTuple

import rollbook
from benchmarks.served import LOGS, log_settings, new_folder
from tests.chaos import processes, workload
from tests.chaos.model import CountingModel

_EPISODES = 64
_BARE = '`python -c "import pydantic"`'
_ONE_MODEL = "from pydantic import BaseModel\nclass Model(BaseModel):\n    number: int\nModel(number=1)"
_ONE_QUERY = "import duckdb\nduckdb.sql('SELECT 1').fetchall()"


class _Command(NamedTuple):
    words: Sequence[str | Path]
    prints: str = ""


class _Seconds(NamedTuple):
    wall: float
    cpu: float


def _children_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _timed(command: _Command) -> _Seconds:
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    began, spent = time.perf_counter(), _children_seconds()
    done = subprocess.run(command.words, env=environment, capture_output=True, text=True)
    seconds = _Seconds(time.perf_counter() - began, _children_seconds() - spent)
    if done.returncode or command.prints not in done.stdout:
        raise SystemExit(f"{' '.join(map(str, command.words))} went wrong:\n{done.stdout}{done.stderr}")
    return seconds


def _medians(commands: Mapping[str, _Command], rounds: int) -> dict[str, _Seconds]:
    """A first round is left out: it catches the ledgers up, and fills the caches of files and bytecode."""
    _, *timings = ([_timed(command) for command in commands.values()] for _ in range(1 + rounds))
    return {
        name: _Seconds(median(each.wall for each in own), median(each.cpu for each in own))
        for name, own in zip(commands, zip(*timings, strict=True), strict=True)
    }


async def _run(folder: Path, log: dict[str, str]) -> Path:
    async with CountingModel() as model:
        config = workload.write_config(folder, "rollbook", model.url("worker"), **log)
        tasks = workload.write_tasks(folder, workload.tasks(_EPISODES, shell_every=None))
        await processes.rollbook("run", tasks, "--run", workload.RUN, "-n", workload.SAMPLES, "--config", config)
    return Path(config)


def _finished_project(folder: Path, log: dict[str, str]) -> Path:
    """Gives its configuration file."""
    config = asyncio.run(_run(folder, log))
    with rollbook.connect(config) as book:
        batches = book.subscribe(workload.RUN, group="trainer", groups_per_batch=8)
        for update, batch in enumerate(batches):
            batches.commit(batch, update=update)
    return config


def _commands(logs: Sequence[str], stack: ExitStack) -> dict[str, _Command]:
    program = Path(sys.executable).with_name("rollbook")
    if not program.exists():
        raise SystemExit(f"{program} is missing. Run: make install")
    commands = {_BARE: _Command([sys.executable, "-c", "import pydantic"])}
    commands["`rollbook --help`"] = _Command([program, "--help"], "usage: rollbook")
    for log in logs:
        config = _finished_project(stack.enter_context(new_folder()), stack.enter_context(log_settings(log))())
        status = _Command([program, "status", "--config", config], "finished")
        commands[f"`rollbook status`, {'Kafka' if log == 'kafka' else 'embedded log'}"] = status
    return commands | {
        "For context: Python alone": _Command([sys.executable, "-c", "pass"]),
        "For context: pydantic with one model": _Command([sys.executable, "-c", _ONE_MODEL]),
        "For context: DuckDB with `SELECT 1`": _Command([sys.executable, "-c", _ONE_QUERY]),
    }


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=9, help="each runs every command once. Default: 9")
    parser.add_argument("--log", choices=LOGS, help="default: both")
    options = parser.parse_args(arguments)
    if options.rounds < 1:
        parser.error("--rounds must be 1 or more")
    with ExitStack() as stack:
        medians = _medians(_commands([options.log] if options.log else LOGS, stack), options.rounds)
    bare = medians[_BARE]
    print(f"Medians of {options.rounds} interleaved rounds. The target is 3 times the first row.\n")
    print("| Command | Wall ms | Ratio | CPU ms | Ratio |\n|---|--:|--:|--:|--:|")
    for name, (wall, cpu) in medians.items():
        print(f"| {name} | {1000 * wall:.0f} | {wall / bare.wall:.1f} | {1000 * cpu:.0f} | {cpu / bare.cpu:.1f} |")


if __name__ == "__main__":
    main()

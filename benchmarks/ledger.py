"""Ingest against writing the same rows straight to Parquet, and how `audit runs` and `report` grow with the ledger.

python -m benchmarks.ledger

A million episodes take about ten minutes to make, and up to 7 GB of disk.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from rollbook.infra.local_kafka import LocalKafka

WAYS = {"ingest": "ingest", "from_dicts": "dicts to Parquet", "from_arrow": "Arrow to Parquet"}
_COMPARISON = ["grpo-*", "tis-*", "--arm", "grpo=grpo-*", "--arm", "tis=tis-*", "--vary", "importance_sampling"]
_COUNTS = "SELECT (SELECT count(*) FROM verdicts) AS episodes, (SELECT count(*) FROM dead_letters) AS unreadable"


class Cost(NamedTuple):
    wall: float
    cpu: float
    megabytes: float


def run(*arguments: object) -> tuple[Cost, str]:
    """A child's peak starts from this process's, which therefore imports and holds little."""
    command, start = [sys.executable, "-m", *map(str, arguments)], time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as child:
        printed = child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"{' '.join(command)} failed\n{printed}")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Cost(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, peak / 1e6), printed


def best(costs: list[Cost]) -> Cost:
    """The least times, and the highest peak."""
    walls, cpus, peaks = zip(*costs, strict=True)
    return Cost(min(walls), min(cpus), max(peaks))


def say(name: str, cost: Cost, remark: str = "") -> None:
    print(
        f"  {name:17}{cost.wall:7.2f} s{cost.cpu:7.2f} s of CPU{cost.megabytes:6.0f} MB  {remark}".rstrip(), flush=True
    )


def measure_writing(file: Path, episodes: int, rounds: int) -> None:
    costs: dict[str, list[Cost]] = {way: [] for way in WAYS}
    for _ in range(rounds):  # interleaved, so that all suffer the same noise
        for way in WAYS:
            whole, printed = run("benchmarks.ledger_writing", way, file)
            costs[way].append(whole._replace(**json.loads(printed)))
    counts = json.loads(run("rollbook", "sql", _COUNTS, "--json", "--config", file)[1])
    if counts != [{"episodes": episodes, "unreadable": 0}]:
        sys.exit(f"{file}: the ledger should hold {episodes} episodes, and holds {counts}")
    say("ingest", ingest := best(costs.pop("ingest")))
    for way, cost in zip(costs, map(best, costs.values()), strict=True):
        say(WAYS[way], cost, f"ingest takes {ingest.wall / cost.wall:.1f} and {ingest.cpu / cost.cpu:.1f} times that")


def measure_reading(file: Path, rounds: int) -> None:
    """Whole commands, with Python's start."""
    given, page = [*_COMPARISON, "--config", file], file.with_name("report.html")
    say("audit runs", best([run("rollbook", "audit", "runs", *given)[0] for _ in range(rounds)]))
    cost = best([run("rollbook", "report", *given, "-o", page)[0] for _ in range(rounds)])
    say("report", cost, f"a file of {page.stat().st_size / 1e6:.1f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, action="append", help="repeatable. Default: 100000 and 1000000")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="make the projects here, or use those that are")
    parser.add_argument("--only-ingest", action="store_true", help="leave out `audit runs` and `report`")
    parser.add_argument("--kafka", action="store_true", help="also ingest the smallest size from a local broker")
    arguments = parser.parse_args()
    sizes = sorted(arguments.episodes or [100_000, 1_000_000])
    with TemporaryDirectory() as scratch, ExitStack() as stack:
        for episodes in sizes:
            if not (project := Path(arguments.keep or scratch, str(episodes))).exists():
                run("benchmarks.made_project", project, "--episodes", episodes)
            print(f"{episodes:,} episodes on the embedded log", flush=True)
            measure_writing(project / "rollbook.yaml", episodes, arguments.rounds)
            if not arguments.only_ingest:
                measure_reading(project / "rollbook.yaml", arguments.rounds)
        if arguments.kafka:
            stack.callback((broker := LocalKafka(Path(scratch))).down)
            project = Path(scratch, "on-kafka")
            run("benchmarks.made_project", project, "--episodes", sizes[0], "--bootstrap", broker.up())
            print(f"{sizes[0]:,} episodes on Kafka, whose own CPU time is not counted", flush=True)
            measure_writing(project / "rollbook.yaml", sizes[0], arguments.rounds)


if __name__ == "__main__":
    main()

"""Whether throughput grows in step with the engine workers, with default settings and a model that is only slow.

python -m benchmarks.scale_out

For a short run: --log embedded --workers 1 3 --episodes 192
"""

import argparse
import asyncio
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from benchmarks import simulated_episodes
from benchmarks.core_waits import CoreWaits
from benchmarks.served import LOGS, log_settings, new_folder, running
from benchmarks.simulated_episodes import RUN, SAMPLES, Lengths
from benchmarks.simulated_server import simulated_server
from rollbook.client.asynchronous import AsyncBook
from rollbook.consumers.policies.state import PolicyState
from rollbook.infra.async_tools import Deadline
from rollbook.infra.log.base import Log
from rollbook.infra.log.events import event_or_none, scan_events
from rollbook.infra.log.opening import open_log
from rollbook.schemas.config import Config
from rollbook.schemas.config_file import load_config
from rollbook.schemas.events import Attempt, Verdict
from rollbook.schemas.topics import Topic
from tests.chaos.processes import Member

EVEN = Lengths(turns=(2, 0), tokens=(70, 0.2), task_sigma=0)  # so that no long tail decides when a short run ends
ENOUGH_SLOTS = 100_000
PATIENCE_SECONDS = 180


class Throughput(NamedTuple):
    episodes_a_second: float
    while_work_remains: float  # until fewer are unfinished than the workers have slots
    by_worker: list[int]  # episodes
    waited_for_a_core: float


async def until_all_have_partitions(log: Log, workers: int) -> None:
    state, partitions = PolicyState(), log.partition_counts[Topic.RELEASES]
    async with log.read(log.beginning(Topic.CONTROL)) as reader:
        while True:
            for record in await reader.poll():
                state.apply(event_or_none(record))
            shares = Counter(state.owners.values()).values()
            if (sum(shares), len(shares)) == (partitions, workers) and max(shares) - min(shares) <= 1:
                return


async def until_judged(log: Log, episodes: int) -> None:
    async with log.read(log.beginning(Topic.VERDICTS)) as reader:
        deadline = Deadline(PATIENCE_SECONDS)
        while episodes > 0:
            if deadline.has_passed:
                raise SystemExit(f"No verdict came for {PATIENCE_SECONDS} seconds")
            for verdict in map(event_or_none, await reader.poll(1)):
                if not (isinstance(verdict, Verdict) and verdict.accepted):
                    raise RuntimeError(f"an episode was not accepted: {verdict}")
                episodes, deadline = episodes - 1, Deadline(PATIENCE_SECONDS)


async def measure(folder: Path, settings: dict[str, str], lengths: Lengths, workers: int, tasks: int) -> Throughput:
    async with simulated_server(ENOUGH_SLOTS, lengths) as server:
        config = simulated_episodes.write_project(folder, server.url, settings)
        members = [Member(f"engine-{number}", "engine", config) for number in range(workers)]
        members.append(Member("rest", "scheduler validator batcher ledger", config))
        async with running(members), open_log(load_config(config)) as log, AsyncBook(config) as book:
            await asyncio.wait_for(until_all_have_partitions(log, workers), PATIENCE_SECONDS)
            waits = CoreWaits(members[:workers])
            await book.submit(simulated_episodes.rows(tasks), run=RUN, samples=SAMPLES)
            await until_judged(log, tasks * SAMPLES)
            ended, waited = time.time(), waits.worst_share()
            record = await server.record()
            ran = Counter([each.worker async for each in scan_events(log, Attempt, log.beginning(Topic.ATTEMPTS))])
    began, filling = record.changes[0][0], record.finishes[: 1 - workers * Config().concurrency]
    rates = tasks * SAMPLES / (ended - began), len(filling) / (filling[-1] - began)
    return Throughput(*rates, sorted(ran.values(), reverse=True), waited)


def main(arguments: list[str] | None = None) -> None:
    defaults = Config()
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--log", choices=LOGS, help="default: both")
    counts = range(1, defaults.partitions + 1)
    parser.add_argument("--workers", nargs="+", type=int, choices=counts, default=[*counts], help="1 is always run")
    parser.add_argument("--episodes", type=int, default=320, help="for each worker; default: 320")
    parser.add_argument("--decode-rate", type=float, default=EVEN.decode_rate, help="less needs less CPU; default: 60")
    options = parser.parse_args(arguments)
    if options.episodes < defaults.concurrency:
        parser.error(f"--episodes must fill a worker's {defaults.concurrency} slots")
    tasks, lengths = options.episodes // SAMPLES, replace(EVEN, decode_rate=options.decode_rate)
    seconds = sum(sum(lengths.call_seconds(task, 0)) for task in range(tasks)) / tasks
    print(
        f"{tasks * SAMPLES} episodes for each worker, in groups of {SAMPLES}, each of which waits {seconds:.1f} s for"
        f" the model. `concurrency` is {defaults.concurrency} and `partitions` {defaults.partitions}, as by default."
        " Timed from the first request to the last verdict, or, while work remains, until fewer episodes are"
        " unfinished than the workers have slots.\n"
    )
    print(
        "| Log | Workers | Episodes a second | To one worker | The same while work remains | Episodes by worker"
        " | Waited for a core |"
    )
    print("|---" * 7 + "|")
    for log in [options.log] if options.log else LOGS:
        with log_settings(log) as new_log:
            results: dict[int, Throughput] = {}
            for workers in sorted({1, *options.workers}):
                with new_folder() as folder:
                    found = asyncio.run(measure(folder, new_log(), lengths, workers, tasks * workers))
                results[workers] = found
                print(
                    f"| {log} | {workers} | {found.episodes_a_second:.1f}"
                    f" | {found.episodes_a_second / results[1].episodes_a_second:.2f}"
                    f" | {found.while_work_remains / results[1].while_work_remains:.2f}"
                    f" | {', '.join(map(str, found.by_worker))} | {found.waited_for_a_core:.0%} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()

"""How full Rollbook keeps a simulated model server, beside a loop that waits for each batch.

python -m benchmarks.occupancy

For a short run: --log embedded --trainer none --batches 2. Options that take several values give every combination.
"""

import argparse
import asyncio
import itertools
import json
import statistics
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks import simulated_episodes
from benchmarks.core_waits import CoreWaits
from benchmarks.occupancy_cases import FOLDER, NO_TRAINER, NUMBER, PAUSE, SLOTS, TRAINERS, Case
from benchmarks.occupancy_ceiling import ceiling
from benchmarks.served import LOGS, log_settings, new_folder, running
from benchmarks.simulated_episodes import PREFILL_RATE, RUN, SAMPLES, Lengths
from benchmarks.simulated_server import ServerProcess, simulated_server
from benchmarks.slot_record import DIP, SlotRecord
from benchmarks.waiting_loop import wait_for_each_batch
from rollbook.client.asynchronous import AsyncBook
from tests.chaos.processes import Member
from tests.support.checkpoints import checkpoint

TARGET = 0.95
WAITING = "waiting loop"
PATIENCE_SECONDS = 120
LONG_RUN_EPISODES = 20_000


class Measured(NamedTuple):
    sampler: str  # a log, or the waiting loop
    case: Case
    record: SlotRecord
    waited_for_a_core: float | None = None  # the worker

    @property
    def settings(self) -> str:
        if self.sampler == WAITING:
            return ""
        bound = "" if self.case.trainer == NO_TRAINER else f", max_staleness {self.case.max_staleness}"
        return f"concurrency {self.case.concurrency}{bound}"

    @property
    def label(self) -> str:
        return ", ".join(filter(None, (self.sampler, TRAINERS[self.case.trainer], self.settings)))


async def train(book: AsyncBook, server: ServerProcess, case: Case, folder: Path) -> None:
    """It also checks that the speed cost nothing: every episode is served, and none is beyond the bound."""
    served, batches = 0, await book.subscribe(RUN, groups_per_batch=case.groups_per_batch, timeout=PATIENCE_SECONDS)
    async for batch in batches:
        served += len(batch.episodes)
        if case.trainer == NO_TRAINER:
            continue
        if batch.index - min(episode.policy_version or 0 for episode in batch.episodes) > case.max_staleness:
            raise RuntimeError(f"batch {batch.index} is beyond the staleness bound")
        if served < case.episodes:
            await asyncio.sleep(case.update_seconds)
            await batches.commit(batch)
            weights = checkpoint(folder / "latest", batch.index + 1) if case.trainer == FOLDER else None
            async with synced_in_a_pause(book, server) if case.trainer == PAUSE else nullcontext():
                await book.publish_policy(RUN, version=batch.index + 1, weights=weights)
    if served != case.episodes:
        raise RuntimeError(f"{served} of {case.episodes} episodes were served")


@asynccontextmanager
async def synced_in_a_pause(book: AsyncBook, server: ServerProcess) -> AsyncIterator[None]:
    await book.pause_sampling()
    await server.ask("/collective_rpc")
    yield
    await book.resume_sampling()


async def until_finished(server: ServerProcess, episodes: int, work: asyncio.Task[None]) -> None:
    while await server.ask("/finished") < episodes:
        if (await asyncio.wait([work], timeout=0.5))[0]:
            return work.result()


async def with_rollbook(log: str, settings: dict[str, str], case: Case, turns: asyncio.Semaphore) -> Measured:
    async with AsyncExitStack() as stack:
        async with turns:  # until the window ends, after which little is left to compute
            folder = stack.enter_context(new_folder())
            server = await stack.enter_async_context(simulated_server(SLOTS, case.lengths, case.reload_seconds))
            config = simulated_episodes.write_project(
                folder, server.url, settings, case.tool_seconds, concurrency=case.concurrency
            )
            members = [Member("engine", "engine", config), Member("rest", "scheduler validator batcher ledger", config)]
            await stack.enter_async_context(running(members))
            book = await stack.enter_async_context(AsyncBook(config))
            bound = None if case.trainer == NO_TRAINER else case.max_staleness
            await book.submit(simulated_episodes.rows(case.tasks), run=RUN, samples=SAMPLES, max_staleness=bound)
            waits = CoreWaits(members[:1])
            training = await stack.enter_async_context(started(train(book, server, case, folder)))
            await until_finished(server, case.episodes - SLOTS + 1, training)
            waited = waits.worst_share()
        await training
        return Measured(log, case, await server.record(), waited)


async def with_waiting_loop(case: Case) -> Measured:
    async with (
        simulated_server(SLOTS, case.lengths, case.reload_seconds) as server,
        started(wait_for_each_batch(server, case)) as sampling,
    ):
        await until_finished(server, case.episodes - SLOTS + 1, sampling)
        return Measured(WAITING, case, await server.record())


@asynccontextmanager
async def started(work: Coroutine[Any, Any, None]) -> AsyncIterator[asyncio.Task[None]]:
    task = asyncio.create_task(work)
    try:
        yield task
    finally:
        task.cancel()
        await asyncio.wait([task])


async def measure(
    logs: dict[str, Callable[[], dict[str, str]]], cases: list[Case], waiting: list[Case], at_once: int
) -> list[Measured]:
    turns = asyncio.Semaphore(at_once)
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(with_rollbook(log, logs[log](), case, turns)) for case in cases for log in logs]
        tasks += [group.create_task(with_waiting_loop(case)) for case in waiting]
    return [task.result() for task in tasks]


def describe(case: Case) -> None:
    lengths = case.lengths
    calls = [lengths.call_seconds(task, sample) for task in range(case.tasks) for sample in range(SAMPLES)]
    seconds = sorted(map(sum, calls))
    print(
        f"{SLOTS} slots, each at {PREFILL_RATE:,} tokens a second of prefill and {lengths.decode_rate:g} of decoding."
        f" A batch has {case.groups_per_batch} groups of {SAMPLES}. An episode has"
        f" {statistics.mean(map(len, calls)):.1f} turns and samples for {statistics.mean(seconds):.1f} s on"
        f" average: median {statistics.median(seconds):.1f}, 99th percentile {seconds[len(seconds) * 99 // 100]:.1f},"
        f" longest {seconds[-1]:.1f}. A tool takes {case.tool_seconds:g} s, an update {case.update_seconds:g} s and a"
        f" reload {case.reload_seconds:g} s.\n\nThe window is from the first request until fewer than {SLOTS} of all"
        " the episodes are unfinished. The ceiling is what the settings allow if Rollbook takes no time at all."
        " Where the worker waited for a core for much of the time, the machine was the limit.\n"
    )


def report(results: list[Measured]) -> None:
    print(
        "| Sampled by | Case | Settings | Episodes | Window | Reloads | Occupied, reloads left out | Ceiling"
        f" | Occupied, reloads counted as empty | Longest dip below {DIP:.0%} | At least {TARGET:.0%}"
        " | Waited for a core |"
    )
    print("|---" * 12 + "|")
    for each in results:
        case, found = each.case, each.record.occupancy(each.case.episodes)
        end = each.record.window(case.episodes)[1]
        waited = "" if each.waited_for_a_core is None else f"{each.waited_for_a_core:.0%}"
        most = "" if each.sampler == WAITING else f"{ceiling(case).reloads_left_out:.1%}"
        print(
            f"| {each.sampler} | {TRAINERS[case.trainer]} | {each.settings} | {case.episodes:,}"
            f" | {found.seconds:.0f} s"
            f" | {sum(began < end for began, _ in each.record.reloads)} | {found.reloads_left_out:.1%} | {most}"
            f" | {found.reloads_counted:.1%} | {found.longest_dip:.1f} s"
            f" | {'yes' if found.reloads_left_out >= TARGET else 'no'} | {waited} |"
        )


def report_ceilings(case: Case) -> None:
    bounds = (0, 1, 2, 4, 8)
    print(
        f"\nThe ceiling over {LONG_RUN_EPISODES:,} episodes, computed and not measured, with reloads left out and an"
        " update that takes the same time for each group:\n"
    )
    print("| Groups a batch |", " | ".join(f"max_staleness {bound}" for bound in bounds), "|")
    print("|---" * (1 + len(bounds)) + "|")
    for size in (32, 64, 128, 256):
        update, batches = case.update_seconds * size / case.groups_per_batch, -(-LONG_RUN_EPISODES // SAMPLES // size)
        sized = replace(case, trainer=FOLDER, groups_per_batch=size, batches=batches, update_seconds=update)
        shares = (ceiling(replace(sized, max_staleness=bound)).reloads_left_out for bound in bounds)
        print(f"| {size} |", " | ".join(f"{share:.0%}" for share in shares), "|", flush=True)


def parsed(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("--log", choices=LOGS, help="default: both")
    add("--trainer", nargs="+", choices=TRAINERS, default=[NO_TRAINER, NUMBER, FOLDER], help="default: all but pause")
    add("--concurrency", nargs="+", type=int, help="default: 320, and with no trainer 256 too")
    add("--max-staleness", nargs="+", type=int, default=[4], help="default: 4")
    add("--batches", type=int, help="default: 3 with no trainer, and 7 with one. A bound binds after its first k + 1")
    add("--waiting-batches", type=int, default=5, help="the most for the waiting loop, at 40 s each, or 0; default: 5")
    add("--groups-per-batch", type=int, default=64, help="default: 64")
    add("--update-seconds", type=float, default=4, help="default: 4")
    add("--reload-seconds", type=float, default=2, help="default: 2")
    add("--tool-seconds", type=float, default=0, help="default: 0")
    add("--decode-rate", type=float, default=Lengths.decode_rate, help="less needs less CPU; default: 60")
    add("--at-once", type=int, default=1, help="cases side by side, each of which needs two cores; default: 1")
    add("--ceilings", action="store_true", help="only compute what each batch size and bound allow")
    add("--series", type=Path, metavar="FILE", help="write JSON: {label: [[seconds, busy slots], ...]}")
    options = parser.parse_args(arguments)
    if min(options.batches or 3, options.waiting_batches or 3) * options.groups_per_batch * SAMPLES <= SLOTS:
        parser.error(f"that is too few episodes to fill {SLOTS} slots")
    return options


def cases_of(options: argparse.Namespace, trainer: str) -> list[Case]:
    is_trained = trainer != NO_TRAINER
    return [
        Case(
            trainer=trainer,
            lengths=Lengths(decode_rate=options.decode_rate),
            batches=options.batches or (7 if is_trained else 3),
            groups_per_batch=options.groups_per_batch,
            update_seconds=options.update_seconds,
            reload_seconds=options.reload_seconds,
            tool_seconds=options.tool_seconds,
            concurrency=concurrency,
            max_staleness=bound,
        )
        for concurrency in options.concurrency or ([320] if is_trained else [SLOTS, 320])
        for bound in options.max_staleness[: None if is_trained else 1]
    ]


def main(arguments: list[str] | None = None) -> None:
    options = parsed(arguments)
    by_trainer = [cases_of(options, trainer) for trainer in options.trainer]
    cases = [*itertools.chain(*by_trainer)]
    if options.ceilings:
        return report_ceilings(cases[0])
    most = options.waiting_batches
    waiting = [replace(first, batches=min(first.batches, most)) for first, *_ in by_trainer if most]
    describe(cases[-1])
    with ExitStack() as stack:
        logs = {log: stack.enter_context(log_settings(log)) for log in ([options.log] if options.log else LOGS)}
        results = asyncio.run(measure(logs, cases, waiting, options.at_once))
    report(results)
    if options.series:
        options.series.write_text(json.dumps({each.label: each.record.series() for each in results}))


if __name__ == "__main__":
    main()

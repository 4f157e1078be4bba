"""Whether each process's memory levels off over a long run, and whether a trainer's pause holds the engine back.

python -m benchmarks.memory
"""

import argparse
import asyncio
import json
import statistics
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from benchmarks.served import LOGS, log_settings, new_folder, running, wait_for
from tests.chaos import trainer, workload
from tests.chaos.model import CountingModel
from tests.chaos.processes import Member, rollbook

ROLES = ("scheduler", "engine", "validator", "batcher", "ledger")
REFUSED_EVERY, MAX_AHEAD = 20, 128
MOST_GROWTH = 1.05  # from the second quarter of the run to the last
QUIET_SECONDS = 10


@dataclass
class Measured:
    sizes: dict[str, dict[int, list[int]]] = field(default_factory=lambda: defaultdict(lambda: defaultdict(list)))
    cpu: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))  # readings in the last quarter
    ahead: int = 0  # episodes sampled and not trained on, when the engine had come to rest in the pause
    left: int = 0  # episodes not sampled by then


def usage(member: Member) -> tuple[int, float] | None:
    """Resident bytes, and CPU seconds with those of children that have ended."""
    with suppress(psutil.Error):
        if tree := member.tree():
            return sum(each.memory_info().rss for each in tree), sum(sum(each.cpu_times()[:4]) for each in tree)
    return None


async def measure(folder: Path, episodes: int, log: dict[str, str]) -> Measured:
    measured, checkpoint, pause = Measured(), folder / "checkpoint.json", folder / "pause"
    async with CountingModel(latency=0.02) as model:
        config = workload.write_config(folder, "rollbook", model.url("engine"), **log)
        rows = workload.tasks(episodes, shell_every=25, refused_every=REFUSED_EVERY)
        run = "--run", workload.RUN, "-n", workload.SAMPLES, "--max-ahead", MAX_AHEAD
        await rollbook("submit", workload.write_tasks(folder, rows), *run, "--config", config)
        members = [Member(role, role, config) for role in ROLES]
        members.append(
            learner := Member("trainer", "trainer", config, trainer.command(config, workload.RUN, checkpoint))
        )

        def sampled() -> int:
            return len(model.answered) // workload.TURNS

        async def watch_until(condition) -> None:
            while not condition():
                quarter = min(3, 4 * sampled() // episodes)
                for member in members:
                    if member.exits:
                        raise SystemExit(f"The {member.name} stopped: {member.exits[0][1]}")
                    if (used := usage(member)) and used[0]:
                        measured.sizes[member.name][quarter].append(used[0])
                        if quarter == 3:
                            measured.cpu[member.name].append(used[1])
                await asyncio.sleep(0.25)

        async with running(members):
            await watch_until(lambda: sampled() >= episodes // 2)
            pause.touch()
            await wait_for("the engine to rest", lambda: time.time() - model.requests[-1].at > QUIET_SECONDS, 1800)
            trained = sum(map(len, json.loads(checkpoint.read_text())["trained"]))
            measured.ahead, measured.left = sampled() - sampled() // REFUSED_EVERY - trained, episodes - sampled()
            pause.unlink()
            await watch_until(lambda: learner.is_done)
    return measured


def report(measured: Measured, episodes: int) -> list[str]:
    """Gives what fell short."""
    faults = []
    print("| Process | MiB, first quarter | Second | Third | Last | Last to second | Bytes an episode | CPU, ms each |")
    print("|---" * 8 + "|")
    for name, by_quarter in measured.sizes.items():
        medians = [statistics.median(by_quarter[quarter] or [float("nan")]) for quarter in range(4)]
        growth, slope = medians[3] / medians[1], (medians[3] - medians[1]) / (episodes / 2)
        sizes, cpu = " | ".join(f"{size / 2**20:.0f}" for size in medians), measured.cpu[name] or [float("nan")]
        print(f"| {name} | {sizes} | {growth:.3f} | {slope:.0f} | {(max(cpu) - cpu[0]) * 4000 / episodes:.1f} |")
        faults += [f"the {name}'s memory grew {growth:.2f} times"] * (not growth <= MOST_GROWTH)
    # The checkpoint lags the trainer's commits by up to one interval.
    bound = (MAX_AHEAD + trainer.GROUPS_PER_BATCH * trainer.BATCHES_PER_CHECKPOINT) * workload.SAMPLES
    print(
        f"\nIn the pause the engine came to rest {measured.ahead} episodes ahead of the trainer's checkpoint,"
        f" where `max_ahead` allows {bound}, with {measured.left:,} still to sample.\n"
    )
    return faults + ["the pause did not hold the engine back"] * (measured.ahead > bound or not measured.left)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=20_000, help="memory is still settling below about 10,000")
    parser.add_argument("--log", choices=LOGS, help="default: both")
    options, faults = parser.parse_args(), []
    for log in [options.log] if options.log else LOGS:
        with log_settings(log) as new_log, new_folder() as folder:
            measured = asyncio.run(measure(folder, options.episodes, new_log()))
        print(f"{log}: {options.episodes:,} episodes, of which 1 in {REFUSED_EVERY} fails. Median resident memory.\n")
        faults += [f"{log}: {fault}" for fault in report(measured, options.episodes)]
    if faults:
        raise SystemExit("\n".join(faults))


if __name__ == "__main__":
    main()

"""What Rollbook adds to a model's own time, how soon a trainer has an episode, and what it costs to wait."""

import time
from collections.abc import Sequence

import numpy as np

from benchmarks.cost import workload
from benchmarks.cost.bench import Bench, cpu_seconds
from benchmarks.cost.deployment import Deployment, deployed
from benchmarks.cost.episodes import LOG_NAMES
from benchmarks.cost.report import heading, row

TURNS, BATCH = 8, 8
# Episodes in flight, seconds for a call, and episodes. The calls are 200 tokens long, so 200 and 25 tokens a second.
LOADS = (64, 1.0, 384), (2000, 8.0, 3000)


def _arrivals(deployment: Deployment, episodes: int, wanted: int) -> list[tuple[float, list[str]]]:
    """When a trainer has each of the first batches, read and checked, with its episodes."""
    (run, path), arrivals = deployment.write_tasks(episodes), []
    deployment.book.submit(path, run=run, agent="reader")
    for batch in deployment.book.subscribe(run, group="trainer", groups_per_batch=BATCH):
        told_by = [",".join(map(str, each.traces[0].prompt_ids[workload.TELLING_IDS])) for each in batch.episodes]
        arrivals.append((time.time(), told_by))
        if len(arrivals) * BATCH >= wanted:
            break
    return arrivals


def _idle_share(deployment: Deployment, seconds: float) -> float:
    time.sleep(seconds / 2)  # until it has settled
    before = cpu_seconds(deployment.process)
    time.sleep(seconds)
    return (cpu_seconds(deployment.process) - before) / seconds


def _in_ms(seconds: Sequence[float]) -> list[str]:
    return [f"{each * 1000:,.1f}" for each in np.percentile(seconds, [50, 99])]


def latencies(bench: Bench, logs: Sequence[str], loads: Sequence[tuple[int, float, int]], idle_seconds: float) -> None:
    added = "Added to a call, median ms", "99th percentile", "Median, of the call's time"
    load, trainer = ("In flight", "Calls a second", "Of one core"), ("To the trainer, median ms", "99th percentile")
    heading("Latency", "", *load, *added, *trainer)
    idle = {}
    for log in logs:
        for in_flight, seconds, episodes in loads:
            with deployed(bench, log, TURNS, seconds=seconds, concurrency=in_flight) as deployment:
                if log not in idle:
                    deployment.cost(8)
                    idle[log] = _idle_share(deployment, idle_seconds)
                bench.ask_model("times")
                began, before = time.monotonic(), cpu_seconds(deployment.process)
                arrivals = _arrivals(deployment, episodes, episodes - in_flight)  # after that, fewer are in flight
                busy = (cpu_seconds(deployment.process) - before) / (time.monotonic() - began)
                told = bench.ask_model("times")
            gaps = [gap for _, gap in told["gaps"]]
            delays = [at - max(map(told["ends"].get, batch)) for at, batch in arrivals]
            rate, share = in_flight / (seconds + np.mean(gaps)), np.median(gaps) / seconds
            under = f"{in_flight:,}", f"{rate:.0f}", f"{busy:.0%}"
            row(LOG_NAMES[log], *under, *_in_ms(gaps), f"{share:.2%}", *_in_ms(delays))
    heading("Idle", "", "Of one core")
    for log, share in idle.items():
        row(LOG_NAMES[log], f"{share:.1%}")

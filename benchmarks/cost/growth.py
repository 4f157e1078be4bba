"""Whether ten times the episodes take ten times the CPU time, and no more memory."""

from collections.abc import Sequence

from benchmarks.cost.bench import Bench
from benchmarks.cost.deployment import deployed
from benchmarks.cost.episodes import LOG_NAMES
from benchmarks.cost.report import heading, row

TURNS = 1  # what grows with a run's size is paid for each episode, so short ones show it best


def growth(bench: Bench, logs: Sequence[str], episodes: int) -> None:
    figures = "CPU ms an episode", "Times the floor", "Episodes a second", "KB stored", "Peak MB"
    heading("Ten times the episodes, of one turn each", "", "Episodes", *figures)
    for log in logs:
        for count in episodes // 10, episodes:
            with deployed(bench, log, TURNS) as deployment:
                deployment.cost(256)
                before, cost = bench.floor(TURNS, 2000).cpu_seconds, deployment.cost(count)
            floor = (before + bench.floor(TURNS, 2000).cpu_seconds) / 2
            cpu = f"{cost.cpu_seconds * 1000:.1f}", f"{cost.cpu_seconds / floor:.2f}", f"{1 / cost.wall_seconds:.0f}"
            row(LOG_NAMES[log], f"{count:,}", *cpu, f"{cost.stored_bytes / 1000:.1f}", f"{cost.peak_bytes / 10**6:.0f}")

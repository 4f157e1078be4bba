"""CPU time, stored bytes and memory for an episode, by its length, against the floor and NeMo Gym."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace

from benchmarks.cost import workload
from benchmarks.cost.bench import Bench, Cost
from benchmarks.cost.deployment import deployed
from benchmarks.cost.gym import gym_cost
from benchmarks.cost.report import heading, row

GYM = "NeMo Gym"
LOG_NAMES = {"embedded": "Embedded log", "kafka": "Kafka"}


@dataclass(frozen=True)
class Case:
    log: str
    turns: int
    outside: bool = False
    results: workload.Results = "words"

    @property
    def name(self) -> str:
        return LOG_NAMES[self.log] + ", outside agent" * self.outside + ", code as results" * (self.results == "code")


@dataclass(frozen=True)
class Measured:
    name: str
    turns: int
    cost: Cost
    floor_seconds: float
    ratios: list[float]  # of each round to the floor just before and after it

    @property
    def ratio(self) -> float:
        return statistics.median(self.ratios)


def _episodes(calls: int, turns: int) -> int:
    return max(calls // turns, workload.IN_FLIGHT)


def measure(bench: Bench, case: Case, calls: int, rounds: int) -> Measured:
    """`calls` is the size of a round. The floor runs between the rounds, since a machine's speed drifts."""
    episodes = _episodes(calls, case.turns)

    def floor() -> float:
        few = max(episodes // 3, workload.IN_FLIGHT) if case.turns < 100 else 16
        return bench.floor(case.turns, few, results=case.results).cpu_seconds

    with deployed(bench, case.log, case.turns, outside=case.outside, results=case.results) as deployment:
        deployment.cost(max(min(episodes, 2048 // case.turns), 1))
        floors, costs = [floor()], []
        for _ in range(rounds):
            costs.append(deployment.cost(episodes))
            floors.append(floor())
        if deployment.has_loaded_torch():
            raise SystemExit("The server has loaded torch")
    ratios = [cost.cpu_seconds / statistics.fmean(floors[place : place + 2]) for place, cost in enumerate(costs)]
    typical = replace(
        costs[-1],
        cpu_seconds=statistics.median(cost.cpu_seconds for cost in costs),
        beside_seconds=statistics.median(cost.beside_seconds for cost in costs),
        stored_bytes=statistics.fmean(cost.stored_bytes for cost in costs),
    )
    return Measured(case.name, case.turns, typical, statistics.median(floors), ratios)


def measure_gym(bench: Bench, turns: int, calls: int) -> Measured:
    episodes = _episodes(calls // 4, turns)
    before = bench.floor(turns, episodes).cpu_seconds
    cost = gym_cost(bench, turns, episodes)
    floor = (before + bench.floor(turns, episodes).cpu_seconds) / 2
    return Measured(GYM, turns, cost, floor, [cost.cpu_seconds / floor])


def compare(
    bench: Bench, logs: Sequence[str], lengths: Sequence[int], calls: int, rounds: int, *, with_gym: bool
) -> list[Measured]:
    """The first length is the one that the others are compared with. Its variants are measured too."""
    first = lengths[0]
    cases = [Case(log, turns) for turns in lengths for log in logs]
    cases += [Case(log, first, outside=True) for log in logs] + [Case(log, first, results="code") for log in logs]
    figures = "CPU ms", "Floor ms", "Times the floor", "Of Gym's CPU", "Broker's CPU ms", "KB stored"
    heading("An episode's cost", "", "Turns", *figures, f"Times {first} turns", "Peak MB")
    gym = {turns: measure_gym(bench, turns, calls) for turns in lengths if with_gym and turns <= 32}
    measured = [*gym.values()]
    for each in measured:
        _print(each, measured, None)
    for case in cases:
        measured.append(measure(bench, case, calls, rounds if case.turns <= 32 else 1))
        _print(measured[-1], measured, gym.get(case.turns) if case.results == "words" else None)
    return measured


def _print(measured: Measured, so_far: list[Measured], gym: Measured | None) -> None:
    cost, ratios = measured.cost, measured.ratios
    shortest = next(each.cost for each in so_far if each.name == measured.name)
    row(
        measured.name,
        measured.turns,
        f"{cost.cpu_seconds * 1000:,.1f}",
        f"{measured.floor_seconds * 1000:,.1f}",
        f"{measured.ratio:.2f}" + f" ({min(ratios):.2f} to {max(ratios):.2f})" * (len(ratios) > 1),
        f"1/{gym.cost.cpu_seconds / cost.cpu_seconds:.1f}" if gym else "",
        f"{cost.beside_seconds * 1000:,.1f}" if cost.beside_seconds else "",
        f"{cost.stored_bytes / 1000:,.1f}",
        f"{cost.stored_bytes / shortest.stored_bytes:.1f}" if cost is not shortest else "",
        f"{cost.peak_bytes / 10**6:,.0f}",
    )

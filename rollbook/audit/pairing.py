"""Check 6 on runs in arms, wherever they were recorded: which are paired, and whether that is fair."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rollbook.audit.arguments import label
from rollbook.audit.findings import Report
from rollbook.audit.paired import paired_differences
from rollbook.schemas.phrases import some

_ARMS_FOR_ALL_PAIRS = 4


class Score(NamedTuple):
    value: float
    basis: str


class Entrant(NamedTuple):
    run: str
    arm: str
    seed: str
    score: Score


@dataclass(frozen=True)
class SeedRow:
    seed: str
    a: float
    b: float
    difference: float


def late_mean(values: NDArray[np.float64]) -> Score:
    """For what is measured on each batch, and so is noisy."""
    last = -(-len(values) // 10)
    return Score(float(values[-last:].mean()), f"the last {last} of {len(values)} updates")


def arm_pairs(arms: Sequence[str], baseline: str | None) -> list[tuple[str, str]]:
    """Every arm against the baseline. Without one, all pairs of a few arms, or else each against the first."""
    if baseline is None and len(arms) > _ARMS_FOR_ALL_PAIRS:
        baseline = arms[0]
    if baseline is None:
        return [(a, b) for b, a in combinations(arms, 2)]
    return [(arm, baseline) for arm in arms if arm != baseline]


def pair_by_seed(entrants: Iterable[Entrant], a: str, b: str, must_pair: bool, scale: float = 1.0) -> Report:
    """Arms without a seed in common fail if they `must_pair`, and otherwise give no evidence."""
    results: dict[str, dict[str, float]] = {a: {}, b: {}}
    bases = {}
    for run, arm, seed, score in entrants:
        if seed in results[arm]:
            return Report().lacks(6, f"{arm} has several runs with the seed {seed}")
        results[arm][seed], bases[run] = score
    if not results[a] or not results[b]:
        return Report().lacks(6, "only one of them has such a run")
    if results[a].keys().isdisjoint(results[b]) and not must_pair:
        return Report().lacks(6, "they have no seed in common. If they are replicates of one arm, that is right")
    found = paired_differences(results, a, b, scale)
    for finding in found.by_level("info"):
        finding.detail += f"\n{origin_of_values(bases)}"
    return Report(found.findings, found.stats | {"values": results, "taken_from": bases})


def origin_of_values(bases: Mapping[str, str]) -> str:
    [(usual, _)] = Counter(bases.values()).most_common(1)
    others = some((f"{run}'s from {basis}" for run, basis in bases.items() if basis != usual), 3)
    return f"The values are from {usual}{f', but {others}' if others else ''}."


def seed_rows(stats: Mapping[str, Any]) -> list[SeedRow]:
    """From the stats of `pair_by_seed`."""
    a, b = ({str(label(seed)): value for seed, value in values.items()} for values in stats["values"].values())
    return [SeedRow(seed, a[seed], b[seed], difference) for seed, difference in stats["differences"].items()]


def judge_lengths(report: Report, lengths: Mapping[str, int]) -> None:
    if lengths and min(lengths.values()) < 0.9 * max(lengths.values()):
        detail = some(f"{name} has {length}" for name, length in lengths.items())
        report.add(6, "warn", "the runs are compared after different numbers of updates", f"{detail}.")


def judge_evaluations(report: Report, stages: Mapping[str, tuple[int, int]], unit: str) -> None:
    """By run, where it was last evaluated and where it ended. An evaluation that crashed leaves an earlier one."""
    shares = [evaluated / last for evaluated, last in stages.values()]
    is_uneven = len({evaluated for evaluated, _ in stages.values()}) > 1 and max(shares) - min(shares) > 0.1
    if is_uneven or 0 in shares:
        title = "at different stages of their training" if is_uneven else "before their training"
        detail = some(f"{run} at {unit} {evaluated} of {last}" for run, (evaluated, last) in stages.items())
        report.add(6, "warn", f"the runs were last evaluated {title}", f"{detail}.")

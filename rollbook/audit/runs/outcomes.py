"""Checks 5 and 6 on the ledger: how the runs fared."""

from collections import defaultdict
from itertools import combinations

import numpy as np

from rollbook.audit.findings import Report
from rollbook.audit.paired import paired_differences
from rollbook.audit.phrases import some
from rollbook.audit.runs.comparison import Comparison
from rollbook.audit.runs.evidence import Run, Score
from rollbook.audit.stability import stable_range
from rollbook.schemas.errors import did_you_mean

_ARMS_FOR_ALL_PAIRS = 4


def reward_curve(run: Run) -> dict[int, float]:
    """NaN where the loss diverged."""
    if (updates := run.updates) is None:
        return {}
    known = updates.diverged | ~np.isnan(updates.reward)
    rewards = np.where(updates.diverged, np.nan, updates.reward)
    return dict(zip(updates.numbers[known].tolist(), rewards[known].tolist(), strict=True))


def check_stability(comparison: Comparison) -> Report:
    curves = {run.name: reward_curve(run) for run in comparison.runs}
    return stable_range(curves, comparison.arm_of, comparison.setting_of, comparison.design.baseline)


def _score(run: Run, metric: str) -> Score | None:
    updates = run.updates
    if metric == "eval":
        return run.evaluation
    if metric != "reward":
        value = updates.metrics.get(metric) if updates else None
        return None if value is None else Score(value, "its last commit")
    if updates is None or not len(rewards := updates.reward[~np.isnan(updates.reward)]):
        return run.mean_reward
    last = -(-len(rewards) // 10)
    return Score(float(rewards[-last:].mean()), f"the last {last} of {len(rewards)} updates")


def paired_arms(comparison: Comparison, a: str, b: str, metric: str | None) -> dict[str, Report]:
    """One report for each setting of a sweep."""
    runs = [*comparison.in_arm(a), *comparison.in_arm(b)]
    metric = metric or comparison.design.metric or ("eval" if all(run.evaluation for run in runs) else "reward")
    by_setting = defaultdict(list)
    for run in runs:
        by_setting[comparison.setting_of[run.name]].append(run)
    return {
        f"{a} minus {b} in {metric}{f' at {setting}' if setting else ''}": _paired(comparison, cell, a, b, metric)
        for setting, cell in by_setting.items()
    }


def _paired(comparison: Comparison, runs: list[Run], a: str, b: str, metric: str) -> Report:
    report, bases = Report(), {}
    results: dict[str, dict[str, float]] = {a: {}, b: {}}
    for run in runs:
        seed, of_arm = comparison.seed_of[run.name], results[comparison.arm_of[run.name]]
        if (score := _score(run, metric)) is None:
            hint = did_you_mean(metric, ["eval", "reward", *(run.updates.metrics if run.updates else ())])
            report.lacks(6, f"{run.name} has no {metric}{'' if metric in ('eval', 'reward') else hint}")
        elif seed in of_arm:
            return Report().lacks(6, f"{comparison.arm_of[run.name]} has several runs with the seed {seed}")
        else:
            of_arm[seed], bases[run.name] = score
    if not results[a] or not results[b]:
        return report if report.no_evidence else report.lacks(6, "only one of them has such a run")
    if results[a].keys().isdisjoint(results[b]) and not comparison.design.arms:
        return report.lacks(6, "they have no seed in common. If they are replicates of one arm, that is right")
    report.stats = (found := paired_differences(results, a, b)).stats | {"values": results, "taken_from": bases}
    report.findings = found.findings
    for finding in report.by_level("info"):
        finding.detail += f"\nThe values are from {some(sorted({*bases.values()}), 3)}."
    lengths = {run.name: len(run.updates.update) for run in runs if run.updates}
    if lengths and min(lengths.values()) < 0.9 * max(lengths.values()):
        detail = some(f"{name} has {length}" for name, length in lengths.items())
        report.add(6, "warn", "the runs are compared after different numbers of updates", f"{detail}.")
    if metric == "eval":
        _check_evaluated(report, [run for run in runs if run.evaluation and run.last_version])
    return report


def _check_evaluated(report: Report, runs: list[Run]) -> None:
    """An evaluation that crashed, or is still to come, leaves an earlier one as the last."""
    shares = [run.evaluated_version / run.last_version for run in runs]
    is_uneven = len({run.evaluated_version for run in runs}) > 1 and max(shares) - min(shares) > 0.1
    if is_uneven or 0 in shares:
        title = "at different stages of their training" if is_uneven else "before their training"
        detail = some(f"{run.name} at version {run.evaluated_version} of {run.last_version}" for run in runs)
        report.add(6, "warn", f"the runs were last evaluated {title}", f"{detail}.")


def check_pairs(comparison: Comparison) -> Report:
    """Every arm against the baseline. Without one, all pairs of a few arms, or else each against the first."""
    report, arms, baseline = Report(), comparison.arms, comparison.design.baseline
    if len(arms) < 2:
        return report.lacks(6, "it takes two arms to pair runs")
    if baseline is None and len(arms) > _ARMS_FOR_ALL_PAIRS:
        baseline = arms[0]
    pairs = combinations(arms, 2) if baseline is None else [(baseline, arm) for arm in arms if arm != baseline]
    for b, a in pairs:
        for name, found in paired_arms(comparison, a, b, None).items():
            report.extend(found, f"{name}: ")
    return report

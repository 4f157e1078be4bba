"""Checks 5 and 6 on the ledger: how the runs fared."""

from collections import defaultdict

import numpy as np

from rollbook.audit.findings import Report, add_part
from rollbook.audit.pairing import Entrant, Score, arm_pairs, judge_evaluations, judge_lengths, late_mean, pair_by_seed
from rollbook.audit.runs.comparison import Comparison
from rollbook.audit.runs.evidence import Run
from rollbook.audit.stability import stable_range
from rollbook.schemas.errors import did_you_mean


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
    return late_mean(rewards)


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
    report, entrants = Report(), []
    for run in runs:
        if (score := _score(run, metric)) is None:
            hint = did_you_mean(metric, ["eval", "reward", *(run.updates.metrics if run.updates else ())])
            report.lacks(6, f"{run.name} has no {metric}{'' if metric in ('eval', 'reward') else hint}")
        else:
            entrants.append(Entrant(run.name, comparison.arm_of[run.name], comparison.seed_of[run.name], score))
    if report.no_evidence and len({each.arm for each in entrants}) < 2:
        return report
    add_part(report, pair_by_seed(entrants, a, b, bool(comparison.design.arms)), None)
    if report.stats:
        judge_lengths(report, {run.name: len(run.updates.update) for run in runs if run.updates})
        evaluated = [run for run in runs if metric == "eval" and run.evaluation and run.last_version]
        judge_evaluations(report, {run.name: (run.evaluated_version, run.last_version) for run in evaluated}, "version")
    return report


def check_pairs(comparison: Comparison) -> Report:
    report = Report()
    if len(comparison.arms) < 2:
        return report.lacks(6, "it takes two arms to pair runs")
    for a, b in arm_pairs(comparison.arms, comparison.design.baseline):
        for name, found in paired_arms(comparison, a, b, None).items():
            report.extend(found, f"{name}: ")
    return report

"""Checks 5 and 6 on logs: how the runs fared."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from rollbook.audit.findings import Report, UnusableEvidence, add_part
from rollbook.audit.pairing import Entrant, Score, arm_pairs, judge_evaluations, judge_lengths, late_mean, pair_by_seed
from rollbook.audit.stability import FEWEST_UPDATES, range_of, stable_range
from rollbook.audit.verl.comparison import Comparison
from rollbook.audit.verl.logged_runs import REWARD, VALIDATION, LoggedRun
from rollbook.schemas.errors import did_you_mean
from rollbook.schemas.phrases import some

MOST_METRICS = 6
_PLANNED = "trainer.total_training_steps"


def check_stability(comparison: Comparison) -> Report:
    report, runs = Report(), comparison.every_run
    curves = {run.name: curve for run in runs if range_of(curve := run.curve(REWARD))}
    if short := [run.name for run in runs if run.name not in curves]:
        who = "no log has" if not curves else f"{some(short)}: none has"
        report.lacks(5, f"{who} {REWARD} on the {FEWEST_UPDATES} steps that show a collapse")
    if curves:
        arms = {name: comparison.arm_of.get(name, name) for name in curves}
        baseline = comparison.design.baseline if comparison.design.baseline in arms.values() else None
        found = stable_range(curves, arms, lambda name: comparison.setting_of.get(name, ""), baseline)
        for finding in found.by_level("warn") if baseline is None and len(comparison.arms) > 1 else ():
            finding.detail += f"\nIf it is the baseline, --baseline {finding.evidence['arm']} makes this a failure."
        add_part(report, found, None)
    for run in runs:
        if isinstance(planned := run.settings.get(_PLANNED), int) and run.last_step < planned:
            report.add(5, "warn", f"{run.name}: ends at step {run.last_step}, and {_PLANNED} is {planned}")
    return report


def scored_metrics(comparison: Comparison) -> list[str]:
    """The one that was asked for, or else the validation score of each data source."""
    runs, metric = comparison.every_run, comparison.design.metric
    scores = sorted({key for run in runs for each in run.steps.values() for key in each if VALIDATION.fullmatch(key)})
    if metric is None:
        return scores
    if not any(run.curve(metric) for run in runs):
        hint = did_you_mean(metric, {name for run in runs for name in run.metric_names})
        known = f". The validation scores are {some(scores, 20)}" if scores else ""
        raise UnusableEvidence(f"--metric: no log has {metric!r}{hint}{known}")
    return [metric]


def score_of(run: LoggedRun, metric: str) -> Score | None:
    if not (curve := run.curve(metric)):
        return None
    if _is_validation(metric):
        return Score(curve[max(curve)], f"step {max(curve)}")
    with np.errstate(all="ignore"):
        return late_mean(np.array([*curve.values()]))


def _is_validation(metric: str) -> bool:
    return metric.startswith(("val-", "val/"))


def check_pairs(comparison: Comparison, metrics: list[str], earlier: Report) -> Report:
    """`earlier` has the other checks' findings, which a difference must be read with."""
    report = Report()
    judge_lengths(report, {run.name: run.last_step for run in comparison.runs})
    if len(comparison.arms) < 2:
        return report.lacks(6, "it takes two arms to pair runs")
    if not metrics:
        return report.lacks(6, f"no log has a validation score. --metric {REWARD} pairs the training reward")
    if more := metrics[MOST_METRICS:]:
        report.lacks(6, f"{some(more)}: not paired; choose one with --metric")
    for a, b in arm_pairs([*comparison.arms], comparison.design.baseline):
        by_setting = defaultdict(list)
        for run in (*comparison.arms[a], *comparison.arms[b]):
            by_setting[comparison.setting_of[run.name]].append(run)
        doubted = _doubted(earlier, {a, b}, {*comparison.arms})
        for metric in metrics[:MOST_METRICS]:
            for setting, runs in by_setting.items():
                found = _paired(comparison, runs, a, b, metric)
                for finding in found.by_level("info") if doubted else ():
                    checks = f"check{'s' * (len(doubted) > 1)} {some(doubted)}"
                    finding.detail += f"\nRead it with the findings of {checks}: it may not come from the method."
                    finding.evidence["doubted_by"] = doubted
                report.extend(found, f"{a} minus {b} in {metric}{f' at {setting}' if setting else ''}: ")
    return report


def _doubted(earlier: Report, pair: set[str], arms: set[str]) -> list[int]:
    """The checks that failed, or warned of a known bug or of an arm, unless it was of another arm."""
    serious = [each for each in earlier.findings if each.level == "fail" or each.tag or each.check == 5]
    about_these = [each for each in serious if each.level != "info" and each.evidence.get("arm") not in arms - pair]
    return sorted({each.check for each in about_these})


def _paired(comparison: Comparison, runs: list[LoggedRun], a: str, b: str, metric: str) -> Report:
    report, scale = Report(), comparison.design.scale
    scores = {run.name: score for run in runs if (score := score_of(run, metric))}
    entrants = [Entrant(name, comparison.arm_of[name], comparison.seed_of[name], each) for name, each in scores.items()]
    if lacking := [run.name for run in runs if run.name not in scores]:
        report.lacks(6, f"it is not in {some(lacking)}")
        if len({each.arm for each in entrants}) < 2:
            return report
    add_part(report, pair_by_seed(entrants, a, b, False, scale), None)
    report.findings = [replace(each, level="warn") if each.level == "fail" else each for each in report.findings]
    is_uneven = len({each.basis for each in scores.values()}) > 1
    for finding in report.by_level("info"):
        finding.detail += f" Differences are multiplied by {scale:g}." * (scale != 1)
        for arm in (a, b):
            values = (_shown(each, is_uneven) for each in entrants if each.arm == arm)
            finding.detail += f"\n{arm} has {some(values, 20)}."
    if report.stats and _is_validation(metric):
        scored = [run for run in runs if run.name in scores and run.last_step]
        judge_evaluations(report, {run.name: (max(run.curve(metric)), run.last_step) for run in scored}, "step")
    return report


def _shown(entrant: Entrant, with_basis: bool) -> str:
    return f"{entrant.score.value:.4g} on seed {entrant.seed}" + f" ({entrant.score.basis})" * with_basis

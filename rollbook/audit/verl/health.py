"""Check 5 on logs: whether each run kept learning to its end."""

import math
from itertools import groupby

from rollbook.audit.findings import Report, add_part
from rollbook.audit.stability import FEWEST_UPDATES, range_of, stable_range
from rollbook.audit.verl.comparison import Comparison
from rollbook.audit.verl.logged_runs import LOSSES, PLANNED, REWARD, LoggedRun
from rollbook.schemas.phrases import counted, some

_RARE = 0.05  # of the steps. Half precision overflows now and then, and verl skips such a step


def check_stability(comparison: Comparison) -> Report:
    report, runs = Report(), comparison.every_run
    curves = {run.name: curve for run in runs if range_of(curve := _reward(run))}
    if short := [run.name for run in runs if run.name not in curves]:
        who = "no log has" if not curves else f"{some(short)}: none has"
        report.lacks(5, f"{who} {REWARD} on the {FEWEST_UPDATES} steps that show a collapse")
    for run in runs:
        _judge_losses(report, run)
        if run.is_unfinished:
            title = f"{run.name}: ends at step {run.last_step}, and {PLANNED} is {run.planned_steps}"
            report.add(5, "warn", title, f"After that it prints {run.error}." if run.error else "")
    if curves:
        arms = {name: comparison.arm_of.get(name, name) for name in curves}
        baseline = comparison.design.baseline if comparison.design.baseline in arms.values() else None
        found = stable_range(curves, arms, lambda name: comparison.setting_of.get(name, ""), baseline)
        for finding in found.by_level("warn") if baseline is None and len(comparison.arms) > 1 else ():
            finding.detail += f"\nIf it is the baseline, --baseline {finding.evidence['arm']} makes this a failure."
        add_part(report, found, None)
    return report


def _broken_losses(run: LoggedRun) -> dict[int, list[str]]:
    """For each step that logs any of them, those that are not finite."""
    return {
        step: [key for key in LOSSES if not math.isfinite(metrics.get(key, 0))]
        for step, metrics in run.steps.items()
        if not metrics.keys().isdisjoint(LOSSES)
    }


def _reward(run: LoggedRun) -> dict[int, float]:
    """NaN where the loss stays broken, since weights that no longer move keep their reward."""
    curve, broken = run.curve(REWARD), _broken_losses(run)
    for is_broken, stretch in groupby(broken, lambda step: bool(broken[step])):
        if is_broken and len(steps := [*stretch]) >= FEWEST_UPDATES:
            curve |= dict.fromkeys(steps, math.nan)
    return curve


def _judge_losses(report: Report, run: LoggedRun) -> None:
    broken = _broken_losses(run)
    if steps := [step for step, keys in broken.items() if keys]:
        keys = [key for key in LOSSES if any(key in broken[step] for step in steps)]
        is_passing = len(steps) < min(_RARE * len(broken), FEWEST_UPDATES) and steps[-1] != max(broken)
        title = f"{run.name}: {some(keys)} {'are' if len(keys) > 1 else 'is'} NaN or infinite"
        title += f" on {len(steps)} of {counted(len(broken), 'step')}, first on step {steps[0]}"
        detail = "verl skips the update where the gradient is not finite, so the reward need not show it."
        report.add(5, "info" if is_passing else "warn", title, detail, keys=keys, first_step=steps[0])

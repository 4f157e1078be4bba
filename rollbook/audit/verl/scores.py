"""What each logged run scored, and whether the scores measure the same thing."""

from collections.abc import Sequence

import numpy as np

from rollbook.audit.findings import Report, UnusableEvidence
from rollbook.audit.pairing import Score, late_mean
from rollbook.audit.verl.comparison import Comparison
from rollbook.audit.verl.logged_runs import TRAINING_FILES, VALIDATION, VALIDATION_FILES, LoggedRun
from rollbook.schemas.errors import did_you_mean
from rollbook.schemas.phrases import counted, some

MOST_METRICS = 6
_SAME_START = 0.02  # of the score. Even greedy decoding of one model does not repeat exactly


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
    if is_validation(metric):
        return Score(curve[max(curve)], f"step {max(curve)}")
    with np.errstate(all="ignore"):
        return late_mean(np.array([*curve.values()]))


def is_validation(metric: str) -> bool:
    return metric.startswith(("val-", "val/"))


def judge_validation_files(report: Report, comparison: Comparison, metrics: Sequence[str]) -> None:
    scored = [*filter(is_validation, metrics[:MOST_METRICS])]
    for arm, runs in comparison.arms.items():
        leaky = [run.name for run in runs if _validates_on_training_file(run) and any(map(run.curve, scored))]
        if leaky and comparison.table:
            title = f"{arm} is validated on a file that it trains on, in {counted(len(leaky), 'run')} of {len(runs)}"
            files = (f"{key} is {comparison.table.shown(leaky, key)}" for key in (TRAINING_FILES, VALIDATION_FILES))
            detail = f"{', and '.join(files)}. Such a score is not held out."
            report.add(6, "warn", title, detail, arm=arm, runs=leaky)


def _validates_on_training_file(run: LoggedRun) -> bool:
    training, validation = (
        {str(each) for each in (value if isinstance(value, list | tuple) else [value]) if each}
        for value in map(run.settings.get, (TRAINING_FILES, VALIDATION_FILES))
    )
    return not training.isdisjoint(validation)


def judge_starts(report: Report, starts: dict[str, list[float]], difference: float) -> None:
    """`starts` has two arms' scores at step 0. A gap counts if it passes their noise and half the final difference."""
    if not all(starts.values()):
        return
    (behind, lower), (ahead, higher) = sorted(starts.items(), key=lambda each: min(each[1]))
    noise = max(max(lower) - min(lower), max(higher) - min(higher), _SAME_START * abs(max(higher)))
    if min(higher) - max(lower) > max(noise, abs(difference) / 2):
        detail = (
            f"At step 0, {ahead} scores {sum(higher) / len(higher):.4g} and {behind} {sum(lower) / len(lower):.4g}."
        )
        detail += " They start from different weights, or are scored differently."
        report.add(6, "warn", f"{ahead} is ahead of {behind} before any training", detail, starts=starts)

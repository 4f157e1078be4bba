"""Check 5: up to which update each arm stayed healthy."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rollbook.audit.arguments import LARGEST, label, mapping, series, tolerance
from rollbook.audit.findings import Report, UnusableEvidence

FEWEST_UPDATES = 8
_WIDEST_WINDOW = 50

Curve = Mapping[int, float] | Sequence[float]
Labels = Mapping[str, Any] | Callable[[str], Any]


class Range(NamedTuple):
    healthy_to: int | None  # None if it never was
    last: int
    cause: str = ""  # empty if it was healthy throughout

    def covers(self, update: int) -> bool:
        return self.healthy_to is not None and update <= self.healthy_to


def range_of(curve: Curve, drop: float = 0.25) -> Range | None:
    """None for a curve that is too short to tell. Higher values are better."""
    points = sorted((int(update), value) for update, value in series("curve", curve).items())
    updates, values = [update for update, _ in points], np.array([value for _, value in points], dtype=float)
    end, cause = len(values), ""
    if not (is_finite := np.abs(values) < LARGEST).all():
        end = int(is_finite.argmin())
        cause = f"update {updates[end]} was not finite"
    if end >= FEWEST_UPDATES:
        end, cause = _collapse(values[:end], drop) or (end, cause)
    elif not cause:
        return None
    return Range(updates[end - 1] if end else None, updates[-1], cause)


def _collapse(values: NDArray[np.float64], drop: float) -> tuple[int, str] | None:
    """Where the moving mean first lies below its best by both `drop` of that best and more than noise explains."""
    window = int(np.clip(len(values) // 10, 3, _WIDEST_WINDOW))
    means = np.convolve(values, np.full(window, 1 / window), "valid")
    best = np.maximum.accumulate(means)
    steps = np.sort(np.diff(values) ** 2)[:-1]  # without the largest, which may be the collapse itself
    standard_error = np.sqrt(steps.mean() / window)  # of the difference of two means
    # A long curve has more chances to dip, and a short one's noise is less well known.
    multiple = 2.1 * np.sqrt(np.log(len(values))) * (1 + 10 / len(values))
    allowed = np.maximum(drop * np.abs(best), multiple * standard_error) + 1e-12
    if not (fallen := means < best - allowed).any():
        return None
    start = int(fallen.argmax())
    peak = int(means[:start].argmax())
    end = peak + 1 + int(np.cumsum(values[peak : start + window] - (best[start] - allowed[start])).argmax())
    return end, f"its mean over {window} updates fell from {best[start]:.3g} to {means[start:].min():.3g}"


def stable_range(
    curves: Mapping[str, Curve],
    arm_of: Labels | None = None,
    setting_of: Labels | None = None,
    baseline: str | None = None,
    compared_at: int | None = None,
    drop: float = 0.25,
) -> Report:
    """`curves` has each run's reward by update. A comparison past `baseline`'s range fails, and past another's warns.

    By default each run is an arm, and is compared at the last update that any run of its setting has.
    """
    curves, drop = mapping("curves", curves, "runs to their rewards"), tolerance("drop", drop)
    baseline = None if baseline is None else str(baseline)
    if not isinstance(at := None if compared_at is None else label(compared_at), int | None):
        raise UnusableEvidence(f"compared_at should be an update's number, not {compared_at!r:.60}")
    report = Report(subject="check 5: the range in which each arm is stable", stats={"runs": {}, "arms": {}})
    cells: dict[tuple[str, str], dict[str, Range]] = defaultdict(dict)
    arms = {run: _label(arm_of, run, str(run)) for run in curves}
    if baseline is not None and baseline not in arms.values():
        raise UnusableEvidence(f"the baseline {baseline!r} is none of the arms: {', '.join(sorted({*arms.values()}))}")
    for run, curve in curves.items():
        try:
            found = range_of(curve, drop)
        except (TypeError, ValueError):
            raise UnusableEvidence(f"the curve of {run!r} must be numbers by update, not {curve!r:.60}") from None
        if found is None:
            report.lacks(5, f"{run} has a reward for fewer than the {FEWEST_UPDATES} updates that show a collapse")
        else:
            cells[arms[run], _label(setting_of, run, "")][run] = found
            report.stats["runs"][run] = found._asdict()
    for (arm, setting), ranges in cells.items():
        rivals = [each for (_, theirs), cell in cells.items() if theirs == setting for each in cell.values()]
        compared = max(each.last for each in rivals) if at is None else at
        _judge(report, arm, setting, ranges, compared, arm == baseline)
    return report if curves else report.lacks(5, "no run has a curve")


def _label(labels: Labels | None, run: str, default: str) -> str:
    if labels is None:
        return default
    if callable(labels):
        return str(labels(run))
    if run not in (by_run := mapping("arm_of and setting_of", labels, "runs to names")):
        raise UnusableEvidence(f"run {run!r} has no arm or setting")
    return str(by_run[run])


def _judge(report: Report, arm: str, setting: str, ranges: dict[str, Range], compared: int, is_baseline: bool) -> None:
    name = f"{'the baseline ' * is_baseline}{arm}{f' at {setting}' if setting else ''}"
    ends = [each.healthy_to for each in ranges.values()]
    healthy_to = None if None in ends else min(end for end in ends if end is not None)
    report.stats["arms"].setdefault(arm, {})[setting] = healthy_to
    held = "was never healthy" if healthy_to is None else f"is healthy up to update {healthy_to}"
    causes = [f"{run}: {each.cause}." for run, each in ranges.items() if each.cause]
    evidence: dict[str, Any] = {"arm": arm, "setting": setting, "healthy_to": healthy_to, "compared_at": compared}
    shortest = min(ranges, key=lambda run: ranges[run].last)
    is_uneven = any(each.last != ranges[shortest].last for each in ranges.values())
    if any(each.cause and not each.covers(compared) for each in ranges.values()):
        title = f"{name} {held}, so a comparison at update {compared} is outside its stable range"
        advice = "Rule out a fault in this arm's clip, seeds, data and loss before you blame its method."
        report.add(5, "fail" if is_baseline else "warn", title, "\n".join([*causes, advice]), **evidence)
    elif is_baseline and not all(each.covers(compared) for each in ranges.values()):
        title = (
            f"{name} {held}, where {shortest if is_uneven else 'it'} ends before the comparison at update {compared}"
        )
        report.add(5, "warn", title, **evidence)
    else:
        extent = "" if causes else f", where {shortest} ends" if is_uneven else ", as far as it ran"
        report.add(5, "info", f"{name} {held}{extent}", "\n".join(causes), **evidence)

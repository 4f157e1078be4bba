"""Check 1 on a console log."""

import math
import re
from collections.abc import Iterator
from itertools import groupby

from rollbook.audit.arguments import tolerance
from rollbook.audit.findings import Report, UnusableEvidence, add_part
from rollbook.audit.ratios import scan_clip_vs_kl
from rollbook.audit.verl.history import Steps
from rollbook.audit.verl.reading import AnyPath, Log
from rollbook.audit.verl.settings import LOG_PROBS, Loss, static_check
from rollbook.schemas.phrases import counted, some

CLIP = "actor/pg_clipfrac"
# Best first. Plain `kl` is the mean log ratio, whose terms of either sign cancel. A bypassed loss logs under `actor/`.
_SECTIONS = ("rollout_corr/", "actor/rollout_corr/", "rollout_corr/mismatch_", "mismatch/mismatch_", "mismatch/")
KLS = tuple(section + estimator for estimator in ("k3_kl", "kl") for section in _SECTIONS)
_WEIGHTS = "rollout_corr/rollout_is_mean"
_WEIGHTS_PERHAPS_UNUSED = "mismatch/rollout_is_mean"  # verl 0.6.0 logs them either way
WANTED = frozenset({CLIP, *KLS, _WEIGHTS, _WEIGHTS_PERHAPS_UNUSED})
_NOISE = 5e-4  # in the clip fraction of a ratio of 1, from computing the same logprobs twice
_SWITCH_ON = f"set {LOG_PROBS}=True, with verl 0.6.1 or newer"
_SEPARATE = "if it is one, give its lines a file of their own"


def check_log(path: AnyPath, kl_tol: float = 0.05) -> Report:
    """Raises UnusableEvidence, a ValueError, if the log has neither a clip fraction nor a sampler KL."""
    kl_tol = tolerance("kl_tol", kl_tol)
    return check_read_log(Log(path, WANTED.__contains__), kl_tol)


def check_read_log(log: Log, kl_tol: float) -> Report:
    history, report = log.history, Report(subject=log.name)
    trained = _usable(history.steps)
    if not trained:
        raise UnusableEvidence(f"{log.name}: no usable metrics: {_why_none(log)}")
    if all(math.isnan(metrics.get(key, math.nan)) for metrics in trained.values() for key in (CLIP, *KLS)):
        raise UnusableEvidence(f"{log.name}: no usable metrics: every clip fraction and sampler KL in it is NaN")
    _report_gaps(report, log)
    _report_passed_over(report, list(_usable(log.passed_over)))
    if history.config is not None:
        static = static_check(history.config)
        report.findings += static.findings
        report.stats |= static.stats
    stretches = list(_stretches(log))
    for loss, steps in stretches:
        found = _check_steps(steps, loss, kl_tol, history.is_rounded)
        add_part(report, found, f"steps {min(steps)} to {max(steps)}" if len(stretches) > 1 else None)
    report.stats |= {"steps": len(trained), "first_step": min(trained), "last_step": max(trained)}
    return report


def _usable(steps: Steps) -> Steps:
    return {step: metrics for step, metrics in steps.items() if not metrics.keys().isdisjoint((CLIP, *KLS))}


def _stretches(log: Log) -> Iterator[tuple[Loss, Steps]]:
    """A run may have been resumed with another loss."""
    launches = [launch for launch in log.history.launches if _usable(launch.steps)]
    for loss, alike in groupby(launches, lambda launch: Loss.of(launch.config or log.history.config)):
        yield loss, {step: metrics for launch in alike for step, metrics in _usable(launch.steps).items()}


def _why_none(log: Log) -> str:
    if log.is_empty:
        return "the file is empty"
    if steps := _usable(log.passed_over):
        return f"they are only in step {some(list(steps))} of a process that is not named like a trainer; {_SEPARATE}"
    if steps := log.history.steps:
        lacking = f"none of its {counted(len(steps), 'step')} has {CLIP} or {KLS[0]}"
        return f"{lacking}; give the log of an RL run that reached its first update, and {_SWITCH_ON}"
    if log.broken_config or log.history.cut_lines:
        place = "the configuration" if log.broken_config else "its first step"
        return f"it is cut off inside {place}, which begins on line {log.broken_config or log.history.cut_lines[0]}"
    if re.search("console", str((log.history.config or {}).get("trainer"))):
        return "it has verl's configuration and no step; the run stopped before its first update, or has not reached it"
    return f"it has no line like `step:1 - {CLIP}:0.0`; add console to trainer.logger, and {_SWITCH_ON}"


def _report_gaps(report: Report, log: Log) -> None:
    left_out = "The last value there may be cut short, and is left out."
    if lines := log.history.cut_lines:
        report.add(
            1, "warn", f"the log is cut mid-line, in the step on line {some(lines)}", left_out, lines=lines[:100]
        )
    if lines := log.history.unended_lines:
        report.add(1, "info", f"the step on line {some(lines)} has no line end", left_out)
    if log.is_gzip_cut:
        report.add(1, "warn", "the gzip file is cut short", "What came before the cut was read.")
    if log.broken_config:
        report.add(1, "warn", f"the configuration that begins on line {log.broken_config} is cut short or damaged")
    elif log.history.config is None:
        report.add(1, "info", "the log has no configuration", "Importance weights are known only by their metrics.")
    for line, step, replaced, is_afresh in log.history.restarts:
        earlier = counted(replaced, "earlier step")
        if is_afresh:
            detail = "Only the last run is checked. Give each run a file of its own."
            report.add(1, "warn", f"a new run begins on line {line}, after {earlier}", detail)
            report.lacks(1, f"the run before line {line} was not checked")
        else:
            report.add(1, "info", f"the run resumes at step {step} on line {line}, which replaces {earlier}")


def _report_passed_over(report: Report, steps: list[int]) -> None:
    """One may well be a model's words. Several are more likely a second trainer's."""
    if steps:
        title = f"a process that is not named like a trainer prints step {some(steps)}, which is passed over"
        report.add(1, "warn" if len(steps) > 1 else "info", title, f"{_SEPARATE.capitalize()}.")
    if len(steps) > 1:
        report.lacks(1, f"{counted(len(steps), 'step')} of another process could not be judged")


def _check_steps(steps: Steps, loss: Loss, kl_tol: float, is_rounded: bool) -> Report:
    logged = {key for metrics in steps.values() for key in metrics}
    clips = {step: metrics[CLIP] for step, metrics in steps.items() if CLIP in metrics}
    keys = {step: key for step, metrics in steps.items() if (key := next(filter(metrics.__contains__, KLS), None))}
    kls = {step: abs(steps[step][key]) for step, key in keys.items()}
    is_weighted = _WEIGHTS in logged if loss.is_weighted is None else loss.is_weighted
    if loss.has_ratio_of_one:  # then a loss that logs no clip fraction has nothing to clip either
        clips = {step: 0.0 if clip < _NOISE else clip for step, clip in clips.items()} or dict.fromkeys(kls, 0.0)

    report = Report()
    if not kls:
        clip = f"The clip fraction reaches {max(clips.values()):.3g}, which says little without the sampler's lag."
        report.add(1, "warn", "the log has no sampler KL", f"{clip} To log it, {_SWITCH_ON}.")
        return report.lacks(1, f"no step has {KLS[0]} or rollout_corr/kl")
    if not clips and not is_weighted:
        report.add(1, "warn", "the log has no clip fraction", f"The sampler's KL reaches {max(kls.values()):.3g}.")
        return report.lacks(1, f"no step has {CLIP}")

    report = scan_clip_vs_kl(clips or dict.fromkeys(kls, 0.0), kls, kl_tol, is_weighted)
    report.stats |= {"kl_metric": min(keys.values(), key=KLS.index), "is_weighted": is_weighted}
    # The last may be the one that was cut, which has a warning of its own.
    if clips and (partial := sorted((clips.keys() ^ kls.keys()) - {max(steps)})):
        report.lacks(
            1, f"the clip fraction or the sampler KL is missing at {counted(len(partial), 'step')}: {some(partial)}"
        )
    is_blind = loss.steps_per_batch is not None and not loss.is_bypassed and not is_weighted
    if is_blind and report.stats.get("lagging_updates") and report.ok and not report.by_level("warn"):
        seen = "noise, as from dropout, in a ratio of 1" if loss.has_ratio_of_one else "the drift within a batch"
        detail = f"It acts on {seen}. Set bypass_mode or rollout_is in algorithm.rollout_correction."
        report.add(1, "warn", "the clip does not correct for the sampler's lag", detail)
    for finding in report.by_level("fail"):
        if loss.is_weighted is None and _WEIGHTS_PERHAPS_UNUSED in logged:
            finding.level, finding.tag = "warn", ""
            report.lacks(1, "only the configuration says whether the logged importance weights were used")
        elif is_rounded and not loss.has_ratio_of_one:
            finding.detail += "\nThis log rounds to three decimals, so 0.000 is any clip fraction under 0.0005."
    return report

"""Check 1: whether PPO's ratio sees the lag between the sampler and the learner."""

import math
import statistics
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rollbook.audit.arguments import as_numpy, label_order, series, tolerance
from rollbook.audit.findings import IDLE_CLIP, Report, UnusableEvidence
from rollbook.schemas.phrases import counted, some

_SUBJECT = "check 1: the ratio and its clip"
_REMEDY = "Take the ratio against the sampler's logprobs, or weight the loss by importance."
_FAR_LESS = 0.1
_BARELY = 1e-3  # of tokens, at a lag that takes a large part of them outside the clip's range
_Floats = NDArray[np.float64]


def ratio_report(
    logp_learner: Any,
    logp_sampler: Any,
    mask: Any = None,
    logp_old: Any = None,
    clip_eps: float = 0.2,
    kl_tol: float = 0.05,
    one_tol: float = 1e-6,
    is_weighted: bool = False,
) -> Report:
    """For one batch's per-token logprobs. `logp_old` is what the loss takes its ratio against."""
    clip_eps, kl_tol = tolerance("clip_eps", clip_eps), tolerance("kl_tol", kl_tol)
    one_tol = tolerance("one_tol", one_tol)
    given = {"logp_learner": logp_learner, "logp_sampler": logp_sampler}
    logps = _trained_tokens(given | ({} if logp_old is None else {"logp_old": logp_old}), mask)
    finite = np.asarray(np.isfinite([*logps.values()]).all(axis=0))
    report = Report(subject=_SUBJECT, stats={"tokens": len(finite)})
    for name, values in logps.items():
        if broken := int((~np.isfinite(values)).sum()):
            report.add(1, "fail", f"{name} is not finite on {broken} of {counted(len(finite), 'trained token')}")
        elif values.any() and (values >= 0).all():  # between probabilities, a lag looks far smaller
            report.add(1, "warn", f"{name} has no value below 0", "Give logprobs, not probabilities or losses.")
    if not len(finite):
        report.add(1, "warn", "no token is trained on")
    if not finite.any():
        return report.lacks(1, "no trained token has finite logprobs")

    learner, sampler = logps["logp_learner"][finite], logps["logp_sampler"][finite]
    old = logps.get("logp_old", logps["logp_learner"])[finite]
    with np.errstate(over="ignore"):
        kl = float(np.mean(np.expm1(old - sampler) - (old - sampler)))
    report.stats |= {"kl_sampler_to_old": kl, "mean_log_q_minus_log_old": float(np.mean(sampler - old))}
    report.stats["ratio_to_sampler"] = to_sampler = _spread(learner - sampler, clip_eps)
    to_old = None
    if logp_old is not None:
        report.stats["ratio_to_old"] = to_old = _spread(learner - old, clip_eps)

    lag = f"KL(sampler || old) is {kl:.3g} nats a token, against a tolerance of {kl_tol:g}."
    outside = f"{to_sampler['outside_clip_range']:.1%} of ratios to the sampler are outside the clip's range."
    if kl <= kl_tol:
        report.add(1, "info", "the old policy is close to the sampler", f"{lag} {outside}")
    elif is_weighted:
        report.add(1, "info", "the sampler lags, and importance weights correct for it", f"{lag} {outside}")
    elif to_old is None:
        report.add(1, "warn", "the sampler lags the learner", f"{lag} Give logp_old to tell whether the clip sees it.")
    elif to_old["max_abs_log_ratio"] <= one_tol:
        title = "the ratio is 1 on every token while the sampler lags"
        report.add(1, "fail", title, f"{lag} {outside}\n{_REMEDY}", IDLE_CLIP, kl=kl)
    elif to_old["outside_clip_range"] <= _FAR_LESS * to_sampler["outside_clip_range"]:
        seen = f"Of ratios to the old policy, {to_old['outside_clip_range']:.1%} are."
        report.add(1, "warn", "the clip sees little of the sampler's lag", f"{lag} {outside} {seen}\n{_REMEDY}", kl=kl)
    else:
        report.add(1, "info", "the sampler lags, and the clip acts", f"{lag} {outside}")
    return report


def _trained_tokens(logps: dict[str, Any], mask: Any) -> dict[str, _Floats]:
    flat, shapes = {}, {}
    for name, value in (logps if mask is None else logps | {"mask": mask}).items():
        try:
            flat[name], shapes[name] = _end_to_end(value)
        except (TypeError, ValueError, RuntimeError):
            raise UnusableEvidence(f"{name} should hold a number for each token, not {value!r:.60}") from None
    # A flat array goes with any other of its size.
    rows = {tuple(lengths) for lengths in shapes.values() if len(lengths) > 1}
    if len(rows) > 1 or len({len(values) for values in flat.values()}) > 1:
        sizes = "; ".join(f"{name} has rows of {some(lengths, 4) or 0}" for name, lengths in shapes.items())
        raise UnusableEvidence(f"the arrays differ in shape: {sizes}")
    if mask is None:
        return flat
    if not ((weights := flat.pop("mask")) >= 0).all():
        raise UnusableEvidence("mask should be 1 on trained tokens and 0 elsewhere, and has a negative value or NaN")
    return {name: values[weights > 0] for name, values in flat.items()}


def _end_to_end(value: Any) -> tuple[_Floats, list[int]]:
    """The numbers, and the length of each row."""
    if value is None:
        raise TypeError
    if getattr(value, "is_nested", False):
        value = value.unbind()
    is_list = isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.dtype == object)
    if is_list and any(hasattr(item, "__len__") for item in value):
        rows = [_end_to_end(row)[0] for row in value]
        are_scalars = all(getattr(item, "ndim", None) == 0 for item in value)
        return np.concatenate(rows), [len(rows)] if are_scalars else [len(row) for row in rows]
    array = as_numpy(value).astype(np.float64, copy=False)
    return array.ravel(), [math.prod(array.shape[1:])] * len(array) if array.ndim > 1 else [array.size]


def _spread(log_ratio: _Floats, clip_eps: float) -> dict[str, float]:
    ratio = np.exp(log_ratio.clip(max=700))  # past which it overflows, and percentiles become NaN
    points = np.percentile(ratio, [1, 10, 50, 90, 99, 0, 100]).tolist()
    return dict(zip(("p01", "p10", "p50", "p90", "p99", "min", "max"), points, strict=True)) | {
        "outside_clip_range": float(np.mean(np.abs(ratio - 1) > clip_eps)),
        "max_abs_log_ratio": float(np.abs(log_ratio).max()),
    }


def scan_clip_vs_kl(clip_fraction: Any, kl: Any, kl_tol: float = 0.05, is_weighted: bool = False) -> Report:
    """For two logged series, by update. `kl` is the sampler's from the learner, not the penalty's from a reference."""
    kl_tol = tolerance("kl_tol", kl_tol)
    clips, kls = series("clip_fraction", clip_fraction), series("kl", kl)
    kls = {update: abs(value) for update, value in kls.items()}  # a mean log ratio is logged with either sign
    common = sorted(clips.keys() & kls.keys(), key=label_order)
    # An infinite KL is an overflow, and so a lag.
    updates = [update for update in common if 0 <= clips[update] < math.inf and not math.isnan(kls[update])]
    report = Report(subject=_SUBJECT, stats={"updates": len(updates)})
    if not common:
        report.add(1, "warn", "no update has both a clip fraction and a sampler KL")
        return report.lacks(1, "the two series have no update in common")
    if broken := sorted({*common} - {*updates}, key=label_order):
        title = f"the clip fraction or the sampler KL is not a usable number on {counted(len(broken), 'update')}"
        report.add(1, "warn", title, f"They are {some(broken)}.")
        report.lacks(1, f"{len(broken)} of {counted(len(common), 'update')} could not be judged")
    if not updates:
        return report

    lagging = [update for update in updates if kls[update] > kl_tol]
    max_clip, max_kl = max(clips[update] for update in updates), max(kls[update] for update in updates)
    first_kl = next((kls[update] for update in updates if kls[update] > 0), None)
    report.stats |= {"max_clip_fraction": max_clip, "max_kl": max_kl, "lagging_updates": len(lagging)}
    report.stats["kl_growth"] = max_kl / first_kl if first_kl else None
    figures = f"The sampler's KL reaches {max_kl:.3g} nats a token, against a tolerance of {kl_tol:g}"
    figures += f", and the clip fraction {max_clip:.3g}."
    if not lagging:
        if not is_weighted and (unseen := [update for update in kls if update not in clips and kls[update] > kl_tol]):
            title = f"the sampler lags on {counted(len(unseen), 'update')} without a clip fraction"
            report.add(1, "warn", title, f"They are {some(unseen)}.")
            report.lacks(1, "no lagging update has a clip fraction")
        report.add(1, "info", f"the sampler stays close to the learner on {counted(len(updates), 'update')}", figures)
        return report

    lags = f"the sampler lags on {len(lagging)} of {counted(len(updates), 'update')}"
    figures += f" The lag begins at update {lagging[0]}."
    under_lag = [clips[update] for update in lagging]
    acting = sum(clips[update] > 0 for update in updates)
    if is_weighted:
        report.add(1, "info", f"{lags}, and importance weights correct for it", figures)
    elif not any(under_lag) and acting < len(lagging):  # a stray clip elsewhere is no excuse, but a working one is
        title = f"{lags}, and the clip acts on none of them"
        report.add(1, "fail", title, f"{figures}\n{_REMEDY}", IDLE_CLIP, first_update=lagging[0], max_kl=max_kl)
    elif statistics.median(under_lag) < _BARELY:
        report.add(1, "warn", f"{lags}, and the clip barely acts on them", f"{figures}\n{_REMEDY}", max_kl=max_kl)
    else:
        report.add(1, "info", f"{lags}, and the clip acts", figures)
    return report

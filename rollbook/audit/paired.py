"""Check 6: the difference between two methods, seed by seed."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from rollbook.audit.arguments import LARGEST, label_order, mapping, number, series
from rollbook.audit.findings import Report, UnusableEvidence
from rollbook.schemas.errors import InputError, did_you_mean
from rollbook.schemas.phrases import counted, some

_PAIRS_FOR_AN_INTERVAL = 3


class UnknownMethod(InputError, KeyError):
    __str__ = InputError.__str__  # KeyError's would put the message in quotes


def paired_differences(results: Mapping[str, Mapping[Any, float]], a: str, b: str, scale: float = 1.0) -> Report:
    """`scale` times a's value less b's, on each seed that both have. `results` is by method, then by seed."""
    methods = mapping("results", results, "methods to their values by seed")
    for method in (a, b):
        if method not in methods:
            hint = did_you_mean(str(method), map(str, methods))
            raise UnknownMethod(f"there is no method {method!r}{hint}; there are {some(map(repr, methods)) or 'none'}")
    if a == b:
        raise UnusableEvidence(f"{a!r} cannot be compared with itself")
    if not math.isfinite(scale := number("scale", scale)) or not scale:
        raise UnusableEvidence(f"scale should be a finite number other than 0, not {scale:g}")

    report = Report(subject=f"check 6: {a} minus {b}")
    given = {method: _by_seed(method, methods[method], scale) for method in (a, b)}
    unpaired = {one: [seed for seed in given[one] if seed not in given[other]] for one, other in ((a, b), (b, a))}
    for method, other in ((a, b), (b, a)):
        if seeds := unpaired[method]:
            title = f"{method} has {counted(len(seeds), 'seed')} that {other} lacks: {some(seeds, 20)}"
            report.add(6, "warn", title, "Only seeds that both have are compared.", method=method, seeds=seeds)
        if seeds := [seed for seed, value in given[method].items() if not math.isfinite(value)]:
            title = f"{method} has no finite value on seed{'s' * (len(seeds) > 1)} {some(seeds, 20)}"
            detail = "That is left out, which flatters a method whose run diverged."
            report.add(6, "warn", title, detail, method=method, seeds=seeds)

    both = {seed: (value, given[b][seed]) for seed, value in given[a].items() if seed in given[b]}
    pairs = {seed: pair for seed, pair in both.items() if all(map(math.isfinite, pair))}
    differences = {str(seed): _unless_rounding(scale * (x - y), scale * x) for seed, (x, y) in pairs.items()}
    report.stats |= {"pairs": len(pairs), "differences": differences, "unpaired": unpaired, "interval": None}
    if not pairs:
        report.add(6, "fail", f"{a} and {b} have no seed in common" + (" with finite values" if both else ""))
        return report

    values = np.array([*differences.values()])
    ours, theirs = zip(*pairs.values(), strict=True)
    least, most = float(values.min()), float(values.max())
    mean = _unless_rounding(float(values.mean()), scale * max(map(abs, ours)))
    a_ahead, b_ahead = int((values > 0).sum()), int((values < 0).sum())
    report.stats |= {"mean": mean, "min": least, "max": most, "a_ahead": a_ahead, "b_ahead": b_ahead}
    gap = max(min(ours) - max(theirs), min(theirs) - max(ours))
    report.stats["pooled_separation"] = _unless_rounding(gap, ours[0]) > 0
    size = max(abs(least), abs(most))
    spread = f"An interval takes {_PAIRS_FOR_AN_INTERVAL} pairs, so there is none."
    if len(pairs) >= _PAIRS_FOR_AN_INTERVAL:
        margin = _critical_t(len(pairs) - 1) * float(values.std(ddof=1)) / math.sqrt(len(pairs))
        report.stats["interval"] = low, high = [mean - margin, mean + margin]
        spread = f"The 95% interval is {signed(low, size)} to {signed(high, size)}"
        spread += ", which includes 0." if low <= 0 <= high else "."
    by_seed = some((f"{seed}: {signed(difference, size)}" for seed, difference in differences.items()), 20)
    title = f"mean {signed(mean, size)} over {counted(len(pairs), 'seed')}"
    title += f", range {signed(least, size)} to {signed(most, size)}"
    report.add(6, "info", title, f"{a} is ahead on {a_ahead} and {b} on {b_ahead}. {spread}\nBy seed, {by_seed}.")
    return report


def signed(value: float, size: float) -> str:
    """To the decimal place of the third digit of `size`. What would round to 0 keeps a digit."""
    rounded = round(value, 2 - math.floor(math.log10(size))) if 0 < size < math.inf else value
    return f"{rounded:+g}" if rounded else f"{value:+.1g}"


def _unless_rounding(difference: float, size: float) -> float:
    """Two means of the same scores, summed in another order, are a tie."""
    return 0.0 if abs(difference) <= 1e-13 * abs(size) else difference


def _by_seed(method: str, values: object, scale: float) -> dict[int | str, float]:
    name = f"results[{method!r}]"
    given = mapping(name, values, "seeds to values")
    found = series(name, {seed: math.nan if value is None else value for seed, value in given.items()})
    usable = {seed: value for seed, value in found.items() if abs(value) * max(abs(scale), 1) < LARGEST}
    return {seed: usable.get(seed, math.nan) for seed in sorted(found, key=label_order)}


def _critical_t(degrees: int) -> float:
    """The t within which 95% of Student's distribution lies, since the light install has no scipy.

    With t = sqrt(degrees) tan(angle), the mass within t is a finite series in the angle's cosine.
    """
    powers = np.arange(degrees % 2, degrees - 1, 2)
    weights = np.cumprod(np.where(powers > 1, (powers - 1) / np.maximum(powers, 1), 1.0))
    low, high = 0.0, math.pi / 2
    for _ in range(55):
        angle = (low + high) / 2
        terms = math.sin(angle) * float(weights @ math.cos(angle) ** powers)
        mass = 2 / math.pi * (angle + terms) if degrees % 2 else terms
        low, high = (angle, high) if mass < 0.95 else (low, angle)
    return math.sqrt(degrees) * math.tan(low)

"""Line charts as plain numbers for a template's SVG, where matplotlib is not installed."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from rollbook.audit.page.binning import Floats, binned

_POINTS = 20_000  # in a chart, over all its lines
_POINTS_IN_A_LINE = 300
_FEW_POINTS = 30
_OFF_SCALE = 1e100
_LEFT, _RIGHT, _TOP, _BOTTOM = 52, 420, 8, 196  # of the plot, in the template's view box


class Stroke(NamedTuple):
    """Points are as SVG writes them. `band` goes round the extremes of a binned line."""

    points: str
    band: str
    dots: list[tuple[float, float]]
    off_scale: list[float]


class Sketch(NamedTuple):
    strokes: dict[str, Stroke]
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    is_logarithmic: bool
    bin_width: int


class _Axis:
    def __init__(self, values: Floats, start: int, end: int, is_whole: bool = False) -> None:
        low, high = (float(values.min()), float(values.max())) if len(values) else (0.0, 1.0)
        if high - low <= max(1e-4 * abs(high), 1e-30):
            low, high = low - (margin := max(0.1 * abs(high), 1 if is_whole else 0.1)) * (low != 0), high + margin
        power = 10.0 ** math.floor(math.log10(least := max((high - low) / 6, is_whole)))
        step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= least)
        self.ticks: Floats = np.arange(math.floor(low / step), math.ceil(high / step) + 1, dtype=float) * step
        self._start, self._end = start, end

    def places(self, values: Floats) -> list[float]:
        shares = (values - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])
        return [round(self._start + share * (self._end - self._start), 1) for share in shares.tolist()]

    def labelled(self, values: Floats) -> list[tuple[float, str]]:
        return [
            (at, f"{value + 0:g}".replace("e-0", "e-"))
            for at, value in zip(self.places(self.ticks), values, strict=True)
        ]


def sketch(curves: Mapping[str, Mapping[int, float]], may_be_logarithmic: bool = False) -> Sketch:
    """Each curve has a value. One that is not finite, or too large to draw, gets a mark at the top."""
    most = min(_POINTS // len(curves), _POINTS_IN_A_LINE)
    whole = {name: (np.array([*each], float), np.array([*each.values()], float)) for name, each in curves.items()}
    drawable = {name: np.abs(y) < _OFF_SCALE for name, (_, y) in whole.items()}
    values = np.concatenate([y[drawable[name]] for name, (_, y) in whole.items()])
    is_logarithmic = may_be_logarithmic and len(values) > 0 and 1e-30 < values.min() < values.max() / 100
    scaled = np.log10 if is_logarithmic else np.asarray
    across = _Axis(np.concatenate([x for x, _ in whole.values()]), _LEFT, _RIGHT, is_whole=True)
    up = _Axis(scaled(values), _BOTTOM, _TOP, is_whole=is_logarithmic)

    def placed(x: Floats, y: Floats) -> list[tuple[float, float]]:
        return [*zip(across.places(x), up.places(scaled(y)), strict=True)]

    strokes, bin_width = {}, 1
    for name, (x, y) in whole.items():
        points, beyond = binned(x[drawable[name]], y[drawable[name]], most), x[~drawable[name]]
        line = placed(points.x, points.mean)
        band = placed(points.x, points.low) + placed(points.x, points.high)[::-1] if points.width > 1 else []
        marks = across.places(beyond[:: len(beyond) // _FEW_POINTS + 1])
        strokes[name] = Stroke(_written(line), _written(band), line if len(line) <= _FEW_POINTS else [], marks)
        bin_width = max(bin_width, points.width)
    y_ticks = up.labelled(10.0**up.ticks if is_logarithmic else up.ticks)
    return Sketch(strokes, across.labelled(across.ticks), y_ticks, is_logarithmic, bin_width)


def _written(points: list[tuple[float, float]]) -> str:
    return " ".join(f"{x:g},{y:g}" for x, y in points)

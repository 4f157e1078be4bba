"""Reward, length, staleness, clip fraction and sampler KL over updates; or over tasks, where there is no trainer."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from rollbook.audit.page.binning import Binned, binned
from rollbook.audit.page.lines import Line
from rollbook.audit.page.plotting import axes, svg_of
from rollbook.consumers.ledger.reader import Ledger

_POINTS = 5000  # in a chart, over all its lines
_POINTS_IN_A_LINE = 300
_FEW_POINTS = 30
_SMOOTHED_OVER = 12  # a running mean spans one part in so many of a line
_OFF_SCALE = 1e100  # matplotlib's own arithmetic overflows near the largest floats
_INCHES = (4.7, 2.7)


class Measure(NamedTuple):
    field: str
    title: str
    unit: str
    advice: str


_REWARD = Measure("reward", "Reward", "mean of a batch", "Give the agent a reward, and its tasks an answer.")
_LENGTH = Measure("sampled_tokens", "Length", "sampled tokens an episode", "It comes from a batch's verdicts.")
_STALENESS = Measure(
    "staleness",
    "Staleness",
    "policy versions behind, at most",
    "Call book.publish_policy(...) after each update, so that episodes have a version.",
)
_AGE = Measure("age", "Data age", "updates since it was sampled", _STALENESS.advice)
_CLIP = Measure(
    "clip_fraction",
    "Clip fraction",
    "share of tokens",
    'Record it with batches.commit(batch, metrics={"clip_fraction": ...}), or name yours with --clip-metric.',
)
_KL = Measure(
    "sampler_kl",
    "Sampler KL",
    "nats a token",
    'Record it with batches.commit(batch, metrics={"sampler_kl": ...}), or name yours with --kl-metric.',
)

_OVER_TASKS = """
WITH widths AS (
    SELECT run, min(task_index) AS first, (max(task_index) - min(task_index)) // $2 + 1 AS width
    FROM stored.verdicts WHERE run IN (SELECT unnest($1)) GROUP BY run
), means AS (
    SELECT run, task_index, avg(reward) AS reward, avg(sampled_tokens) AS sampled_tokens FROM stored.judged
    WHERE run IN (SELECT unnest($1)) AND accepted GROUP BY ALL
)
SELECT run, width, avg(task_index) AS x, [avg(reward), min(reward), max(reward)] AS reward,
    [avg(sampled_tokens), min(sampled_tokens), max(sampled_tokens)] AS sampled_tokens
FROM means JOIN widths USING (run) GROUP BY run, width, (task_index - first) // width ORDER BY x"""


@dataclass(frozen=True)
class Chart:
    """`lacking` names the lines without the measure, and `svg` is None if that is all. Those `alike` coincide."""

    measure: Measure
    svg: Markup | None
    lacking: list[str]
    alike: list[list[str]]
    has_off_scale: bool
    bin_width: int = 1
    window: int = 1
    is_logarithmic: bool = False


class _Curve(NamedTuple):
    line: Line
    points: Binned
    off_scale: NDArray[Any]  # where a value was too large to draw


def over_updates(lines: Sequence[Line]) -> list[Chart]:
    most, charts = _most_points(len(lines)), []
    for measure in (_REWARD, _LENGTH, _STALENESS, _AGE, _CLIP, _KL):
        curves = []
        for line in lines:
            assert line.updates is not None
            x, y = line.updates.numbers, np.asarray(getattr(line.updates, measure.field), float)
            drawable, beyond = np.abs(y) < _OFF_SCALE, x[np.abs(y) >= _OFF_SCALE]
            beyond = beyond[:: len(beyond) // _FEW_POINTS + 1]
            curves.append(_Curve(line, binned(x[drawable], y[drawable], most), beyond))
        charts.append(_chart(measure, "update", curves))
    return charts


def over_tasks(ledger: Ledger, lines: Sequence[Line]) -> list[Chart]:
    if not lines:
        return []
    rows = ledger.rows(_OVER_TASKS, [[line.run for line in lines], _most_points(len(lines))])
    charts = []
    for measure in (_REWARD._replace(unit="mean of a task"), _LENGTH._replace(advice="No episode is accepted yet.")):
        curves = []
        for line in lines:
            its = [row for row in rows if row["run"] == line.run and row[measure.field][0] is not None]
            table = np.array([[row["x"], *row[measure.field]] for row in its], float).reshape(-1, 4)
            drawable = (np.abs(table) < _OFF_SCALE).all(axis=1)
            x, mean, low, high = table[drawable].T
            curves.append(_Curve(line, Binned(x, mean, low, high, its[0]["width"] if its else 1), table[~drawable, 0]))
        charts.append(_chart(measure, "task", curves))
    return charts


def _most_points(lines: int) -> int:
    return min(_POINTS // max(lines, 1), _POINTS_IN_A_LINE)


def _chart(measure: Measure, x_label: str, curves: list[_Curve]) -> Chart:
    drawn = [curve for curve in curves if len(curve.points.x) or len(curve.off_scale)]
    lacking = [curve.line.label for curve in curves if not (len(curve.points.x) or len(curve.off_scale))]
    by_course: dict[bytes, list[str]] = {}
    for line, points, _ in drawn:
        by_course.setdefault(points.x.tobytes() + points.mean.tobytes(), []).append(line.label)
    alike = [labels for course, labels in by_course.items() if course and len(labels) > 1]
    chart = Chart(measure, None, lacking, alike, any(len(curve.off_scale) for curve in drawn))
    if not drawn:
        return chart
    with axes(f"{measure.field} {x_label}", _INCHES, x_label) as plot:
        windows = [_window(curve.points) if measure.field == "reward" else 1 for curve in drawn]
        for number, curve in enumerate(drawn):
            _draw(plot, curve, windows[number], number)
        is_logarithmic = _scale(plot, measure, np.concatenate([[*c.points.low, *c.points.high] for c in drawn]))
        svg = svg_of(plot, f"{measure.title} over {x_label}s", [curve.line.label for curve in drawn])
    bin_width = max(curve.points.width for curve in drawn)
    return replace(chart, svg=svg, bin_width=bin_width, window=max(windows), is_logarithmic=is_logarithmic)


def _window(points: Binned) -> int:
    """Bins are smooth already, and a few points are best seen as they are."""
    return len(points.x) // _SMOOTHED_OVER | 1 if points.width == 1 and len(points.x) > _FEW_POINTS else 1


def _draw(plot: Axes, curve: _Curve, window: int, number: int) -> None:
    points, style = curve.points, curve.line.style
    if window > 1:
        plot.plot(points.x, points.mean, color=style.colour, alpha=0.3, linewidth=0.7, gid="band")
        sums, counts = (np.convolve(each, np.ones(window), "same") for each in (points.mean, np.ones(len(points.x))))
        points = replace(points, mean=sums / counts)
    if points.width > 1:
        plot.fill_between(points.x, points.low, points.high, color=style.colour, alpha=0.22, linewidth=0.8, gid="band")
    look: dict[str, Any] = {"color": style.colour, "markersize": 3.5, "markeredgewidth": 0, "linewidth": 1.4}
    marker = "o" if len(points.x) <= _FEW_POINTS else None
    plot.plot(points.x, points.mean, dashes=style.dashes or (None, None), marker=marker, gid=f"line-{number}", **look)
    if len(curve.off_scale):
        look |= {"markersize": 8, "clip_on": False, "transform": plot.get_xaxis_transform()}
        plot.plot(curve.off_scale, np.ones(len(curve.off_scale)), "X", gid="off-scale", **look)


def _scale(plot: Axes, measure: Measure, values: NDArray[np.float64]) -> bool:
    """Whether it is logarithmic, as it is for a KL that spans orders of magnitude."""
    positive = values[values > 0]
    if measure is _KL and len(positive) and positive.max() > max(100 * positive.min(), 0.01):
        floor = 10 ** np.floor(np.log10(max(positive.min(), positive.max() / 1e6)))
        if values.min() >= floor:
            plot.set_yscale("log")
        else:  # an estimate of a KL can be zero or below
            plot.set_yscale("symlog", linthresh=floor)
            plot.set_ylim(min(2 * values.min(), 0) - floor / 4, 2 * positive.max())
        return True
    is_whole = measure in (_STALENESS, _AGE)
    plot.yaxis.set_major_locator(MaxNLocator(6, integer=is_whole, steps=[1, 2, 2.5, 5, 10]))
    if measure.field != "reward" and len(values) and values.min() >= 0:
        top = values.max() or (1 if is_whole else 0.1)
        plot.set_ylim(-0.04 * top, 1.06 * top)
    return False

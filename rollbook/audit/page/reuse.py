"""Which data each update trained on. Fresh batches climb a diagonal, and a stuck stretch is a flat line on red."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from rollbook.audit.page.binning import binned
from rollbook.audit.page.lines import Line
from rollbook.audit.page.plotting import axes, svg_of

_BINS = 100
_INCHES = (2.7, 1.7)
_COLOURS = {"reused": "#f0a08c", "allowed": "#d5dbe3"}


@dataclass(frozen=True)
class Reuse:
    """`longest` has the first and the last update of the longest stretch on one batch, and its length."""

    label: str
    svg: Markup
    updates: int
    distinct: int
    unplanned: int
    longest: tuple[int, int, int]
    bin_width: int


def reuse_of(line: Line, uses: int | None, number: int) -> Reuse:
    """`uses` is how many updates the design lets a batch serve; None is any number."""
    assert line.updates is not None
    update, first_use = line.updates.numbers, line.updates.first_use
    earlier = _earlier_uses(first_use)
    unplanned = earlier >= uses if uses is not None else np.zeros(len(earlier), bool)
    points = binned(update, update[first_use], _BINS)
    with axes(f"reuse {number}", _INCHES, "update") as plot:
        _mark(plot, update, (earlier > 0) & ~unplanned, "allowed")
        _mark(plot, update, unplanned, "reused")
        if points.width > 1:
            plot.fill_between(points.x, points.low, points.high, color="#222222", alpha=0.25, linewidth=0.8, gid="band")
        plot.plot(points.x, points.mean, color="#222222", linewidth=1.6, marker="o" * (len(update) <= 20), markersize=3)
        plot.set_ylabel("first used at")
        plot.yaxis.set_major_locator(MaxNLocator(3, integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
        svg = svg_of(plot, "For each update, the update that first used its batch")
    edges = np.concatenate([[0], np.flatnonzero(np.diff(first_use)) + 1, [len(update)]])
    start, end = edges[np.diff(edges).argmax() :][:2]
    longest = int(update[start]), int(update[end - 1]), int(end - start)
    return Reuse(line.label, svg, len(update), int((earlier == 0).sum()), int(unplanned.sum()), longest, points.width)


def _earlier_uses(first_use: NDArray[Any]) -> NDArray[np.int64]:
    order = np.argsort(first_use, kind="stable")
    earlier = np.empty(len(order), np.int64)
    earlier[order] = np.arange(len(order)) - np.searchsorted(first_use[order], first_use[order])
    return earlier


def _mark(plot: Axes, update: NDArray[Any], marked: NDArray[np.bool_], kind: str) -> None:
    """A bin is marked if any of its updates is, so that one among thousands still shows."""
    if not marked.any():
        return
    low = update.min() - 0.5
    width = max((update.max() + 0.5 - low) / _BINS, 1)
    bins = np.bincount(((update[marked] - low) / width).astype(int)) > 0
    stretches = np.flatnonzero(np.diff(bins, prepend=False, append=False)).reshape(-1, 2)
    bars = [(low + start * width, (end - start) * width) for start, end in stretches]
    plot.broken_barh(bars, (0, 1), transform=plot.get_xaxis_transform(), color=_COLOURS[kind], linewidth=0, gid=kind)

"""Held-out reward over policy versions, as a chart and as a table's rows."""

from collections.abc import Sequence
from dataclasses import dataclass

from markupsafe import Markup

from rollbook.audit.learning import HeldOut, Row
from rollbook.audit.page.lines import Line
from rollbook.audit.page.plotting import axes, svg_of
from rollbook.audit.page.styles import styles_for

_MOST_VERSIONS = 25  # of one run
_OFF_SCALE = 1e100
_INCHES = (4.7, 2.7)


@dataclass(frozen=True)
class Drawing:
    svg: Markup
    lines: list[Line]


def spaced(versions: Sequence[Row]) -> list[Row]:
    """Evenly, with the first and the last."""
    last, gaps = len(versions) - 1, _MOST_VERSIONS - 1
    return [versions[place] for place in sorted({step * last // gaps for step in range(_MOST_VERSIONS)})]


def drawing_of(held_out: Sequence[HeldOut]) -> Drawing | None:
    if not (curves := [each for each in held_out if len(each.versions) > 1]):
        return None
    styles = styles_for([len(curves)])
    with axes("held out", _INCHES, "policy version") as plot:
        for number, (curve, style) in enumerate(zip(curves, styles, strict=True)):
            points = [each for each in spaced(curve.versions) if abs(each["reward"]) < _OFF_SCALE]
            x, y = [each["version"] for each in points], [each["reward"] for each in points]
            dashes = style.dashes or (None, None)
            plot.plot(x, y, "o-", color=style.colour, dashes=dashes, markersize=3.5, lw=1.4, gid=f"line-{number}")
            for each in points:
                if each["low"] is not None and each["high"] - each["low"] < _OFF_SCALE:
                    plot.plot([each["version"]] * 2, [each["low"], each["high"]], color=style.colour, alpha=0.35)
        svg = svg_of(plot, "Held-out reward over policy versions", [curve.label for curve in curves])
    return Drawing(svg, [Line(c.run, c.label, c.label, style, None) for c, style in zip(curves, styles, strict=True)])

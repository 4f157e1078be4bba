"""Charts as inline SVG. matplotlib sees only numbers and our own words: names are set in HTML, beside the chart."""

import io
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import matplotlib.style
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullLocator

from rollbook.audit.page.markup import upto

_LOOK = {
    "svg.fonttype": "none",
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.spines.left": False,
    "axes.edgecolor": "#9aa1ab",
    "axes.labelcolor": "#535b66",
    "axes.grid": True,
    "axes.grid.axis": "y",
    "axes.axisbelow": True,
    "axes.xmargin": 0.02,
    "grid.color": "#e3e6ea",
    "xtick.color": "#535b66",
    "ytick.color": "#535b66",
    "ytick.major.size": 0,
    "lines.scale_dashes": False,
}
_NO_METADATA = dict.fromkeys(("Creator", "Date", "Format", "Type"))


@contextmanager
def axes(name: str, inches: tuple[float, float], x_label: str) -> Iterator[Axes]:
    """`name` keeps the ids of one chart apart from another's. The user's own matplotlibrc has no say."""
    with matplotlib.style.context(["default", _LOOK | {"svg.hashsalt": name}]):
        width, height = inches
        made = Figure(inches).add_axes((0.68 / width, 0.5 / height, 1 - 0.92 / width, 1 - 0.62 / height))
        made.set_xlabel(x_label)
        made.xaxis.set_major_locator(MaxNLocator(round(1.3 * width), integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
        yield made


def svg_of(drawn: Axes, label: str, titles: Sequence[str] = ()) -> Markup:
    """Call it inside `axes`. An artist with the gid `line-N` gets title N, which shows on hover."""
    for axis in (drawn.xaxis, drawn.yaxis):
        axis.set_major_formatter(FuncFormatter(_tick))
        axis.set_minor_locator(NullLocator())
    file = io.StringIO()
    assert isinstance(drawn.figure, Figure)
    drawn.figure.savefig(file, format="svg", metadata=_NO_METADATA, transparent=True)
    svg = file.getvalue()
    svg = re.sub(
        r'^.*?<svg [^>]*(viewBox="[^"]*")[^>]*>', rf'<svg \1 role="img" aria-label="{label}">', svg, flags=re.S
    )
    svg = re.sub(r"<style.*?</style>|font-family: [^;\"]*;? ?", "", svg, flags=re.S)
    svg = re.sub(r"\s+", " ", re.sub(r'(?<=\d\.\d\d)\d+(?=[ ")])', "", svg))  # coordinates need no more digits
    svg = re.sub(r'<g id="(?!line-)(band|reused|allowed|off-scale)?[^"]*"', _as_class, svg)
    openings = [f'<g class="line"><title>{upto(title, 80)}</title>' for title in titles]
    return Markup(re.sub(r'<g id="line-(\d+)">', lambda found: openings[int(found[1])], svg))


def _as_class(found: re.Match[str]) -> str:
    """matplotlib numbers its groups afresh in each chart, and a page's ids must differ."""
    return f'<g class="{found[1]}"' if found[1] else "<g"


def _tick(value: float, _: object) -> str:
    if 1e4 <= abs(value) < 1e9:
        return f"{value / 1e3:g}k" if abs(value) < 1e6 else f"{value / 1e6:g}M"
    return f"{value + 0:g}".replace("e-0", "e-").replace("e+", "e")

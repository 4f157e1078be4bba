"""The templates, through which every text passes. None comes out unescaped, with a control character or unbounded."""

import math
from collections.abc import Mapping, Sequence
from functools import partial

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from rollbook.schemas.phrases import counted
from rollbook.schemas.showing import printable

MOST_RUNS = 60  # that a page shows
_USUAL_LENGTH = 200  # characters, of any text for which a template names no other limit


def visible(text: str) -> str:
    return text if text.isprintable() else printable(text, keep="\n\t")


def upto(text: str, length: int) -> Markup:
    """At most five bytes for each character of `length`, and a note on the rest."""
    shown = visible(text[: length + 1])
    if len(shown) <= length:
        return escape(shown)
    return Markup('{}<i class="cut">… cut, of {:,} characters</i>').format(shown[:length], len(text))


def number(value: float | None) -> str:
    if value is None or math.isnan(value):
        return "none"
    return f"{value:,.0f}" if isinstance(value, int) or 1000 <= abs(value) < 1e9 else f"{value:.3g}"


def _bounded(value: object) -> object:
    return upto(value, _USUAL_LENGTH) if isinstance(value, str) and not isinstance(value, Markup) else value


_TEMPLATES = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    finalize=_bounded,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.filters.update(upto=upto, number=number, counted=partial(counted, grouped=True))


def render(template: str, **values: object) -> Markup:
    return Markup(_TEMPLATES.get_template(f"{template}.html").render(values))


def whole_page(names: Sequence[str], count: int, sections: Mapping[str, Markup], version: str) -> str:
    """`names` are those of the runs that are shown, of `count` in all."""
    return str(render("page", shown=names, count=count, sections=sections, version=version))

"""The templates, through which every text passes. None comes out unescaped, with a control character or unbounded."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from itertools import zip_longest

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from rollbook.schemas.phrases import counted
from rollbook.schemas.showing import printable

MOST_RUNS = 60  # that a page shows
_MOST_IN_A_TITLE = 4
_USUAL_LENGTH = 200  # characters, of any text for which a template names no other limit


def visible(text: str) -> str:
    return text if text.isprintable() else printable(text, keep="\n\t")


def upto(text: str, length: int) -> Markup:
    """At most five bytes for each character of `length`, and a note on the rest."""
    shown = visible(text[: length + 1])
    if len(shown) <= length:
        return escape(shown)
    return Markup('{}<i class="cut">… cut, of {:,} characters</i>').format(shown[:length], len(text))


def with_code(text: Markup) -> Markup:
    return Markup(re.sub(r"`([^`<>]+)`", r"<code>\1</code>", str(escape(text))))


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
_TEMPLATES.filters.update(upto=upto, with_code=with_code, number=number, counted=partial(counted, grouped=True))


def render(template: str, **values: object) -> Markup:
    return Markup(_TEMPLATES.get_template(f"{template}.html").render(values))


def first_of_each_arm(arms: Iterable[Sequence[str]]) -> set[str]:
    """The runs for which a page has room."""
    return {*[name for names in zip_longest(*arms) for name in names if name is not None][:MOST_RUNS]}


def title_of(arms: Iterable[str], baseline: str | None = None) -> str:
    """Empty unless a few arms are compared. The one that the others are held against comes last."""
    if not 2 <= len(names := [*arms]) <= _MOST_IN_A_TITLE:
        return ""
    against = baseline or names[0]
    return f"{', '.join(name for name in names if name != against)} against {against}"


def whole_page(title: str, names: Sequence[str], count: int, sections: Mapping[str, Markup], version: str) -> str:
    """Without a title it is headed by `names`, those of the runs that are shown, of `count` in all."""
    return str(render("page", title=title, shown=names, count=count, sections=sections, version=version))

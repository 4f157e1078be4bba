"""Says what an unknown key in a file of nested sections may have been meant for."""

import difflib
from collections.abc import Iterator, Mapping
from typing import Any, get_args, get_origin

from pydantic import BaseModel

from rollbook.schemas.files.text import explain

_ANY_NAME = "NAME"

_Place = tuple[str, ...]


def explain_in(document: type[BaseModel], problem: Mapping[str, Any]) -> str:
    """As `explain`. It suggests a like key of the same section, and the one other section that has this very key."""
    if problem["type"] != "extra_forbidden":
        return explain(problem, ())
    *way, key = problem["loc"]
    names, sections = [part for part in way if isinstance(part, str)], dict(_sections(document))
    beside = next((section.model_fields for place, section in sections.items() if _fits(place, names)), {})
    meant = [*map(repr, _alike(str(key).lower(), list(beside))[:1])]
    if len(homes := [place for place, section in sections.items() if key in section.model_fields]) == 1:
        meant.append(repr(".".join([*homes[0], key])) if homes[0] else f"{key!r} at the top level")
    return explain(problem, ()) + (f" (did you mean {' or '.join(meant)}?)" if meant else "")


def _alike(key: str, known: list[str]) -> list[str]:
    """difflib's usual cutoff would take `agent` for `image`."""
    return difflib.get_close_matches(key, known, cutoff=0.7) or [each for each in known if len(key) > 2 and key in each]


def _fits(place: _Place, names: list[str]) -> bool:
    return len(place) == len(names) and all(part in (_ANY_NAME, name) for part, name in zip(place, names, strict=True))


def _sections(annotation: Any, place: _Place = ()) -> Iterator[tuple[_Place, type[BaseModel]]]:
    if origin := get_origin(annotation):
        for argument in get_args(annotation):
            yield from _sections(argument, (*place, _ANY_NAME) if origin is dict else place)
    elif isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield place, annotation
        for key, field in annotation.model_fields.items():
            yield from _sections(field.annotation, (*place, key))

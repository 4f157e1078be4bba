"""Blanks such as `{{ metadata.goal }}` in a simulated user's prompt or a judge's rubric, filled from the task."""

import json
import re
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import AfterValidator

from rollbook.schemas.errors import InputError, did_you_mean

_BLANK = re.compile(r"\{\{\s*([^\W\d][\w.-]*)\s*\}\}")
_FIELDS = ("prompt", "answer", "metadata")


def _checked(template: str) -> str:
    if not template.strip():
        raise ValueError("is empty")
    for path in _BLANK.findall(template):
        if path.partition(".")[0] not in _FIELDS:
            raise ValueError(f"{{{{ {path:.60} }}}} is no part of a task, which has prompt, answer and metadata.KEY")
    return template


Template = Annotated[str, AfterValidator(_checked)]


def has_blanks(template: str) -> bool:
    return _BLANK.search(template) is not None


def filled(template: str, prompt: str, answer: object, metadata: object) -> str:
    """In one pass, so a task's own braces stay text. Raises InputError."""
    task = dict(zip(_FIELDS, (prompt, answer, metadata), strict=True))
    return _BLANK.sub(lambda blank: _text_at(blank[1], task), template)


def _text_at(path: str, value: Any) -> str:
    for key in path.split("."):
        known = value if isinstance(value, Mapping) else {}
        if (value := known.get(key)) is None:
            raise InputError(f"the task has no {path}{'' if key in known else did_you_mean(key, known)}")
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)

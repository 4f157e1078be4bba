"""What every section of the configuration is made of.

A key's docstring is its meaning in the manual and in rollbook.schema.json. Only `make reference` reads it.
"""

import re
from collections.abc import Collection
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ByteSize, ConfigDict, Field, StringConstraints

MAX_COMMAND_BYTES = 100_000  # Linux refuses an argument of 128 KiB


def _no_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError(f"should be a whole number, not {value}")
    return value


Count = Annotated[int, Field(ge=1, lt=2**31), BeforeValidator(_no_boolean)]
Size = Annotated[ByteSize, Field(ge=0, le=2**50), BeforeValidator(_no_boolean)]
Seconds = Annotated[float, Field(gt=0)]
Place = Annotated[str, StringConstraints(pattern=r"^[^\x00]+$")]  # a path, or a name


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


def is_a_command(text: str) -> bool:
    """Whether a shell can be given it."""
    return bool(text.strip()) and "\0" not in text and len(text.encode()) <= MAX_COMMAND_BYTES


def names_code(text: str) -> bool:
    """Whether it is `module:name`."""
    return re.fullmatch(r"\w[\w.]*:\w+", text) is not None


def code_named(text: str, form: str) -> str:
    if not names_code(text):
        raise ValueError(f"should be {form}, not {text!r:.60}")
    return text


def known_or_code(text: str, known: Collection[str], form: str) -> str:
    if text not in known and not names_code(text):
        raise ValueError(f"should be {', '.join(map(repr, known))} or {form}, not {text!r:.60}")
    return text

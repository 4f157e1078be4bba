"""The `search` section."""

from typing import Annotated, Literal

from pydantic import StringConstraints

from rollbook.schemas.sections.base import Section


class SearchConfig(Section):
    mode: Literal["hybrid", "lexical", "dense"] | None = None
    """By default `hybrid`. `lexical` needs no model, and is the fall-back, with a warning, if no `search` key is set
    and the default model cannot be had."""
    model: Annotated[str, StringConstraints(min_length=1)] = "sentence-transformers/all-MiniLM-L6-v2"
    """A sentence-transformers model's name or folder."""
    device: str = "cpu"
    """Where that model runs."""

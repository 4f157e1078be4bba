"""What `case.yaml` and `prompts.yaml` may say. What is sound in a faulty file is still given."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal, Self

from pydantic import TypeAdapter, ValidationError, model_validator

from rollbook.retrieval.corpus.layout import Problem, card_path
from rollbook.retrieval.corpus.settings import Keys
from rollbook.retrieval.corpus.yaml_files import Document
from rollbook.schemas.errors import InputError, did_you_mean
from rollbook.schemas.sections.base import Count

TOKEN = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]*")
TOKEN_RULE = "letters, digits and ._- with a letter or digit first"
_TIMESTEP = TypeAdapter(Count)


class _CaseKeys(Keys):
    title: str | None = None
    notes: str | None = None
    timesteps: list[Count] | None = None
    sources: dict[Count, str] = {}  # noqa: RUF012  where each page came from
    dates: dict[Count, str] = {}  # noqa: RUF012  each page's, for rows that give a date. No hash covers them


@dataclass(frozen=True)
class CaseFile:
    timesteps: tuple[int, ...] | None  # in order; None if the key is absent
    problems: tuple[Problem, ...]
    dates: Mapping[int, str]  # by page; of use only if there are no problems


@lru_cache(maxsize=256)  # every snapshot of a case asks
def parse_case_file(text: str) -> CaseFile:
    """Raises FaultyFile, without a path, if it is not YAML."""
    document = Document(text, "")
    keys = document.parse(_CaseKeys, document.value)
    listed = document.value.get("timesteps") if isinstance(document.value, dict) else None
    counts = Counter(keys.timesteps if keys else ())
    for item in listed if keys is None and isinstance(listed, list) else ():
        with suppress(ValidationError):
            counts[_TIMESTEP.validate_python(item)] += 1
    for timestep in (timestep for timestep, count in counts.items() if count > 1):
        document.object_to(["timesteps"], f"timesteps: {timestep} is given twice")
    if dates := keys.dates if keys else {}:
        _check_dates(document, dates)
    return CaseFile(None if listed is None else tuple(sorted(counts)), tuple(document.problems), dates)


def _check_dates(document: Document, dates: Mapping[int, str]) -> None:
    from rollbook.retrieval.corpus.timeline import stored_date  # its patterns would slow every start

    for page, text in dates.items():
        try:
            stored_date(text)
        except InputError as error:
            document.object_to(["dates", str(page)], f"dates.{page}: {error}")


class Prompt(Keys):
    id: str
    source: Literal["skill", "free"]
    name: str | None = None
    text: str | None = None
    timesteps: list[Count] | None = None  # where pages are stored once; None asks it at all of them

    @model_validator(mode="after")
    def _keys_fit_the_source(self) -> Self:
        needed, unwanted = ("name", "text") if self.source == "skill" else ("text", "name")
        if not (getattr(self, needed) or "").strip():
            raise ValueError(f"{needed}: a {self.source} prompt needs one")
        if getattr(self, unwanted) is not None:
            raise ValueError(f"{unwanted}: a {self.source} prompt takes none")
        if self.source == "skill" and self.id != f"skill:{self.name}":
            raise ValueError(f"id: should be 'skill:{self.name}', not {self.id!r}")
        if self.source == "free" and not (self.id.startswith("free:") and TOKEN.fullmatch(self.id[5:])):
            raise ValueError(f"id: should be 'free:' and then {TOKEN_RULE}, not {self.id!r}")
        return self


class _PromptsKeys(Keys):
    prompts: list[Any] = []  # noqa: RUF012


def parse_prompts(
    text: str, skills: Collection[str], timesteps: Sequence[int] | None
) -> tuple[dict[int, dict[str, Prompt]], list[Problem]]:
    """Prompts by timestep and id. `timesteps` is None for the file of one timestep, whose prompts come under 0."""
    document = Document(text, "")
    document.parse(_PromptsKeys, document.value)
    entries = document.value.get("prompts") if isinstance(document.value, dict) else None
    asked: dict[int, dict[str, Prompt]] = {timestep: {} for timestep in ([0] if timesteps is None else timesteps)}
    for index, entry in enumerate(entries if isinstance(entries, list) else ()):
        location = ("prompts", index)
        if (prompt := document.parse(Prompt, entry, location)) is None:
            continue
        if prompt.name is not None and prompt.name not in skills:
            hint = did_you_mean(prompt.name, skills)
            document.object_to(location, f"unknown skill {prompt.name!r}: there is no {card_path(prompt.name)}{hint}")
        chosen = list(asked)
        if prompt.timesteps is not None and timesteps is None:
            document.object_to(location, "timesteps: has no place here; these prompts are for this folder's timestep")
        elif prompt.timesteps is not None:
            chosen = [timestep for timestep in dict.fromkeys(prompt.timesteps) if timestep in asked]
            if asked and (unknown := [timestep for timestep in prompt.timesteps if timestep not in asked]):
                document.object_to(location, f"timesteps: case.yaml does not list {', '.join(map(str, unknown))}")
        repeats = [timestep for timestep in chosen if asked[timestep].setdefault(prompt.id, prompt) is not prompt]
        if repeats:
            where = f" for timestep {repeats[0]}" if repeats[0] else ""
            document.object_to(location, f"duplicate id: {prompt.id!r} is given twice{where}")
    return asked, document.problems

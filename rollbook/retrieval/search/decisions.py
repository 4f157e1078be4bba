"""The reference collection: decisions that every episode may search, whatever its timestep."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict, StringConstraints, ValidationError

from rollbook.retrieval.search.dense import Embeddings
from rollbook.retrieval.search.ranking import Mode, Ranking
from rollbook.schemas.errors import InputError
from rollbook.schemas.files.text import explain, read_text


def _no_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError(f"should be a year, not {value}")
    return value


Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


class Decision(BaseModel):
    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True)

    decision_id: Name
    court: Name
    year: Annotated[int, BeforeValidator(_no_boolean)]
    text: str


def read_decisions(path: Path) -> list[Decision]:
    """From JSON lines or a JSON list. Other keys are ignored."""
    decisions, places = [], dict[str, str]()
    for place, record in _records(path):
        try:
            decision = Decision.model_validate(record)
        except ValidationError as error:
            causes = "; ".join(explain(problem, Decision.model_fields) for problem in error.errors())
            raise InputError(f"{path}, {place}: {causes}") from None
        if (first := places.setdefault(decision.decision_id, place)) != place:
            raise InputError(f"{path}, {place}: decision_id: {decision.decision_id!r} is also that of {first}")
        decisions.append(decision)
    return decisions


def _records(path: Path) -> Iterator[tuple[str, object]]:
    text = read_text(path)
    is_list = text.lstrip().startswith("[")
    for number, part in enumerate([text] if is_list else text.split("\n"), 1):
        if not part.strip():
            continue
        try:
            value = json.loads(part)
        except (ValueError, RecursionError) as error:
            line = number + getattr(error, "lineno", 1) - 1
            cause = getattr(error, "msg", "too large or too deeply nested")
            raise InputError(f"{path}, line {line}: not JSON lines or a JSON list: {cause}") from None
        if is_list:
            yield from ((f"item {position}", item) for position, item in enumerate(value, 1))
        else:
            yield f"line {number}", value


class Decisions:
    def __init__(self, decisions: Sequence[Decision], mode: Mode = "lexical", embeddings: Embeddings | None = None):
        # A tie goes to the later text, and so to the lower id.
        self._decisions = sorted(decisions, key=lambda decision: decision.decision_id, reverse=True)
        self._ranking = Ranking([decision.text for decision in self._decisions], mode, embeddings)

    def search(self, query: str, k: int) -> list[dict[str, object]]:
        return [
            {
                **self._decisions[found.position].model_dump(exclude={"text"}),
                "score": found.score,
                "text": found.passage,
            }
            for found in self._ranking.best(query, k)
        ]

    def stats(
        self, from_year: int | None = None, to_year: int | None = None, court: str | None = None
    ) -> dict[str, object]:
        chosen = [
            decision
            for decision in self._decisions
            if (from_year is None or decision.year >= from_year)
            and (to_year is None or decision.year <= to_year)
            and court in (None, decision.court)
        ]
        return {
            "total": len(chosen),
            "by_year": dict(Counter(map(str, sorted(decision.year for decision in chosen)))),
            "by_court": dict(Counter(sorted(decision.court for decision in chosen))),
        }

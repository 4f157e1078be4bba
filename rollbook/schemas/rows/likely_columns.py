"""Guesses from a column's name what it holds, as `Question Text` holds the prompt."""

import re
from collections.abc import Collection, Iterable

from rollbook.schemas.rows.shapes import BANK_COLUMNS

_PROMPT, _ANSWER = {"question", "prompt"}, {"answer"}
_ASIDE = {"#", "id", "no", "nr", "num", "number", "type", "category", "date", "source", "format", "system", "wrong"}
_MOST_WORDS = 4  # more are a title, or a row's own text


def likely_prompt(columns: Collection[str]) -> str | None:
    """None for a task bank, whose `prompt_text` only some rows fill."""
    return None if {*BANK_COLUMNS}.issubset(columns) else _only(columns, _PROMPT, _ASIDE | _ANSWER)


def likely_answer(columns: Iterable[str]) -> str | None:
    return _only(columns, _ANSWER, _ASIDE)


def _only(columns: Iterable[str], wanted: set[str], unwanted: set[str]) -> str | None:
    found = []
    for column in columns:
        words = re.findall(r"[^\W_]+|#", column[:200].lower())
        if (
            len(words) <= _MOST_WORDS
            and "?" not in column
            and wanted.intersection(words)
            and unwanted.isdisjoint(words)
        ):
            found.append(column)
    return found[0] if len(found) == 1 else None

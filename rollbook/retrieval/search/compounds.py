"""Compound words, found among an index's own terms and with no dictionary."""

import re
from bisect import bisect_left
from collections.abc import Collection, Iterator
from itertools import islice

from rollbook.retrieval.search.terms import as_ending

_SHORTEST_PART = 4
_SHORTEST_REST = 3  # or "port" would be found in "report"
_MOST_TRIED = 256


def may_be_compound(term: str) -> bool:
    """Or part of one."""
    return _SHORTEST_PART <= len(term) <= 64 and term.isalpha()


class Compounds:
    def __init__(self, vocabulary: Collection[str]) -> None:
        self._vocabulary = vocabulary
        self._words = sorted(filter(may_be_compound, vocabulary))
        self._lines = "\n".join(["", *self._words, ""])

    def relatives(self, term: str) -> list[str]:
        """Mietvertrag for Vertrag; and Vertrag for Mietvertrag, if that itself is unknown."""
        found = list(self._holding(term))
        if (ending := as_ending(term)) != term and may_be_compound(ending):
            found += self._holding(f"{ending}(?=\n)")
        if term not in self._vocabulary:
            found += self._parts(term)
        return found

    def _holding(self, pattern: str) -> Iterator[str]:
        for match in islice(re.finditer(pattern, self._lines), _MOST_TRIED):
            start, end = self._lines.rfind("\n", 0, match.start()) + 1, self._lines.find("\n", match.end())
            before, after = match.start() - start, end - match.end()
            if (before or after) >= _SHORTEST_REST:
                yield self._lines[start:end]

    def _parts(self, term: str) -> Iterator[str]:
        for cut in range(_SHORTEST_PART, len(term) - _SHORTEST_PART + 1):
            start, ending = term[:cut], term[cut:]
            if start in self._vocabulary:
                yield start
            first = bisect_left(self._words, ending)
            for word in self._words[first : first + _MOST_TRIED]:
                if not word.startswith(ending):
                    break
                if ending in (word, as_ending(word)):
                    yield word

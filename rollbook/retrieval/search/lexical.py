"""BM25 over a fixed list of passages, whose statistics come from those passages alone."""

import math
from collections.abc import Sequence
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from rollbook.retrieval.search.compounds import Compounds, may_be_compound
from rollbook.retrieval.search.terms import is_identifier, terms

Scores = NDArray[np.float32]

_K1 = 1.5
_COMPOUND_WEIGHT = 0.5
_MOST_TERMS_WITH_COMPOUNDS = 32
# In a case of few pages, statistics cannot tell that these say little. None is a noun in the other language.
_FUNCTION_WORD_WEIGHT = 0.1
_FUNCTION_WORDS = frozenset(
    terms(
        "a an and are as at be by did do does for from had has have how in is it of on or s that the their there this "
        "to was were what when where which who whom whose why with "
        "am auf aus das dem den der des die ein im ist mit oder sind und von wann welche wer wie wo wurde zu zum zur"
    )
)


class Lexical:
    def __init__(self, passages: Sequence[Sequence[str]]) -> None:
        """Each passage is given as its terms, of which it has at least one."""
        import bm25s  # it brings SciPy, which a process that searches nothing need not wait for

        self._size = len(passages)
        self._ids: dict[str, int] = {}
        numbered = [[self._ids.setdefault(term, len(self._ids)) for term in passage] for passage in passages]
        self._bm25 = bm25s.BM25(k1=_K1, backend="numpy")
        self._bm25.index((numbered, self._ids), create_empty_token=False, show_progress=False)
        self._counts = np.diff(self._bm25.scores["indptr"])
        self._compounds = Compounds(self._ids)

    def scores(self, query: Sequence[str]) -> tuple[Scores, float]:
        """Also what a passage of average length would get if it held the whole query."""
        telling = [term for term in query if term not in _FUNCTION_WORDS]
        scores = self._sum(telling)
        scores += _FUNCTION_WORD_WEIGHT * self._sum([term for term in query if term in _FUNCTION_WORDS])
        worth = {term: self._worth(self._count(term)) for term in telling if term in self._ids}
        for term in islice(filter(may_be_compound, dict.fromkeys(telling)), _MOST_TERMS_WITH_COMPOUNDS):
            if relatives := self._compounds.relatives(term):
                # They count as one term, or a rare compound would outscore the very word that was asked for.
                exact, related = self._sum([term]) > 0, self._sum(relatives) > 0
                weight = _COMPOUND_WEIGHT * self._worth(int(np.count_nonzero(exact | related)))
                scores[related & ~exact] += weight
                worth.setdefault(term, weight)
        # A word that no passage has is a sign of a paraphrase. In other scripts it says little: a pair of characters
        # may straddle two words, and no stemmer has matched the inflections.
        return scores, sum(worth.get(term, self._worth(1) if term.isascii() else 0) for term in telling)

    def rare_identifiers(self, query: Sequence[str]) -> Scores:
        """How many of the query's rare identifiers each passage holds."""
        counts = np.zeros(self._size, np.float32)
        for term in filter(is_identifier, dict.fromkeys(query)):
            if 0 < self._count(term) <= max(5, self._size // 20):
                counts += self._sum([term]) > 0
        return counts

    def _count(self, term: str) -> int:
        """Of the passages that hold it."""
        return int(self._counts[self._ids[term]]) if term in self._ids else 0

    def _sum(self, query: Sequence[str]) -> Scores:
        ids = [self._ids[term] for term in query if term in self._ids]
        return self._bm25.get_scores_from_ids(ids) if ids else np.zeros(self._size, np.float32)

    def _worth(self, count: int) -> float:
        """BM25 for one mention, in a passage of average length, of a term that `count` passages hold."""
        return math.log(1 + (self._size - count + 0.5) / (count + 0.5)) / (1 + _K1)

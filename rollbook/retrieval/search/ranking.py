"""Ranking a fixed list of texts. Work on one text may be cached; nothing that spans texts is."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

import numpy as np

from rollbook.retrieval.search.dense import Dense, Embeddings
from rollbook.retrieval.search.lexical import Lexical, Scores
from rollbook.retrieval.search.passages import passages
from rollbook.retrieval.search.terms import terms

Mode = Literal["hybrid", "lexical", "dense"]

QUERY_CHARACTERS = 4000
_NOT_TEXT = re.compile(r"[\0\ud800-\udfff]")


@dataclass(frozen=True)
class Match:
    position: int  # of the text
    score: float
    passage: str


@lru_cache(maxsize=10_000)
def _searchable_passages(text: str) -> tuple[tuple[str, tuple[str, ...]], ...]:
    """With their terms."""
    found = ((passage, tuple(terms(passage))) for passage in passages(_NOT_TEXT.sub(" ", text)))
    return tuple(entry for entry in found if entry[1])


class Ranking:
    def __init__(self, texts: Sequence[str], mode: Mode = "lexical", embeddings: Embeddings | None = None) -> None:
        read = {position: found for position, text in enumerate(texts) if (found := _searchable_passages(text))}
        self._positions = list(read)
        self._passages = [passage for found in read.values() for passage, _ in found]
        self._bounds = np.cumsum([0, *map(len, read.values())])
        self._lexical: Lexical | None = None
        self._dense: Dense | None = None
        if read and mode != "dense":
            self._lexical = Lexical([its_terms for found in read.values() for _, its_terms in found])
        if read and mode != "lexical":
            assert embeddings is not None
            self._dense = Dense([[passage for passage, _ in found] for found in read.values()], embeddings)

    def best(self, query: str, k: int) -> list[Match]:
        """The best passage of each of the best `k` texts. Between equal scores, the later comes first."""
        query = _NOT_TEXT.sub(" ", query.strip()[:QUERY_CHARACTERS])
        query_terms = terms(query)
        if k < 1 or not query_terms or not self._passages:
            return []
        scores = self._scores(query, query_terms)
        of_texts = np.maximum.reduceat(scores, self._bounds[:-1])
        found = np.flatnonzero(of_texts > 0)
        # Rounded first, so that scores which read the same are a tie.
        rounded = of_texts[found].astype(np.float64).round(4)
        if k < len(found):
            contending = rounded >= np.partition(rounded, -k)[-k]
            found, rounded = found[contending], rounded[contending]
        matches = []
        for place in np.argsort(rounded, kind="stable")[::-1][: min(k, len(found))]:
            start, end = self._bounds[found[place] : found[place] + 2]
            passage = self._passages[end - 1 - scores[start:end][::-1].argmax()]
            matches.append(Match(self._positions[found[place]], float(rounded[place]), passage))
        return matches

    def _scores(self, query: str, query_terms: Sequence[str]) -> Scores:
        if self._lexical is None:
            assert self._dense is not None
            return self._dense.scores(query)
        scores, whole_query = self._lexical.scores(query_terms)
        # Against the whole query, not the best match, so that the model decides when few of its words are found.
        ceiling = max(float(scores.max()), whole_query) or 1.0
        if self._dense is not None:
            scores = (scores / ceiling + self._dense.scores(query).clip(0, 1)) / 2
            ceiling = 1.0
        return scores + ceiling * self._lexical.rare_identifiers(query_terms)

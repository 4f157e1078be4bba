"""BM25 over one snapshot. Later pages are not filtered out of the index; they were never in it."""

import re
import textwrap
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass

import bm25s
import numpy as np

from rollbook.retrieval.snapshot import Snapshot

PASSAGE_CHARACTERS = 600


@dataclass(frozen=True)
class Hit:
    page: int
    file: str
    score: float
    text: str


def _terms(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", unicodedata.normalize("NFKC", text).casefold())


def _passages(text: str) -> Iterator[str]:
    """Whole paragraphs where they fit, so that a hit is short enough for a prompt and still reads well."""
    passage = ""
    for paragraph in re.split(r"\n\s*\n", text.strip()):
        fits = len(paragraph) <= PASSAGE_CHARACTERS
        for piece in [paragraph] if fits else textwrap.wrap(paragraph, PASSAGE_CHARACTERS, break_on_hyphens=False):
            if passage and len(passage) + 2 + len(piece) > PASSAGE_CHARACTERS:
                yield passage
                passage = ""
            passage = f"{passage}\n\n{piece}" if passage else piece
    yield passage


class SearchIndex:
    def __init__(self, snapshot: Snapshot) -> None:
        self._passages = [(page, text) for page in snapshot.pages for text in _passages(page.text) if _terms(text)]
        self._bm25 = bm25s.BM25(backend="numpy")
        if self._passages:
            self._bm25.index([_terms(text) for _, text in self._passages], show_progress=False)

    def search(self, query: str, k: int) -> list[Hit]:
        """The best passage of each of the best `k` pages. Between equal scores, the later page comes first."""
        terms = _terms(query)
        if not terms or not self._passages:
            return []
        scores = self._bm25.get_scores(terms)
        hits: dict[int, Hit] = {}
        for index in np.argsort(scores, kind="stable")[::-1]:
            if scores[index] <= 0 or len(hits) == k:
                break
            page, text = self._passages[index]
            hits.setdefault(page.number, Hit(page.number, page.file, round(float(scores[index]), 4), text))
        return list(hits.values())

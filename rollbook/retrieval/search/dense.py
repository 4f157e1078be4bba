"""Scoring passages by the cosine between a query and their closest sentence."""

import hashlib
import json
import logging
import random
import threading
import time
from collections.abc import Sequence
from itertools import chain

import numpy as np

from rollbook.retrieval.search.lexical import Scores
from rollbook.retrieval.search.model import EmbeddingModel, Vectors
from rollbook.retrieval.search.passages import sentences
from rollbook.retrieval.search.vector_store import PageVectors, VectorStore

logger = logging.getLogger(__name__)

_REPORT_SECONDS = 10


class Embeddings:
    """Each page's vectors, computed from that page alone and then kept."""

    def __init__(self, model: EmbeddingModel, store: VectorStore) -> None:
        self.model = model
        self._store = store
        self._embedding = threading.Lock()

    def of_pages(self, pages: Sequence[Sequence[str]]) -> list[PageVectors]:
        """A page is given as its passages."""
        found = {}
        report_at = time.monotonic() + _REPORT_SECONDS
        # In any order, so that processes which start on a case together share the work and do not repeat it.
        for position in random.Random().sample(range(len(pages)), len(pages)):
            found[position] = self._of_page(pages[position])
            if time.monotonic() > report_at:
                logger.info("Embedded %d of %d texts", len(found), len(pages))
                report_at = time.monotonic() + _REPORT_SECONDS
        return [found[position] for position in range(len(pages))]

    def close(self) -> None:
        self._store.close()

    def _of_page(self, passages: Sequence[str]) -> PageVectors:
        by_passage = [sentences(passage) for passage in passages]
        key = hashlib.sha256(json.dumps(by_passage).encode()).digest()
        if stored := self._store.get(key):
            return stored
        with self._embedding:
            if stored := self._store.get(key):  # another thread was at it
                return stored
            chunks = [[chunk for text in texts for chunk in self.model.fitting(text)] for texts in by_passage]
            counts = np.array([len(of_passage) for of_passage in chunks], np.int32)
            embedded = PageVectors(counts, self.model.documents(list(chain.from_iterable(chunks))))
            self._store.put(key, embedded)
            return embedded


class Dense:
    def __init__(self, pages: Sequence[Sequence[str]], embeddings: Embeddings) -> None:
        embedded = embeddings.of_pages(pages)
        counts = np.concatenate([page.counts for page in embedded])
        self._starts = np.cumsum(counts) - counts
        self._vectors: Vectors = np.concatenate([page.vectors for page in embedded])
        self._model = embeddings.model

    def scores(self, query: str) -> Scores:
        # Not `@`: how BLAS rounds a row depends on its place in the matrix and on the number of threads.
        cosines = np.einsum("ij,j->i", self._vectors, self._model.query(query))
        best: Scores = np.maximum.reduceat(cosines, self._starts)
        return best

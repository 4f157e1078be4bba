"""What tokens see when the service stands alone: a corpus, of which the latest few snapshots are kept."""

import asyncio
import logging
import threading
from functools import lru_cache

from rollbook.retrieval.mcp.tokens import Claims
from rollbook.retrieval.search.index import Hit, SearchIndex, case_status
from rollbook.retrieval.search.library import Library
from rollbook.retrieval.snapshot import Snapshot, SnapshotSource
from rollbook.schemas.errors import InputError

logger = logging.getLogger(__name__)


class _Case:
    """Indexed by its first search, so that connecting is quick."""

    def __init__(self, snapshot: Snapshot, library: Library) -> None:
        self._snapshot = snapshot
        self._library = library
        self._index: SearchIndex | None = None
        self._indexing = asyncio.Lock()

    async def search_case(self, query: str, k: int) -> list[Hit]:
        async with self._indexing:
            if self._index is None:
                self._index = await asyncio.to_thread(self._library.index, self._snapshot)
        return await asyncio.to_thread(self._index.search, query, k)

    def case_status(self) -> dict[str, object]:
        return case_status(self._snapshot)


class CorpusScope:
    def __init__(self, source: SnapshotSource, library: Library, kept: int = 64) -> None:
        self._case = lru_cache(kept)(lambda case_id, timestep: _Case(source.snapshot(case_id, timestep), library))
        self._reading = threading.Lock()  # or requests that arrive together would each get a case to index

    async def __call__(self, claims: Claims) -> _Case | None:
        try:
            return await asyncio.to_thread(self._open, claims)
        except InputError as error:
            logger.warning("A token was refused: %s", error)
            return None

    def _open(self, claims: Claims) -> _Case:
        with self._reading:
            return self._case(claims.case_id, claims.timestep)

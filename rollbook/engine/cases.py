"""The snapshots and search indexes that a worker has at hand. Each is loaded once, however many episodes ask."""

import asyncio
from collections import OrderedDict
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from typing import Generic, TypeVar

from rollbook.engine.scope import Case
from rollbook.infra.async_tools import mark_seen
from rollbook.retrieval.search.index import SearchIndex
from rollbook.retrieval.search.library import Library
from rollbook.retrieval.search.ranking import Mode
from rollbook.retrieval.snapshot import Snapshot, SnapshotSource
from rollbook.schemas.errors import RollbookError
from rollbook.schemas.events import Task

T = TypeVar("T")

_MOST_KEPT = 256
_MOST_PAGES_KEPT = 100_000
_LOADS_AT_ONCE = 4


class CaseChanged(RollbookError):
    """The pages that a task was submitted with are not the ones that are there now."""


class _Recent(Generic[T]):
    def __init__(self) -> None:
        self._kept: OrderedDict[Hashable, tuple[asyncio.Task[T], int]] = OrderedDict()
        self._threads = ThreadPoolExecutor(_LOADS_AT_ONCE)  # its own, so that running episodes never wait for one

    async def get(self, key: Hashable, pages: int, load: Callable[[], T]) -> T:
        if key not in self._kept:
            loading = asyncio.create_task(self._load(key, load))
            loading.add_done_callback(mark_seen)
            self._kept[key] = loading, pages
            while len(self._kept) > 1 and self._is_too_full():
                self._kept.popitem(last=False)
        self._kept.move_to_end(key)
        return await asyncio.shield(self._kept[key][0])

    def _is_too_full(self) -> bool:
        return len(self._kept) > _MOST_KEPT or sum(pages for _, pages in self._kept.values()) > _MOST_PAGES_KEPT

    async def _load(self, key: Hashable, load: Callable[[], T]) -> T:
        try:
            return await asyncio.wrap_future(self._threads.submit(load))
        except BaseException:
            self._kept.pop(key, None)
            raise


class Cases:
    def __init__(self, source: SnapshotSource, library: Library) -> None:
        self._source = source
        self._library = library
        self._snapshots = _Recent[Snapshot]()
        self._indexes = _Recent[SearchIndex]()

    async def snapshot(self, task: Task) -> Snapshot:
        """Raises CaseChanged, or what its source raises."""
        case_id, timestep = task.case_id, task.timestep
        assert case_id is not None and timestep is not None

        def load() -> Snapshot:
            snapshot = self._source.snapshot(case_id, timestep)
            if task.snapshot not in (None, snapshot.fingerprint):
                raise CaseChanged(f"it was given case {case_id!r} at timestep {timestep} with other files")
            return snapshot

        return await self._snapshots.get((case_id, timestep, task.snapshot), timestep, load)

    async def open(self, task: Task, search_mode: Mode | None) -> Case:
        """Without a `search_mode`, nothing is indexed."""
        snapshot = await self.snapshot(task)
        if search_mode is None:
            return Case(snapshot, None)
        key = snapshot.case_id, snapshot.fingerprint, search_mode
        index = await self._indexes.get(key, snapshot.timestep, lambda: self._library.index(snapshot, search_mode))
        return Case(snapshot, index)

"""The commits that a worker has at hand. Each is fetched and packed once, however many episodes ask."""

import asyncio
from collections import OrderedDict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from rollbook.infra.async_tools import mark_seen
from rollbook.retrieval.git.checkout import checkout, files_at
from rollbook.schemas.rows.workspace_files import File

MOST_BYTES_KEPT = 2**30

_BYTES_PER_FILE = 300  # what Python needs for its path and its entry
_LOADS_AT_ONCE = 4

_Key = tuple[str | Path, str, tuple[str, ...]]


class Commits:
    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self._loading: dict[_Key, asyncio.Task[dict[str, File]]] = {}
        self._kept: OrderedDict[_Key, tuple[dict[str, File], int]] = OrderedDict()
        self._bytes = 0
        self._threads = ThreadPoolExecutor(_LOADS_AT_ONCE)  # its own, so that running episodes never wait for one

    async def files(self, source: str | Path, commit: str, paths: tuple[str, ...] = ()) -> dict[str, File]:
        """Only those `paths`, or else a whole work tree. Episodes share the result, so none may change it."""
        if (key := (source, commit, paths)) in self._kept:
            self._kept.move_to_end(key)
            return self._kept[key][0]
        if key not in self._loading:
            self._loading[key] = asyncio.create_task(self._load(key))
            self._loading[key].add_done_callback(mark_seen)
        return await asyncio.shield(self._loading[key])

    async def _load(self, key: _Key) -> dict[str, File]:
        try:
            files = await asyncio.wrap_future(self._threads.submit(self._read, *key))
        finally:
            del self._loading[key]
        size = sum(len(file.content) + _BYTES_PER_FILE for file in files.values())
        while self._kept and self._bytes + size > MOST_BYTES_KEPT:
            self._bytes -= self._kept.popitem(last=False)[1][1]
        self._kept[key] = files, size
        self._bytes += size
        return files

    def _read(self, source: str | Path, commit: str, paths: tuple[str, ...]) -> dict[str, File]:
        return files_at(source, commit, paths, self._scratch) if paths else checkout(source, commit, self._scratch)

"""The log as one SQLite file that the processes of one machine share. It is no broker and has no replication."""

import asyncio
import logging
import sqlite3
import time
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any, Self, TypeVar

from rollbook.infra.log import file_members
from rollbook.infra.log.base import Entry, Log, Membership, Offsets, Progress, Reader, Record, Stretch, Writer
from rollbook.infra.log.sqlite_store import Claim, SqliteStore
from rollbook.schemas.errors import LogError
from rollbook.schemas.topics import Partition, Position

logger = logging.getLogger(__name__)

T = TypeVar("T")

_WATCH_SECONDS, _IDLE_WATCH_SECONDS = 0.04, 0.25
_RETRY_SECONDS = 0.5
_NO_ROOM = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_SHMSIZE)


class _DiskFull(LogError):
    pass


class EmbeddedLog(Log):
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._store = SqliteStore(folder / "log.sqlite")
        self._thread = ThreadPoolExecutor(1, "embedded-log")  # waiting for the file's lock must not stall the loop
        self._polled = SqliteStore(self._store.path)
        self._polling = ThreadPoolExecutor(1, "embedded-log-polls")  # so that no step waits for a reader's backlog
        self._readers: set[_Reader] = set()
        self._changed_at = time.monotonic()
        self._watcher: asyncio.Task[None] | None = None
        self._turn_to_write = asyncio.Lock()

    @classmethod
    async def open(cls, folder: Path, partitions: int) -> Self:
        log = cls(folder)
        try:
            log.identity, log.partition_counts = await log._call(log._store.open, partitions)
            await log._call(log._polled.connect, thread=log._polling)
        except BaseException:
            await log.close()
            raise
        return log

    async def _call(self, function: Callable[..., T], *arguments: Any, thread: ThreadPoolExecutor | None = None) -> T:
        try:
            return await asyncio.get_running_loop().run_in_executor(thread or self._thread, function, *arguments)
        except (sqlite3.Error, OSError) as error:
            if getattr(error, "sqlite_errorcode", None) in _NO_ROOM:
                raise _DiskFull(f"{self._store.path}: the disk is full") from None
            raise LogError(f"{self._store.path}: {error}") from None

    async def _once_there_is_room(self, function: Callable[..., T], *arguments: Any) -> T:
        """To fail instead would throw away model calls that are paid for, and a restart would meet the same disk."""
        async with self._turn_to_write:  # so that writes keep their order, and one warning speaks for all
            has_waited = False
            while True:
                try:
                    result = await self._call(function, *arguments)
                    break
                except _DiskFull as error:
                    if not has_waited:
                        logger.warning("%s. Nothing is lost, and writing goes on once there is room", error)
                    has_waited = True
                    await asyncio.sleep(_RETRY_SECONDS)
        if has_waited:
            logger.info("The log's disk has room again")
        return result

    async def _write(
        self, entries: Sequence[Entry], claim: Claim | None, progress: Mapping[Partition, Progress]
    ) -> list[Position]:
        positions = await self._once_there_is_room(self._store.write, entries, claim, progress)
        written, self._changed_at = {entry.partition for entry in entries}, time.monotonic()
        for reader in self._readers:
            if not written.isdisjoint(reader.offsets):
                reader.news.set()
        return positions

    async def _watch_other_processes(self) -> None:
        """SQLite cannot signal a change, so one cheap check serves all of this process's readers."""
        version = None
        while self._readers:
            with suppress(LogError):  # the readers meet the same error, and can report it
                before, version = version, await self._call(self._store.version)
                if version != before:
                    self._changed_at = time.monotonic()
                    for reader in self._readers:
                        reader.news.set()
            quiet_seconds = time.monotonic() - self._changed_at
            await asyncio.sleep(min(max(quiet_seconds / 50, _WATCH_SECONDS), _IDLE_WATCH_SECONDS))

    async def append(self, entries: Sequence[Entry]) -> list[Position]:
        return await self._write(entries, None, {})

    async def fetch(self, positions: Sequence[Position]) -> list[Record]:
        return await self._call(self._store.fetch, positions)

    async def ends(self, partitions: Iterable[Partition]) -> dict[Partition, int]:
        return await self._call(self._store.ends, list(partitions))

    @asynccontextmanager
    async def read(self, starts: Offsets) -> AsyncIterator[Reader]:
        reader = _Reader(self, dict(starts))
        self._readers.add(reader)
        if self._watcher is None or self._watcher.done():
            self._watcher = asyncio.create_task(self._watch_other_processes())
        try:
            yield reader
        finally:
            self._readers.remove(reader)

    @asynccontextmanager
    async def claim(self, group: str, place: int = 0) -> AsyncIterator[Writer]:
        yield _Writer(self, await self._once_there_is_room(self._store.claim, group, place))

    async def progress(self, group: str, partitions: Sequence[Partition]) -> dict[Partition, Progress]:
        committed = await self._call(self._store.progress, group)
        return {partition: committed[partition] for partition in partitions if partition in committed}

    @asynccontextmanager
    async def join(self, group: str, topic: str, name: str = "") -> AsyncIterator[Membership]:
        with file_members.joined(self._folder / "members" / group, self.partition_counts[topic], name) as membership:
            yield membership

    async def members(self, group: str) -> set[str]:
        return set(map(file_members.name_of, file_members.live_members(self._folder / "members" / group)))

    async def groups(self) -> list[str]:
        """Those that have committed any progress."""
        return await self._call(self._store.groups)

    async def place(self, records: Sequence[Record]) -> None:
        """Write copies of another log's records, each at its own position."""
        await self._call(self._store.place, records)

    async def extend_to(self, ends: Offsets) -> None:
        """No later record will lie before these."""
        await self._call(self._store.extend_to, ends)

    async def remove(self, positions: Sequence[Position]) -> None:
        """Their offsets are never used again."""
        await self._call(self._store.remove, positions)

    async def size(self) -> int:
        return await self._call(self._store.size)

    async def shrink(self, *, may_block: bool) -> bool:
        """Give back the room of removed records. False if that would block other writers for long, and may not."""
        if not await self._call(self._store.can_shrink):
            if not may_block:
                return False
            await self._call(self._store.rewrite)
        while True:
            began = time.monotonic()
            if not await self._call(self._store.shrink_a_little):
                return True
            await asyncio.sleep(time.monotonic() - began)  # SQLite's lock has no queue, so others need their turn

    async def close(self) -> None:
        if self._watcher is not None:
            self._watcher.cancel()
        await self._call(self._polled.close, thread=self._polling)
        await self._call(self._store.close)
        self._polling.shutdown()
        self._thread.shutdown()


class _Reader(Reader):
    offsets: dict[Partition, int]

    def __init__(self, log: EmbeddedLog, offsets: dict[Partition, int]) -> None:
        self._log = log
        self.offsets = offsets
        self.news = asyncio.Event()
        self.news.set()

    async def poll_stretches(self, timeout: float = 1.0) -> list[Stretch]:
        if not self.news.is_set():
            with suppress(TimeoutError):
                async with asyncio.timeout(timeout):
                    await self.news.wait()
        self.news.clear()
        stretches, offsets = await self._log._call(
            self._log._polled.read, dict(self.offsets), thread=self._log._polling
        )
        if offsets != self.offsets:
            self.offsets.update(offsets)
            self.news.set()  # there may be more than one poll holds
        return stretches


class _Writer:
    def __init__(self, log: EmbeddedLog, claim: Claim) -> None:
        self._log = log
        self._claim = claim

    async def commit(
        self, entries: Sequence[Entry], progress: Mapping[Partition, Progress] | None = None
    ) -> list[Position]:
        return await self._log._write(entries, self._claim, progress or {})

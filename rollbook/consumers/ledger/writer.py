"""The ledger consumer. Its offsets live with its rows, not in a group, so a deleted ledger rebuilds itself."""

import asyncio
import fcntl
import os
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import pyarrow as pa

from rollbook.consumers.ledger.manifest import Manifest
from rollbook.consumers.ledger.segments import Segments
from rollbook.consumers.ledger.tables import TABLES, Row, rows_of
from rollbook.infra.log.base import Log, Offsets, Record, reached
from rollbook.infra.log.events import dead_letter, dead_lettered, event_in
from rollbook.schemas.errors import LogError, UnreadableRecord
from rollbook.schemas.topics import Position, Topic

# Callbacks are left out: a verdict says all about one but its tokens.
TOPICS = tuple(topic for topic in Topic if topic != Topic.CALLBACKS)

STALL_SECONDS = 30.0  # longer than a killed writer's open transaction can hold it up
_FLUSH_SECONDS = 0.5
_FLUSH_BYTES = 32 * 2**20


async def keep_ledger(log: Log, folder: Path) -> None:
    """Follow the log for ever, or stand by while another process does."""
    while True:
        with _lock(folder) as held:
            if held():
                await _follow(log, folder, held, until=None)
        await asyncio.sleep(0.25)


async def catch_up(log: Log, folder: Path) -> None:
    """Return once the ledger has all that the log has now, whether a server writes it or this call must."""
    ends = await log.ends(log.partitions(*TOPICS))
    manifest, moved_at = Manifest(), time.monotonic()
    while True:
        with _lock(folder) as held:
            if held():
                await _follow(log, folder, held, until=ends)
        before, manifest = manifest, Manifest.read(folder)
        if manifest != before:
            moved_at = time.monotonic()
        elif time.monotonic() - moved_at > STALL_SECONDS:
            raise LogError(f"{folder}: the process that writes this ledger is not moving; is it suspended?")
        if manifest.log == log.identity and reached(dict.fromkeys(ends, 0) | manifest.offsets, ends):
            return
        await asyncio.sleep(0.05)


@contextmanager
def _lock(folder: Path) -> Iterator[Callable[[], bool]]:
    """Tells whether this process is the writer. Deleting the ledger ends the block, to be entered again."""
    path = folder / "writer.lock"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with path.open("w") as file, suppress(FileNotFoundError):
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                locked = True
            except BlockingIOError:
                locked = False
            yield lambda: locked and os.path.samestat(os.fstat(file.fileno()), path.stat())
    except OSError as error:
        raise LogError(f"{folder}: the ledger cannot be written: {error}") from None


async def _follow(log: Log, folder: Path, held: Callable[[], bool], until: Offsets | None) -> None:
    segments = Segments(folder, log.identity, await log.ends(log.partitions(*TOPICS)))
    written = log.beginning(*TOPICS) | dict(segments.offsets)
    if until is not None and reached(written, until):
        return
    pending, flush_at = _Pending(log), 0.0
    try:
        with ThreadPoolExecutor(1) as thread:  # leaving it waits for a flush, which must not outlive the lock
            async with log.read(written) as reader:
                while until is None or not reached(written, until):
                    for record in await reader.poll(0.1 if until or reader.offsets != written else 1.0):
                        await pending.add(record)
                    if not held():
                        return
                    due = time.monotonic() >= flush_at or (until is not None and reached(reader.offsets, until))
                    if reader.offsets != written and (due or pending.size > _FLUSH_BYTES):
                        written = dict(reader.offsets)
                        await asyncio.wrap_future(thread.submit(segments.add, pending.take(), written))
                        flush_at = time.monotonic() + _FLUSH_SECONDS
    finally:
        segments.sweep()


class _Pending:
    """Rows that are not yet written."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self._rows: dict[str, list[Row]] = defaultdict(list)
        self._dead_lettered: set[Position] | None = None
        self.size = 0

    async def add(self, record: Record) -> None:
        try:
            event = event_in(record)
        except UnreadableRecord as error:
            return await self._set_aside(record, error)
        _, partition, offset = record.position
        self.size += len(record.value)
        for table, row in rows_of(event):
            row.update(at=record.timestamp_ms, log_partition=partition, log_offset=offset)
            self._rows[table].append(row)

    async def _set_aside(self, record: Record, cause: UnreadableRecord) -> None:
        """The ledger decodes these topics whole, so it dead-letters for them. The scheduler does so for tasks."""
        if record.position.topic in (Topic.TASKS, Topic.DEAD_LETTERS):
            return
        if self._dead_lettered is None:
            self._dead_lettered = await dead_lettered(self._log)
        if record.position not in self._dead_lettered:
            await self._log.append([dead_letter(record, cause)])

    def take(self) -> dict[str, pa.Table]:
        rows, self._rows, self.size = self._rows, defaultdict(list), 0
        return {name: pa.Table.from_pylist(table_rows, TABLES[name]) for name, table_rows in rows.items()}

"""The ledger consumer. Its offsets live with its rows, not in a group, so a deleted ledger rebuilds itself."""

import asyncio
import errno
import fcntl
import logging
import os
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from rollbook.consumers.ledger.manifest import Manifest
from rollbook.consumers.ledger.mending import mend
from rollbook.consumers.ledger.segments import Segments
from rollbook.infra.log.base import Log, Offsets, Record, reached
from rollbook.infra.log.events import dead_letter, dead_lettered
from rollbook.schemas.errors import LogError, UnreadableRecord
from rollbook.schemas.topics import Position, Topic

logger = logging.getLogger(__name__)

# Callbacks are left out: a verdict says all about one but its tokens.
TOPICS = tuple(topic for topic in Topic if topic != Topic.CALLBACKS)

STALL_SECONDS = 30.0  # longer than a killed writer's open transaction can hold it up
_FLUSH_SECONDS = 0.5
_GATHER_SECONDS = 0.1
_BACKLOG_BYTES, _BACKLOG_RECORDS = 2**19, 1000  # a poll that has so many has probably left more
_CATCH_UP_FLUSH_SECONDS = 5.0  # only to show those who wait that it is moving
_INSPECT_SECONDS = 3.0
_FULL_DISK_SECONDS = 2.0


class _DiskFull(LogError):
    pass


async def keep_ledger(log: Log, folder: Path) -> None:
    """Follow the log for ever, or stand by while another process does."""
    stuck_at = None
    while True:
        try:
            with _lock(folder) as held:
                if held():
                    await _follow(log, folder, held, until=None)
        except _DiskFull as error:  # the other roles need no ledger, so they must not be stopped with it
            if stuck_at != (stuck_at := Manifest.read(folder).offsets):
                logger.warning("%s. Nothing is lost, and it catches up once there is room", error)
            await asyncio.sleep(_FULL_DISK_SECONDS)
        await asyncio.sleep(0.25)


async def catch_up(log: Log, folder: Path) -> Offsets:
    """Return the log's present ends once the ledger has them, whether a server writes it or this call must."""
    ends = await log.ends(log.partitions(*TOPICS))
    await _reach(log, folder, ends)
    letter_ends = await log.ends(log.partitions(Topic.DEAD_LETTERS))
    if not reached(ends, letter_ends):  # some of those records may have been unreadable
        await _reach(log, folder, ends | letter_ends)
    return ends


async def _reach(log: Log, folder: Path, ends: Offsets) -> None:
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
        if manifest.log == log.identity and manifest.reaches(ends):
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
        kind = _DiskFull if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG) else LogError
        raise kind(f"{folder}: the ledger cannot be written: {error}") from None


async def _follow(log: Log, folder: Path, held: Callable[[], bool], until: Offsets | None) -> None:
    segments = Segments(folder, log.identity, await log.ends(log.partitions(*TOPICS)))
    await mend(log, segments)
    taken = log.beginning(*TOPICS) | dict(segments.offsets)
    if until is not None and reached(taken, until):
        return
    from rollbook.consumers.ledger.pending import Pending  # a ledger that is up to date needs no Arrow

    pending, letters = Pending(), _DeadLetters(log)
    interval = _FLUSH_SECONDS if until is None else _CATCH_UP_FLUSH_SECONDS
    inspect_at = time.monotonic() + _INSPECT_SECONDS
    flush_at = 0.0 if until is None else time.monotonic() + interval
    try:
        with ThreadPoolExecutor(1) as thread:  # leaving it waits for a write, which must not outlive the lock
            writing = thread.submit(lambda: None)  # segments are written while the next records are read
            async with log.read(taken) as reader:
                while until is None or not reached(taken, until):
                    polled = await reader.poll_stretches(0.1 if until or reader.offsets != taken else 1.0)
                    size, count = pending.add(polled), sum(len(stretch.offsets) for stretch in polled)
                    del polled
                    if not held():
                        return
                    if writing.done():
                        writing.result()
                        if time.monotonic() >= inspect_at:
                            if not segments.are_intact():
                                return  # the next start rebuilds them
                            inspect_at = time.monotonic() + _INSPECT_SECONDS
                    due = time.monotonic() >= flush_at or (until is not None and reached(reader.offsets, until))
                    if reader.offsets != taken and (due or pending.is_full):
                        await asyncio.wrap_future(writing)  # if it failed, no later offsets may be published
                        taken = dict(reader.offsets)
                        tables, unreadable = await asyncio.wrap_future(thread.submit(pending.take))
                        await letters.add(unreadable)
                        if not held():
                            return
                        writing = thread.submit(segments.add, tables, taken)
                        flush_at = time.monotonic() + interval
                        del tables, unreadable
                    if until is None and 0 < count < _BACKLOG_RECORDS and size < _BACKLOG_BYTES:
                        await asyncio.sleep(_GATHER_SECONDS)  # or it would be woken for every step
                await asyncio.wrap_future(writing)
    finally:
        segments.sweep()


class _DeadLetters:
    """The ledger decodes its topics whole, so it dead-letters for them. The scheduler does so for tasks."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self._earlier: set[Position] | None = None

    async def add(self, unreadable: list[tuple[Record, UnreadableRecord]]) -> None:
        for record, cause in unreadable:
            if record.position.topic in (Topic.TASKS, Topic.DEAD_LETTERS):
                continue
            if self._earlier is None:
                self._earlier = await dead_lettered(self._log)
            if record.position not in self._earlier:
                await self._log.append([dead_letter(record, cause)])

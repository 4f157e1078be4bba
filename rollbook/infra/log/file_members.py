"""Group membership for the embedded log: one locked file a member, touched as its heartbeat.

The kernel drops a dead process's lock, so a kill is seen at once. A frozen process is seen by its stale heartbeat.
"""

import asyncio
import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_BEAT_SECONDS = 0.25
_SILENCE_SECONDS = 8.0


def live_members(folder: Path) -> list[str]:
    """Oldest first, so that a newcomer does not unseat the holder of a single partition."""
    return sorted(path.name for path in folder.glob("*.member") if _is_live(path))


def name_of(member: str) -> str:
    return member.removesuffix(".member").rpartition("-")[2]


def _is_live(path: Path) -> bool:
    with suppress(FileNotFoundError), path.open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return time.time() - path.stat().st_mtime < _SILENCE_SECONDS
        path.unlink()
    return False


class FileMembership:
    def __init__(self, path: Path, partitions: int) -> None:
        self._path = path
        self._partitions = partitions
        self._share: frozenset[int] = frozenset()

    async def changed(self) -> frozenset[int]:
        while True:
            members = sorted({*live_members(self._path.parent), self._path.name})
            share = frozenset(range(members.index(self._path.name), self._partitions, len(members)))
            if share != self._share:
                self._share = share
                return share
            await asyncio.sleep(_BEAT_SECONDS)


@contextmanager
def joined(folder: Path, partitions: int, name: str) -> Iterator[FileMembership]:
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{time.time_ns():020}-{os.getpid()}-{name}.member"

    async def beat() -> None:
        while True:
            os.utime(file.fileno())
            await asyncio.sleep(_SILENCE_SECONDS / 8)

    with path.with_suffix(".joining").open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        Path(file.name).rename(path)  # only once locked, or another member would take it for dead
        heart = asyncio.create_task(beat())
        try:
            yield FileMembership(path, partitions)
        finally:
            heart.cancel()
            path.unlink(missing_ok=True)

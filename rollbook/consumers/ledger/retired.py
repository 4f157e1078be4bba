"""When a file that was merged away may be deleted: after a grace period, and only while no `Ledger` is reading.

The grace is for readers that cannot take a lock, such as a user's own DuckDB between reading the script and running it.
"""

import fcntl
import os
import shutil
import time
import weakref
from collections.abc import Set
from contextlib import suppress
from pathlib import Path

GRACE_SECONDS = 120.0
SPILL_PREFIX = "spill-"


class Reading:
    """Keeps the files of every manifest that is read from now on, until it is ended or dropped."""

    def __init__(self, folder: Path) -> None:
        self._end = None
        with suppress(OSError):  # then the grace period alone keeps them
            descriptor = os.open(folder, os.O_RDONLY)
            self._end = weakref.finalize(self, _unlock, descriptor, os.getpid())
            fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)

    def end(self) -> None:
        if self._end is not None:
            self._end()


def _unlock(descriptor: int, owner: int) -> None:
    if os.getpid() == owner:  # a forked child shares the lock, so closing is not enough
        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_UN)
    os.close(descriptor)


def _is_being_read(folder: Path) -> bool:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    finally:
        _unlock(descriptor, os.getpid())
    return False


class RetiredFiles:
    """A file's time of modification says when it was retired, so the grace outlasts the writer."""

    def __init__(self, folder: Path, listed: Set[str]) -> None:
        self._folder = folder
        self._since = {path: path.stat().st_mtime for path in folder.glob("*.parquet") if path.name not in listed}
        self._spills = list(folder.glob(f"{SPILL_PREFIX}*"))  # a reader that was killed leaves its own

    def add(self, file: str) -> None:
        with suppress(PermissionError):  # another user wrote it
            os.utime(self._folder / file)
        self._since[self._folder / file] = time.time()

    def sweep(self) -> None:
        latest = time.time() - GRACE_SECONDS
        due = [path for path, since in self._since.items() if since <= latest]
        if not (due or self._spills) or _is_being_read(self._folder):
            return
        for path in due:
            path.unlink(missing_ok=True)
            del self._since[path]
        while self._spills:
            shutil.rmtree(self._spills.pop(), ignore_errors=True)

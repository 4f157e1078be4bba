"""One model's page vectors, in a SQLite file that processes share. It is a cache: losing it costs only time."""

import logging
import sqlite3
import threading
import zlib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from rollbook.schemas.errors import ConfigurationError

logger = logging.getLogger(__name__)

FORMAT = 1
_TABLE = "CREATE TABLE IF NOT EXISTS pages (key BLOB PRIMARY KEY, counts BLOB, vectors BLOB, checksum INTEGER)"
_LOCK_SECONDS = 10
_DAMAGED = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


@dataclass(frozen=True)
class PageVectors:
    counts: NDArray[np.int32]  # how many of the vectors belong to each passage
    vectors: NDArray[np.float32]


class VectorStore:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock = threading.Lock()
        self._was_replaced = False
        self._shared: sqlite3.Connection | None = None
        self._private: sqlite3.Connection | None = None  # takes the writes once the shared file has failed
        try:
            self._open()
        except (sqlite3.Error, OSError) as error:
            self._recover(error)

    def get(self, key: bytes) -> PageVectors | None:
        with self._lock:
            for database in filter(None, (self._private, self._shared)):
                try:
                    row = database.execute(
                        "SELECT counts, vectors, checksum FROM pages WHERE key = ?", [key]
                    ).fetchone()
                except sqlite3.Error as error:
                    self._recover(error)
                    if self._private is not None and database is self._shared:
                        database.close()  # or a process frozen with the lock would hold up every page
                        self._shared = None
                    return None
                match row:
                    case (bytes(counts), bytes(vectors), checksum) if checksum == zlib.crc32(key + counts + vectors):
                        sizes = np.frombuffer(counts, "<i4")
                        return PageVectors(sizes, np.frombuffer(vectors, "<f4").reshape(sizes.sum(), -1))
        return None

    def put(self, key: bytes, page: PageVectors) -> None:
        counts, vectors = page.counts.astype("<i4").tobytes(), page.vectors.astype("<f4").tobytes()
        row = (key, counts, vectors, zlib.crc32(key + counts + vectors))
        with self._lock:
            for _ in range(2):
                try:
                    if database := self._private or self._shared:
                        database.execute("INSERT OR REPLACE INTO pages VALUES (?, ?, ?, ?)", row)
                    return
                except sqlite3.Error as error:
                    self._recover(error)

    def close(self) -> None:
        with self._lock:
            for database in filter(None, (self._private, self._shared)):
                database.close()
            self._private = self._shared = None

    def _open(self) -> None:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self._shared = database = _connect(self._path)
        if (found := database.execute("PRAGMA user_version").fetchone()[0]) > FORMAT:
            database.close()
            raise ConfigurationError(f"{self._path} has format {found}, and this Rollbook reads {FORMAT}; upgrade it")
        database.execute("PRAGMA synchronous = OFF")  # each row has a checksum
        if found != FORMAT:
            database.executescript(f"BEGIN IMMEDIATE; {_TABLE}; PRAGMA user_version = {FORMAT}; COMMIT")

    def _recover(self, error: Exception) -> None:
        """A damaged file is replaced, once. After any other fault it is no longer written."""
        if getattr(error, "sqlite_errorcode", 0) & 0xFF in _DAMAGED and not self._was_replaced:
            logger.warning("%s is damaged; its pages will be embedded again", self._path)
            self._was_replaced = True
            with suppress(sqlite3.Error, OSError):
                if self._shared is not None:
                    self._shared.close()
                self._shared = None
                self._path.unlink(missing_ok=True)
                self._open()
                return
        if self._private is None:
            logger.warning("%s cannot be used (%s); new vectors last only as long as this process", self._path, error)
            self._private = _connect("")  # a temporary file
            self._private.execute(_TABLE)


def _connect(path: Path | str) -> sqlite3.Connection:
    # Not in WAL mode, which can neither be read from a read-only folder nor shared over a network file system.
    return sqlite3.connect(path, timeout=_LOCK_SECONDS, isolation_level=None, check_same_thread=False)

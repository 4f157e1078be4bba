"""The embedded log's file format. Every method blocks, and all must be called from one thread."""

import fcntl
import sqlite3
import time
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import cramjam

from rollbook.infra.log.base import FORMAT_VERSION, Entry, Offsets, Progress, Record, Stretch
from rollbook.schemas.errors import Fenced, NewerFormat, NoSuchRecord
from rollbook.schemas.topics import EPISODE_TOPICS, Partition, Position, Topic

_TABLES = (
    "CREATE TABLE log (identity TEXT NOT NULL, partitions INTEGER NOT NULL)",
    """CREATE TABLE records (topic TEXT, partition INTEGER, offset INTEGER, timestamp_ms INTEGER NOT NULL,
        key BLOB, zstd INTEGER NOT NULL, value BLOB NOT NULL, PRIMARY KEY (topic, partition, offset))""",
    "CREATE TABLE claims (grp TEXT, place INTEGER, epoch INTEGER NOT NULL, PRIMARY KEY (grp, place))",
    """CREATE TABLE progress (grp TEXT, topic TEXT, partition INTEGER, offset INTEGER NOT NULL, note TEXT NOT NULL,
        PRIMARY KEY (grp, topic, partition))""",
)
_SELECT = "SELECT offset, timestamp_ms, key, zstd, value FROM records WHERE topic = ? AND partition = ? AND offset"
_COMPRESS_FROM_BYTES = 1024
_GAP = 2  # for `zstd`: no record. It stands at a partition's end, so that removed records' offsets are not reused
_INCREMENTAL = 2  # SQLite's `auto_vacuum`
_PAGE_BYTES = 1024  # steps are one to three times that. They would leave a fifth of each larger page empty
_MOST_PAGES = 2**32 - 2  # four times SQLite's default, so 4 TiB
_SHRINK_BYTES, _CHECKPOINT_BYTES = 16 * 2**20, 4 * 2**20
_POLL_RECORDS = 1000
_POLL_BYTES = 2**20
_SMALL_FRAME = b"\x28\xb5\x2f\xfd\x60"  # begins a zstd frame whose next two bytes are its size unpacked, less 256


class Claim(NamedTuple):
    group: str
    place: int
    epoch: int


class SqliteStore:
    _db: sqlite3.Connection

    def __init__(self, path: Path) -> None:
        self.path = path

    def connect(self) -> None:
        """Enough for reading a file that another store has opened."""
        self._db = sqlite3.connect(self.path, timeout=60, isolation_level=None)

    def open(self, partitions: int) -> tuple[str, dict[str, int]]:
        """The log's identity and its topics' partition counts. `partitions` matters only to a new file."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        # SQLite does not wait for its lock when it switches to WAL, so processes that start together take turns here.
        with self.path.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            self.connect()
            if self._checked_format() == 0:
                self._db.execute(f"PRAGMA page_size = {_PAGE_BYTES}")  # only an empty file takes these
                self._db.execute(f"PRAGMA auto_vacuum = {_INCREMENTAL}")
            self._db.execute("PRAGMA journal_mode = WAL")
            self._db.execute("PRAGMA synchronous = NORMAL")  # survives a killed process, though not a power cut
            self._db.execute(f"PRAGMA wal_autocheckpoint = {self._pages_in(_CHECKPOINT_BYTES)}")
            self._db.execute(f"PRAGMA max_page_count = {_MOST_PAGES}")
            if self._checked_format() == 0:
                with self._transaction():
                    for table in _TABLES:
                        self._db.execute(table)
                    self._db.execute("INSERT INTO log VALUES (?, ?)", (uuid.uuid4().hex, partitions))
                    self._db.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
        identity, partitions = self._db.execute("SELECT identity, partitions FROM log").fetchone()
        counts: dict[str, int] = {topic: partitions if topic in EPISODE_TOPICS else 1 for topic in Topic}
        # An archive from Kafka has as many partitions of tasks as were in use there.
        query = "SELECT coalesce(max(partition), 0) + 1 FROM records WHERE topic = ?"
        counts[Topic.TASKS] = self._db.execute(query, (Topic.TASKS,)).fetchone()[0]
        return identity, counts

    def _checked_format(self) -> int:
        """A later release raises the number before it writes records that this one would take for garbage."""
        version = int(self._db.execute("PRAGMA user_version").fetchone()[0])
        if version > FORMAT_VERSION:
            raise NewerFormat(f"{self.path}: has format {version}, from a newer Rollbook. Upgrade to open it")
        return version

    def close(self) -> None:
        if hasattr(self, "_db"):
            self._db.close()

    @contextmanager
    def _transaction(self, kind: str = "IMMEDIATE") -> Iterator[None]:
        with self._db:
            self._db.execute(f"BEGIN {kind}")
            yield

    def version(self) -> int:
        """A number that changes when another connection commits."""
        return int(self._db.execute("PRAGMA data_version").fetchone()[0])

    def claim(self, group: str, place: int) -> Claim:
        with self._transaction():
            self._db.execute(
                "INSERT INTO claims VALUES (?, ?, 1) ON CONFLICT (grp, place) DO UPDATE SET epoch = epoch + 1",
                (group, place),
            )
            return Claim(group, place, self._epoch(group, place))

    def _epoch(self, group: str, place: int) -> int:
        return int(self._db.execute("SELECT epoch FROM claims WHERE grp=? AND place=?", (group, place)).fetchone()[0])

    def write(
        self, entries: Sequence[Entry], claim: Claim | None, progress: Mapping[Partition, Progress]
    ) -> list[Position]:
        values = [_pack(entry.value) for entry in entries]
        with self._transaction():
            if entries and self._checked_format() < FORMAT_VERSION:  # not on opening, which may be only to read
                self._db.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
            if claim is not None:
                if self._epoch(claim.group, claim.place) != claim.epoch:
                    raise Fenced(f"another process now writes for {claim.group}")
                self._db.executemany(
                    "INSERT OR REPLACE INTO progress VALUES (?, ?, ?, ?, ?)",
                    [(claim.group, *partition, *place) for partition, place in progress.items()],
                )
            ends = self.ends(list({entry.partition for entry in entries}))
            positions = []
            for entry in entries:
                positions.append(Position(*entry.partition, ends[entry.partition]))
                ends[entry.partition] += 1
            now = time.time_ns() // 10**6
            self._db.executemany(
                "INSERT INTO records VALUES (?, ?, ?, ?, ?, ?, ?)",
                [
                    (*at, entry.timestamp_ms or now, entry.key, *value)
                    for at, entry, value in zip(positions, entries, values, strict=True)
                ],
            )
        return positions

    def place(self, records: Sequence[Record]) -> None:
        """Each at the position that it has."""
        rows = [(*each.position, each.timestamp_ms, each.key, *_pack(each.value)) for each in records]
        with self._transaction():
            self._db.executemany("INSERT INTO records VALUES (?, ?, ?, ?, ?, ?, ?)", rows)

    def remove(self, positions: Sequence[Position]) -> None:
        with self._transaction():
            ends = self.ends(list({Partition(topic, number) for topic, number, _ in positions}))
            self._db.executemany("DELETE FROM records WHERE topic = ? AND partition = ? AND offset = ?", positions)
            self.extend_to(ends)

    def extend_to(self, ends: Offsets) -> None:
        self._db.executemany(
            f"INSERT INTO records VALUES (?, ?, ?, 0, NULL, {_GAP}, x'')",
            [(*at, ends[at] - 1) for at, end in self.ends(list(ends)).items() if end < ends[at]],
        )

    def can_shrink(self) -> bool:
        """A file from an earlier release cannot, until it has been rewritten."""
        return bool(self._db.execute("PRAGMA auto_vacuum").fetchone()[0] == _INCREMENTAL)

    def rewrite(self) -> None:
        """It holds the lock throughout, and needs room for two more copies of what is left."""
        self._db.executescript(f"PRAGMA auto_vacuum = {_INCREMENTAL}; VACUUM")

    def _pages_in(self, size: int) -> int:
        return size // int(self._db.execute("PRAGMA page_size").fetchone()[0])

    def shrink_a_little(self) -> bool:
        """Whether there is more to give back."""
        self._db.executescript(f"PRAGMA incremental_vacuum({self._pages_in(_SHRINK_BYTES)})")
        if self._db.execute("PRAGMA freelist_count").fetchone()[0]:
            return True
        self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
        return False

    def size(self) -> int:
        """As it is once the write-ahead log has been taken in."""
        return int(
            self._db.execute("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size").fetchone()[0]
        )

    def groups(self) -> list[str]:
        return [group for (group,) in self._db.execute("SELECT DISTINCT grp FROM progress")]

    def ends(self, partitions: Sequence[Partition]) -> dict[Partition, int]:
        query = "SELECT coalesce(max(offset) + 1, 0) FROM records WHERE topic = ? AND partition = ?"
        return {partition: self._db.execute(query, partition).fetchone()[0] for partition in partitions}

    def progress(self, group: str) -> dict[Partition, Progress]:
        rows = self._db.execute("SELECT topic, partition, offset, note FROM progress WHERE grp = ?", (group,))
        return {Partition(topic, number): Progress(offset, note) for topic, number, offset, note in rows}

    def read(self, starts: Offsets) -> tuple[list[Stretch], dict[Partition, int]]:
        """With where the next read goes on."""
        stretches, offsets = [], {}
        for partition, start in starts.items():
            query = f"{_SELECT} >= ? ORDER BY offset LIMIT {_POLL_RECORDS}"
            with closing(self._db.execute(query, (*partition, start))) as rows:
                stretch, offsets[partition] = _stretch(partition, start, rows)
            if stretch.offsets:
                stretches.append(stretch)
        if stretches:
            self._checked_format()
        return stretches, offsets

    def fetch(self, positions: Sequence[Position]) -> list[Record]:
        records = []
        with self._transaction("DEFERRED"):  # otherwise each query would take and release the file's lock
            for position in positions:
                row = self._db.execute(f"{_SELECT} = ? AND zstd <> {_GAP}", position).fetchone()
                if row is None:
                    raise NoSuchRecord(f"{self.path}: there is no record at {position}")
                records.append(_record(position.topic, position.partition, row))
        return records


def _pack(value: bytes) -> tuple[bool, bytes]:
    if len(value) < _COMPRESS_FROM_BYTES:
        return False, value
    return True, bytes(cramjam.zstd.compress(value, level=1))


def _unpack(frames: bytes) -> bytes:
    return bytes(cramjam.zstd.decompress(frames))


def _record(topic: str, partition: int, row: tuple[Any, ...]) -> Record:
    offset, timestamp_ms, key, zstd, value = row
    return Record(Position(topic, partition, offset), key, _unpack(value) if zstd else value, timestamp_ms)


def _stretch(partition: Partition, start: int, rows: Iterable[tuple[Any, ...]]) -> tuple[Stretch, int]:
    """A poll's worth. Setting up zstd costs as much as unpacking a small frame, so those are unpacked together."""
    offsets, timestamps_ms, keys = [], [], []
    values: list[bytes] = []
    small_frames, total, offset = {}, 0, start - 1
    for offset, timestamp_ms, key, zstd, value in rows:
        if not zstd:
            total += len(value)
        elif value.startswith(_SMALL_FRAME):
            small_frames[len(values)] = size = 256 + value[5] + 256 * value[6]
            total += size
        elif zstd == _GAP:
            continue
        else:
            total += len(value := _unpack(value))
        offsets.append(offset)
        timestamps_ms.append(timestamp_ms)
        keys.append(key)
        values.append(value)
        if total > _POLL_BYTES:
            break
    if small_frames:
        unpacked, start = _unpack(b"".join([values[index] for index in small_frames])), 0
        for index, size in small_frames.items():
            values[index] = unpacked[start : start + size]
            start += size
    return Stretch(partition, offsets, keys, values, timestamps_ms), offset + 1

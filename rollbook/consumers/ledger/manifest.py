"""The ledger's list of segments, and how far into the log they reach. It is replaced whole, by a rename."""

import os
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Self

from pydantic import BaseModel, ValidationError

from rollbook.schemas.config import Config
from rollbook.schemas.errors import ConfigurationError
from rollbook.schemas.topics import Partition

FORMAT_VERSION = 1
FINAL_FROM_BYTES = 2 * 2**20  # never raise it: scripts that users have run refer to such segments by path
_FILE = "manifest.json"


def ledger_folder(config: Config) -> Path:
    """One for each log, so that a project can move between the embedded log and Kafka."""
    home = os.fsencode(config.home.absolute())
    if (shown := home.decode(errors="replace")).encode() != home:
        raise ConfigurationError(f"{shown}: DuckDB reads only paths that are UTF-8. Set `home` to another folder")
    return config.home / "ledger" / (f"kafka-{config.kafka.prefix}" if config.kafka else "embedded")


def synced(path: Path) -> Path:
    """Once this returns, a power cut leaves the file's bytes, or the folder's names, as they are."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
    return path


def checksum(path: Path) -> int:
    crc = 0
    with path.open("rb") as file:
        while block := file.read(2**20):
            crc = zlib.crc32(block, crc)
    return crc


class Segment(BaseModel):
    table: str
    file: str
    size: int
    merges: int = 0
    crc32: int | None = None  # earlier releases kept none
    changed_ns: int | None = None  # the file's ctime when it was last known to match

    @property
    def is_final(self) -> bool:
        """Whether it is too large ever to be merged away. Users' own DuckDBs rely on that."""
        return self.size >= FINAL_FROM_BYTES

    def is_intact(self, folder: Path, thorough: bool = False) -> bool:
        """Unless `thorough`, a file that nothing has written to is not read."""
        try:
            status = (folder / self.file).stat()
            trusted = self.crc32 is None or (status.st_ctime_ns == self.changed_ns and not thorough)
            return status.st_size == self.size and (trusted or checksum(folder / self.file) == self.crc32)
        except FileNotFoundError:
            return False


class _Versioned(BaseModel):
    format: int = FORMAT_VERSION


class Manifest(_Versioned):
    log: str = ""
    read_up_to: list[tuple[str, int, int]] = []
    segments: list[Segment] = []
    has_subscriptions: bool = False  # earlier releases read past those records and kept no row
    pruned: dict[str, int] = {}  # by run: the offset from which its dead letters count again

    @property
    def offsets(self) -> dict[Partition, int]:
        return {Partition(topic, number): offset for topic, number, offset in self.read_up_to}

    def reaches(self, ends: Mapping[Partition, int]) -> bool:
        offsets = self.offsets
        return all(offsets.get(partition, 0) >= end for partition, end in ends.items())

    @classmethod
    def read(cls, folder: Path) -> Self:
        """An empty one if it is missing or damaged, which has the writer start again from the log."""
        try:
            content = (folder / _FILE).read_bytes()
            if (version := _Versioned.model_validate_json(content).format) > FORMAT_VERSION:
                raise ConfigurationError(
                    f"{folder}: has format {version}, from a newer Rollbook. Upgrade, or delete it"
                )
            return cls.model_validate_json(content)
        except (FileNotFoundError, ValidationError):
            return cls()

    def write(self, folder: Path) -> None:
        draft = folder / f"{_FILE}.draft"
        draft.write_text(self.model_dump_json())
        synced(draft).replace(folder / _FILE)

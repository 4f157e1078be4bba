"""The ledger's list of segments, and how far into the log they reach. It is replaced whole, by a rename."""

from pathlib import Path
from typing import Self

from pydantic import BaseModel, ValidationError

from rollbook.schemas.config import Config
from rollbook.schemas.errors import ConfigurationError
from rollbook.schemas.topics import Partition

FORMAT_VERSION = 1
_FILE = "manifest.json"


def ledger_folder(config: Config) -> Path:
    """One for each log, so that a project can move between the embedded log and Kafka."""
    return config.home / "ledger" / (f"kafka-{config.kafka.prefix}" if config.kafka else "embedded")


class Segment(BaseModel):
    table: str
    file: str
    size: int
    merges: int = 0


class _Versioned(BaseModel):
    format: int = FORMAT_VERSION


class Manifest(_Versioned):
    log: str = ""
    read_up_to: list[tuple[str, int, int]] = []
    segments: list[Segment] = []

    @property
    def offsets(self) -> dict[Partition, int]:
        return {Partition(topic, number): offset for topic, number, offset in self.read_up_to}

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
        draft.replace(folder / _FILE)

"""What is kept of a finished episode, and stand-ins for what is not."""

import hashlib
import json
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, NoReturn, Self

from rollbook.infra.blobs import BlobStore
from rollbook.schemas.config import Config
from rollbook.schemas.errors import GraderError
from rollbook.schemas.events import Artifact, Callback, Outcome, Release, Step


@dataclass(frozen=True)
class StoredEpisode:
    release: Release
    callback: Callback  # the one that counts
    first: Outcome  # as its worker wrote it
    steps: list[Step]
    texts: dict[str, str]  # its system prompts and tools, by their hashes


@lru_cache(128)
def recorded_agent(config_json: str, agent: str) -> Mapping[str, Any]:
    """Empty if the run was opened with a file that leaves its agents to the workers."""
    return dict(json.loads(config_json).get("agents", {}).get(agent, {}))


def with_recorded_template(config: Config, config_json: str) -> Config:
    """A turn is read under the settings that it was sampled under, which say whether it began in thought."""
    recorded = json.loads(config_json).get("model", {})
    then = {key: recorded[key] for key in ("thinking", "template_options") if key in recorded}
    return config.model_copy(update={"model": config.model.model_copy(update=then)}) if config.model else config


@dataclass
class Gaps:
    """What a reward has asked for in vain. One that catches the error must not pass it off as a zero."""

    causes: list[str] = field(default_factory=list)

    def met(self, cause: str) -> NoReturn:
        self.causes.append(cause)
        raise GraderError(cause)

    def refuse_if_met(self) -> None:
        if self.causes:
            raise GraderError(f"the reward reads {self.causes[0]}")


class UnknownMessages(Sequence[dict[str, Any]]):
    def __init__(self, gaps: Gaps, cause: str) -> None:
        self._gaps = gaps
        self._cause = cause

    def __getitem__(self, _: object) -> NoReturn:
        self._gaps.met(self._cause)

    def __len__(self) -> NoReturn:
        self._gaps.met(self._cause)

    def __deepcopy__(self, _: object) -> Self:
        return self


class StoredArtifacts(Mapping[str, bytes]):
    """Each is read when it is asked for, and held to its hash."""

    def __init__(self, store: BlobStore, records: list[Artifact], gaps: Gaps) -> None:
        self._store = store
        self._files = {record.path: (record.file, record.sha256) for record in records if record.file}
        self._gaps = gaps

    def __getitem__(self, path: str) -> bytes:
        file, digest = self._files[path]
        try:
            content = self._read(file)
        except OSError as error:
            self._gaps.met(f"the artifact {path!r}, which cannot be read: {error.strerror or error}")
        if hashlib.sha256(content).hexdigest() != digest:
            self._gaps.met(f"the artifact {path!r}, which has changed since it was kept")
        return content

    def _read(self, file: str) -> bytes:
        if isinstance(self._store, Path):
            return (self._store / file).read_bytes()
        with tempfile.TemporaryDirectory() as folder:
            self._store.fetch(file, copy := Path(folder, "artifact"))
            return copy.read_bytes()

    def __iter__(self) -> Iterator[str]:
        return iter(self._files)

    def __len__(self) -> int:
        return len(self._files)

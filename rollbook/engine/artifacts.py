"""Keeps what an agent left in `out/`, as plain files in the blob store."""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote

from rollbook.infra.blobs import BlobStore
from rollbook.infra.scratch import remove
from rollbook.retrieval.workspace import OUT, Entry, WorkspaceFiles
from rollbook.schemas.events import Artifact, Attempt

MAX_FILES = 256

_LAYOUT = "artifacts/v1"
_MAX_PATH_BYTES = 1024
_MAX_KEY_LENGTH = 240


class Artifacts(Mapping[str, bytes]):
    """The kept files' contents, by their path in `out/`. Each is read when it is asked for."""

    def __init__(self, home: Path, records: list[Artifact]) -> None:
        self._files = {record.path: home / record.file for record in records if record.file}

    def __getitem__(self, path: str) -> bytes:
        return self._files[path].read_bytes()

    def __iter__(self) -> Iterator[str]:
        return iter(self._files)

    def __len__(self) -> int:
        return len(self._files)


@dataclass(frozen=True)
class Kept:
    """The records, with their contents. A grader that read a remote store might take an outage for a zero."""

    records: list[Artifact] = field(default_factory=list)
    contents: Mapping[str, bytes] = field(default_factory=dict)


def keep_artifacts(files: WorkspaceFiles, store: BlobStore, attempt: Attempt, max_bytes: int) -> Kept:
    """Whole files in name order, while they fit. Whatever is not kept is listed with the reason."""
    folder = f"{_LAYOUT}/{attempt.episode_id}/{attempt.attempt}"
    entries, records, room = files.outputs(MAX_FILES + 1), list[Artifact](), max_bytes
    uploaded: dict[str, bytes] = {}
    if entries and isinstance(store, Path) and (store / folder).exists():  # from a log that has since been deleted
        remove(store / folder)
    for number, entry in enumerate(entries):
        name = entry.path.removeprefix(f"{OUT}/")
        shown = name.encode(errors="backslashreplace").decode()
        content = _content(files, entry, room) if number < MAX_FILES else f"it and the rest are past {MAX_FILES} files"
        if isinstance(content, str):
            records.append(Artifact(path=shown, size=entry.size, sha256=None, file=None, left_out=content))
            continue
        room -= len(content)
        if isinstance(store, Path):
            file = f"{folder}/{name}"
            (store / file).parent.mkdir(parents=True, exist_ok=True)
            (store / file).write_bytes(content)
        else:
            file, uploaded[name] = f"{folder}/{_key_of(name)}", content
            store.write(file, content)
        digest = hashlib.sha256(content).hexdigest()
        records.append(Artifact(path=name, size=len(content), sha256=digest, file=file, left_out=None))
    return Kept(records, Artifacts(store, records) if isinstance(store, Path) else uploaded)


def _key_of(name: str) -> str:
    """The agent chose the name. It must mean nothing to a driver, and not be too long for any store."""
    key = quote(name)
    return key if len(key) <= _MAX_KEY_LENGTH else f"={hashlib.sha256(name.encode()).hexdigest()}"


def _content(files: WorkspaceFiles, entry: Entry, room: int) -> bytes | str:
    """Or why it is left out."""
    if entry.fault or entry.path == OUT:
        return entry.fault or "not a folder"
    path = entry.path.encode(errors="replace")
    if path.decode() != entry.path or len(path) > _MAX_PATH_BYTES:
        return f"its path is not UTF-8 text of at most {_MAX_PATH_BYTES} bytes"
    if entry.size > room:
        return "past sandbox.max_artifact_bytes"
    try:
        return files.read(entry.path, entry.size)
    except (PermissionError, FileNotFoundError):
        return "it cannot be read"

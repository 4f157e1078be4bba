"""Rollbook's own copies of published weights, in a folder, so that a trainer may overwrite or delete its folder."""

import asyncio
import fcntl
import hashlib
import os
import shutil
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from rollbook.consumers.policies.checkpoint import check_tensors, contents_of
from rollbook.schemas.errors import InputError, ModelError
from rollbook.schemas.events import PolicyPublished
from rollbook.schemas.identity import short_hash


class WeightStore:
    """One policy's copies, each in a folder named by its label."""

    is_remote = False

    def __init__(self, home: Path, log_identity: str, policy: str) -> None:
        self.folder = home.absolute() / "weights" / "v1" / short_hash(log_identity, policy)

    def place_of(self, label: str) -> str:
        return str(self.folder / label)

    @asynccontextmanager
    async def locked(self) -> AsyncIterator[None]:
        """Ranks that all publish take turns, and none sweeps away what another is still copying."""
        self.folder.mkdir(parents=True, exist_ok=True)
        with (self.folder / ".lock").open("w") as lock:
            while True:
                try:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                except BlockingIOError:
                    await asyncio.sleep(0.05)
            yield

    def add(self, source: Path, label: str) -> tuple[str, bool]:
        """Gives the weights' hash, and whether they are an adapter. It is the copy that is checked."""
        copy = self.folder / label
        try:
            contents = contents_of(source)
            copy.mkdir()
            for name in contents.files:
                shutil.copyfile(source / name, copy / name)
                if name.endswith(".safetensors"):
                    check_tensors(copy / name, source / name)
            return hash_of(copy.iterdir()), contents.is_adapter
        except (OSError, InputError) as error:
            shutil.rmtree(copy, ignore_errors=True)
            cause = f"{source}: cannot be copied to {self.folder}: {error}" if isinstance(error, OSError) else error
            raise InputError(cause) from None

    def has_copy(self, source: Path, version: PolicyPublished) -> bool:
        """Whether the folder has the very files of this version, whose copy is still whole."""
        with suppress(OSError, InputError, ModelError):
            if hash_of(source / name for name in contents_of(source).files) == version.weights_hash:
                return bool(self.find(version, verify=True))
        return False

    def has(self, version: PolicyPublished) -> bool:
        """As far as can be told without reading it."""
        return any(map(os.path.isdir, self._places(version)))

    def find(self, version: PolicyPublished, *, verify: bool) -> Path:
        places = self._places(version)
        try:
            folder = next((place for place in places if place.is_dir()), None)
            if folder is None:
                raise self._missing(str(places[0]), version)
            if verify and hash_of(folder.iterdir()) != version.weights_hash:
                raise ModelError(f"the files in {folder} are no longer the ones that were published")
        except OSError as error:
            raise ModelError(f"its weights cannot be read: {error}") from None
        return folder

    def _places(self, version: PolicyPublished) -> list[Path]:
        """In this store, or else where the publisher put it."""
        return [self.folder / version.label, *([Path(version.folder)] if version.folder else [])]

    def _missing(self, place: str, version: PolicyPublished) -> ModelError:
        elsewhere = "" if version.folder == place else f", and were published to {version.folder!r:.300}"
        return ModelError(f"its weights are not at {place}{elsewhere}. Trainer and workers must share their `blobs`")

    def remove(self, label: str) -> None:
        shutil.rmtree(self.folder / label, ignore_errors=True)

    def keep_only(self, label: str | None, is_a_peers: Callable[[str], bool] = lambda _: False) -> None:
        for other in self._labels():
            if other != label and not is_a_peers(other):
                self.remove(other)

    def _labels(self) -> list[str]:
        return [copy.name for copy in self.folder.iterdir() if copy.is_dir()]


def hash_of(files: Iterable[Path]) -> str:
    """The SHA-256 of what `sha256sum *` prints in a folder of these files."""
    listing = hashlib.sha256()
    for path in sorted(files):
        with path.open("rb") as file:
            listing.update(f"{hashlib.file_digest(file, 'sha256').hexdigest()}  {path.name}\n".encode())
    return listing.hexdigest()

"""Rollbook's own copies of published weights, under `home`, so that a trainer may overwrite or delete its folder."""

import asyncio
import fcntl
import hashlib
import shutil
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from rollbook.consumers.policies.checkpoint import check_tensors, contents_of
from rollbook.schemas.errors import InputError, ModelError
from rollbook.schemas.identity import short_hash
from rollbook.schemas.policy_events import PolicyPublished


class WeightStore:
    """One policy's copies, each in a folder named by its label."""

    def __init__(self, home: Path, log_identity: str, policy: str) -> None:
        self.folder = home.absolute() / "weights" / "v1" / short_hash(log_identity, policy)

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
            return _hash_of(copy.iterdir()), contents.is_adapter
        except (OSError, InputError) as error:
            self.remove(label)
            cause = f"{source}: cannot be copied to {self.folder}: {error}" if isinstance(error, OSError) else error
            raise InputError(cause) from None

    def has_copy(self, source: Path, version: PolicyPublished) -> bool:
        """Whether the folder has the very files of this version, whose copy is still whole."""
        with suppress(OSError, InputError, ModelError):
            if _hash_of(source / name for name in contents_of(source).files) == version.weights_hash:
                return bool(self.find(version, verify=True))
        return False

    def find(self, version: PolicyPublished, *, verify: bool) -> Path:
        """Under this home, or else where the publisher put it."""
        places = [self.folder / version.label, Path(version.folder or "")]
        try:
            folder = next((place for place in places if place.is_dir()), None)
            if folder is None:
                raise ModelError(f"its weights are not at {places[0]}. Trainer and workers must share that folder")
            if verify and _hash_of(folder.iterdir()) != version.weights_hash:
                raise ModelError(f"the files in {folder} are no longer the ones that were published")
        except OSError as error:
            raise ModelError(f"its weights cannot be read: {error}") from None
        return folder

    def remove(self, label: str) -> None:
        shutil.rmtree(self.folder / label, ignore_errors=True)

    def keep_only(self, label: str | None) -> None:
        for copy in self.folder.iterdir():
            if copy.is_dir() and copy.name != label:
                self.remove(copy.name)


def _hash_of(files: Iterable[Path]) -> str:
    """The SHA-256 of what `sha256sum *` prints in a folder of these files."""
    listing = hashlib.sha256()
    for path in sorted(files):
        with path.open("rb") as file:
            listing.update(f"{hashlib.file_digest(file, 'sha256').hexdigest()}  {path.name}\n".encode())
    return listing.hexdigest()

"""Published weights in a store that is no folder. Model servers read folders, so each host keeps checked copies."""

import fcntl
import os
import shutil
from contextlib import suppress
from pathlib import Path

from rollbook.consumers.policies.checkpoint import contents_of
from rollbook.consumers.policies.store import WeightStore, hash_of
from rollbook.infra.blobs import BlobStore, RemoteStore, StoreError
from rollbook.schemas.errors import InputError, ModelError
from rollbook.schemas.events import PolicyPublished

# Over all policies. One full model is served at a time, but any number of adapters, which servers may read again.
MAX_CACHED_MODELS, MAX_CACHED_ADAPTERS = 3, 256


class RemoteWeightStore(WeightStore):
    """`folder` is where this host prepares uploads. Its lock holds back only the ranks that share a home."""

    is_remote = True

    def __init__(self, store: RemoteStore, home: Path, log_identity: str, policy: str) -> None:
        super().__init__(home, log_identity, policy)
        self._store, self._key = store, f"weights/v1/{self.folder.name}"
        self._cache = home.absolute() / "cache" / self._key
        self.folder = home.absolute() / "uploads" / self._key

    def place_of(self, label: str) -> str:
        return f"{self._store}/{self._key}/{label}"

    def add(self, source: Path, label: str) -> tuple[str, bool]:
        for left_by_a_kill in self.folder.glob("v*"):
            shutil.rmtree(left_by_a_kill, ignore_errors=True)
        try:
            added = super().add(source, label)
            for file in sorted((self.folder / label).iterdir()):
                self._store.write(f"{self._key}/{label}/{file.name}", file)
        finally:
            shutil.rmtree(self.folder / label, ignore_errors=True)
        return added

    def has_copy(self, source: Path, version: PolicyPublished) -> bool:
        """The stored files are judged by their sizes, to spare every rank a download."""
        try:
            files = [source / name for name in contents_of(source).files]
            if hash_of(files) != version.weights_hash:
                return False
            sizes = {file.name: file.stat().st_size for file in files}
        except (OSError, InputError):
            return False
        return self._store.sizes(f"{self._key}/{version.label}") == sizes

    def has(self, version: PolicyPublished) -> bool:
        with suppress(StoreError):
            return self._is_at_hand(version) or bool(self._store.sizes(f"{self._key}/{version.label}"))
        return False

    def _is_at_hand(self, version: PolicyPublished) -> bool:
        return (self._cache / version.label).is_dir() or super().has(version)

    def find(self, version: PolicyPublished, *, verify: bool) -> Path:
        """A copy gets its name only once it is whole and has the published hash, whatever `verify` says."""
        if Path(version.folder or "").is_absolute() and super().has(version):  # from before `blobs` was a URL
            return super().find(version, verify=verify)
        copy = self._cache / version.label
        try:
            self._cache.mkdir(parents=True, exist_ok=True)
            with (self._cache.parent / ".lock").open("w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)  # workers that share a home fetch once
                if copy.is_dir() and verify and hash_of(copy.iterdir()) != version.weights_hash:
                    self._discard(copy)
                if not copy.is_dir():
                    self._fetch(version, copy)
                os.utime(copy)
        except OSError as error:
            raise ModelError(f"its weights cannot be fetched: {error}") from None
        return copy

    def _fetch(self, version: PolicyPublished, copy: Path) -> None:
        key, place = f"{self._key}/{version.label}", self.place_of(version.label)
        if not (names := self._store.sizes(key)):
            raise self._missing(place, version)
        self._make_room(version.is_adapter)
        partial = self._cache.parent / ".partial"
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir()
        try:
            for name in names:
                self._store.fetch(f"{key}/{name}", partial / name)
            if hash_of(partial.iterdir()) != version.weights_hash:
                raise ModelError(f"the files in {place} are no longer the ones that were published")
            partial.rename(copy)
        finally:
            shutil.rmtree(partial, ignore_errors=True)

    def _make_room(self, for_adapter: bool) -> None:
        for label in {copy.name for copy in self._cache.iterdir()} - {*self._store.sizes(self._key)}:
            self._discard(self._cache / label)
        copies = self._cache.parent.glob("[!.]*/*")
        alike = [copy for copy in copies if (copy / "adapter_config.json").exists() == for_adapter]
        alike.sort(key=lambda copy: copy.stat().st_mtime_ns, reverse=True)
        for copy in alike[(MAX_CACHED_ADAPTERS if for_adapter else MAX_CACHED_MODELS) - 1 :]:
            self._discard(copy)

    def _discard(self, copy: Path) -> None:
        """It loses its name first, so that a kill leaves no half of it to be found."""
        doomed = self._cache.parent / ".partial"
        shutil.rmtree(doomed, ignore_errors=True)
        shutil.rmtree(copy.rename(doomed))

    def remove(self, label: str) -> None:
        with suppress(StoreError):  # the next publication sweeps it away
            self._store.remove(f"{self._key}/{label}")

    def _labels(self) -> list[str]:
        return list(self._store.sizes(self._key))


def weight_store(blobs: BlobStore, home: Path, log_identity: str, policy: str) -> WeightStore:
    if isinstance(blobs, Path):
        return WeightStore(blobs, log_identity, policy)
    return RemoteWeightStore(blobs, home, log_identity, policy)

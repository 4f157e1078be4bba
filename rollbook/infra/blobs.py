"""Where weights and artifacts are kept: a folder, or a store that fsspec reaches. All its calls block."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from rollbook.schemas.config import Config
from rollbook.schemas.errors import ConfigurationError, did_you_mean
from rollbook.schemas.sections.blobs import blob_folder, credentials_in, without_credentials

# These have no folders, and asking for one would create a bucket whose name was mistyped.
_WITH_BUCKETS = {"s3", "s3a", "gs", "gcs", "az", "abfs", "abfss", "oci", "oss"}


class StoreError(OSError):
    """Its message names the store, and has no credentials."""


class RemoteStore:
    """Keys are relative paths that no driver would take for a pattern or a query."""

    def __init__(self, url: str) -> None:
        self._url = url
        self._protocols = url.partition("://")[0].split("::")
        self.name = without_credentials(url)

    def __str__(self) -> str:
        return self.name

    def require_driver(self) -> None:
        try:
            from fsspec.registry import get_filesystem_class, known_implementations
        except ModuleNotFoundError:
            raise ConfigurationError(f"blobs: {self} needs the package 'fsspec'. Run: pip install fsspec") from None
        for protocol in self._protocols:
            try:
                get_filesystem_class(protocol)
            except ValueError:
                hint = did_you_mean(protocol, known_implementations)
                raise ConfigurationError(f"blobs: fsspec knows no protocol {protocol!r:.40}{hint}") from None
            except ImportError as error:
                module = (getattr(error.__cause__, "name", None) or "").partition(".")[0]
                advice = f"Run: pip install {module.replace('_', '-')}" if module else str(error)
                raise ConfigurationError(f"blobs: {self} needs fsspec's driver for {protocol}. {advice}") from None

    def write(self, key: str, content: bytes | Path) -> None:
        with self._at(key) as (files, path):
            if self._protocols[-1] not in _WITH_BUCKETS:
                files.makedirs(path.rpartition("/")[0], exist_ok=True)
            if isinstance(content, Path):
                files.put_file(str(content), path)
            else:
                files.pipe_file(path, content)

    def fetch(self, key: str, target: Path) -> None:
        with self._at(key) as (files, path):
            files.get_file(path, str(target))

    def sizes(self, folder: str) -> dict[str, int]:
        """Of the files and folders directly in it, by name."""
        with self._at(folder) as (files, path):
            return {_name_of(entry): entry.get("size") or 0 for entry in _entries(files, path)}

    def remove(self, folder: str) -> None:
        with self._at(folder) as (files, path):
            _remove(files, path, has_folders=self._protocols[-1] not in _WITH_BUCKETS)

    @contextmanager
    def _at(self, key: str) -> Iterator[tuple[Any, str]]:
        self.require_driver()
        from fsspec.core import url_to_fs

        files = None
        try:
            files, root = url_to_fs(self._url)  # fsspec keeps the connection
            yield files, f"{root.rstrip('/')}/{key}"
        except Exception as error:  # each driver has errors of its own
            if files is not None:
                files.clear_instance_cache()  # or a broken connection would be used for ever
            cause = f"{type(error).__name__}: {error}"
            for secret in credentials_in(self._url):
                cause = cause.replace(secret, "***")
            raise StoreError(f"the blob store {self} failed: {' '.join(cause.split()):.400}") from None


def _name_of(entry: dict[str, Any]) -> str:
    return str(entry["name"]).rstrip("/").rpartition("/")[2]


def _entries(files: Any, path: str) -> list[dict[str, Any]]:
    files.invalidate_cache()  # other hosts write there too
    try:
        listed = files.ls(path, detail=True)
    except FileNotFoundError:
        return []
    return [entry for entry in listed if entry["name"].strip("/") != path.strip("/") and _name_of(entry).strip(".")]


def _remove(files: Any, path: str, has_folders: bool) -> None:
    """fsspec's own `rm` takes a [ in the store's address for a pattern."""
    entries = _entries(files, path)
    for entry in entries:
        with suppress(FileNotFoundError):
            if entry["type"] == "directory":
                _remove(files, f"{path}/{_name_of(entry)}", has_folders)
            else:
                files.rm_file(f"{path}/{_name_of(entry)}")
    if has_folders:
        with suppress(FileNotFoundError):
            files.rmdir(path)


BlobStore = Path | RemoteStore


def blob_store(config: Config) -> BlobStore:
    """This reaches nothing, and imports nothing."""
    if config.blobs is None:
        return config.home
    return blob_folder(config.blobs, config.file) or RemoteStore(config.blobs)

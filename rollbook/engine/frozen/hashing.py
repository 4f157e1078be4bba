"""Lists and hashes files."""

import hashlib
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from rollbook.schemas.errors import ConfigurationError
from rollbook.schemas.files.paths import is_file, is_folder


def files_below(folder: Path, skips: Callable[[Path], bool], above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """It follows links, as a copy of the folder would."""
    if (real := folder.resolve()) in above:
        return
    try:
        paths = sorted(folder.iterdir())
    except OSError as error:
        raise ConfigurationError(f"{folder}: cannot be read: {error.strerror}") from None
    for path in paths:
        if skips(path):
            continue
        if is_folder(path):
            yield from files_below(path, skips, (*above, real))
        elif is_file(path):
            yield path


def file_hash(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise ConfigurationError(f"{path}: cannot be read: {error.strerror}") from None


def code_hash(path: Path) -> str:
    """Python reads either line end alike, and git may check out either."""
    if path.suffix != ".py":
        return file_hash(path)
    try:
        return hashlib.sha256(path.read_bytes().replace(b"\r\n", b"\n")).hexdigest()
    except OSError as error:
        raise ConfigurationError(f"{path}: cannot be read: {error.strerror}") from None


def file_hashes(folder: Path, names: Sequence[str]) -> dict[str, str]:
    with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:  # a large model comes in shards
        return dict(zip(names, pool.map(file_hash, (folder / name for name in names)), strict=True))

"""Paths as users write them."""

import os
from pathlib import Path


def expanded(path: str | os.PathLike[str]) -> Path:
    """With a leading `~` or `~user` as that home folder. An unknown user stays as written, where pathlib raises."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def is_file(path: str | Path) -> bool:
    """Unlike Path.is_file, it never raises."""
    return os.path.isfile(path)  # noqa: PTH113


def is_folder(path: str | Path) -> bool:
    """Unlike Path.is_dir, it never raises."""
    return os.path.isdir(path)  # noqa: PTH112

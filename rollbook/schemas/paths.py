"""Paths as users write them."""

import os
from pathlib import Path


def expanded(path: str | os.PathLike[str]) -> Path:
    """With a leading `~` or `~user` as that home folder. An unknown user stays as written, where pathlib raises."""
    return Path(os.path.expanduser(path))  # noqa: PTH111

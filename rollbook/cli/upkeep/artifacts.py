"""Takes a run's artifacts from the blob store to its archive."""

import hashlib
import logging
import re
import shutil
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from rollbook.infra.blobs import BlobStore
from rollbook.infra.scratch import remove
from rollbook.schemas.errors import InputError
from rollbook.schemas.events import Artifact

logger = logging.getLogger(__name__)

_LAYOUT = "artifacts/v1"
_EPISODE = "[0-9a-f]{20}"  # ids and paths come from the log, where any producer may write


def copy_artifacts(artifacts: Iterable[Artifact], blobs: BlobStore, archive: Path) -> int:
    """Gives how many there are in the archive."""
    copied = missing = 0
    for artifact in artifacts:
        if (file := artifact.file) is None:
            continue
        if not _is_in(blobs, file):
            missing += 1
            continue
        (copy := archive / file).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(blobs, Path):
            shutil.copyfile(blobs / file, copy)
        else:
            blobs.fetch(file, copy)
        with copy.open("rb") as content:
            if hashlib.file_digest(content, "sha256").hexdigest() != artifact.sha256:
                raise InputError(
                    f"{file!r} in {blobs} is no longer what its episode left. Put it back or delete it, and prune again"
                )
        copied += 1
    if missing:
        logger.warning("%d of its artifacts are not in %s, so the archive lacks them", missing, blobs)
    return copied


def _is_in(blobs: BlobStore, file: str) -> bool:
    path = PurePosixPath(file)
    if not re.match(f"{_LAYOUT}/{_EPISODE}/", file) or ".." in path.parts or "\0" in file:
        return False
    return (blobs / file).is_file() if isinstance(blobs, Path) else path.name in blobs.sizes(str(path.parent))


def episodes_with_artifacts(home: Path) -> set[str]:
    return {path.name for path in (home / _LAYOUT).glob("*")}


def remove_artifacts(episodes: set[str], blobs: BlobStore) -> None:
    """With those of attempts that were abandoned."""
    present = episodes_with_artifacts(blobs) if isinstance(blobs, Path) else set(blobs.sizes(_LAYOUT))
    for episode in episodes & present:
        if isinstance(blobs, Path):
            remove(blobs / _LAYOUT / episode)
        else:
            blobs.remove(f"{_LAYOUT}/{episode}")

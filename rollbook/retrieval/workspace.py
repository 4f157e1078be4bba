"""An episode's own folder: a copy of its snapshot, and whatever the agent writes."""

import fcntl
import os
import shutil
import stat
import subprocess
import tempfile
from pathlib import Path

from rollbook.retrieval.snapshot import Snapshot


class Workspaces:
    """This process's workspaces, under a folder that it holds locked. Those of dead processes are swept away."""

    def __init__(self, root: Path) -> None:
        root.mkdir(parents=True, exist_ok=True)
        turn = _lock(root, fcntl.LOCK_EX)
        try:
            for folder in root.glob("worker-*"):
                _remove_if_abandoned(folder)
            self._folder = Path(tempfile.mkdtemp(prefix="worker-", dir=root)).resolve()
            self._held = _lock(self._folder, fcntl.LOCK_EX)
        finally:
            os.close(turn)

    def create(self, snapshot: Snapshot | None) -> Path:
        folder = Path(tempfile.mkdtemp(dir=self._folder))
        (folder / "out").mkdir()
        files = {**snapshot.content, **snapshot.git_files} if snapshot else {}
        for name, content in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)
        return folder

    def close(self) -> None:
        remove(self._folder)
        os.close(self._held)


def _lock(folder: Path, mode: int) -> int:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, mode)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor


def _remove_if_abandoned(folder: Path) -> None:
    try:
        os.close(_lock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB))
    except OSError:
        return
    remove(folder)


def remove(folder: Path) -> None:
    try:
        shutil.rmtree(folder)
    except (OSError, RecursionError):  # an agent can take away permissions, or nest deeper than Python recurses
        for command in (["chmod", "-R", "u+rwx"], ["rm", "-rf"]):
            subprocess.run([*command, folder], capture_output=True, check=False)


def resolve_inside(workspace: Path, path: str) -> Path:
    """The real place of a regular or missing file. Raises PermissionError for any other, and for any way out.

    Links are followed only while they stay inside, so no answer depends on what exists outside.
    """
    place, parts, links = workspace, list(Path(path.removeprefix("/workspace/")).parts), 0
    while parts:
        part = parts.pop(0)
        if part.startswith("/") or (part == ".." and place == workspace):
            raise PermissionError("outside the workspace")
        place = place.parent if part == ".." else place / part
        if place.is_symlink():
            links += 1
            if links > 40:
                raise PermissionError("too many links")
            parts[:0] = Path(str(place.readlink()).removeprefix("/workspace/")).parts
            place = place.parent
    if place.exists() and not stat.S_ISREG(place.stat().st_mode):
        raise PermissionError("not a regular file")
    return place

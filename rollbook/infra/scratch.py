"""Folders that do not outlive this process, however it ends."""

import fcntl
import os
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

# An agent can take away permissions, or nest deeper than Python recurses.
_REMOVE = 'chmod -R u+rwx "$0"; rm -rf "$0"'


def remove(folder: Path) -> None:
    try:
        shutil.rmtree(folder)
    except (OSError, RecursionError):
        subprocess.run(["/bin/sh", "-c", _REMOVE, folder], capture_output=True, check=False)


@contextmanager
def removed_at_exit(folder: Path) -> Iterator[Path]:
    """Also after SIGKILL: a shell waits for the end of a pipe that only this process holds."""
    guard = subprocess.Popen(
        ["/bin/sh", "-c", f"read _; {_REMOVE}", folder],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    try:
        yield folder
    finally:
        guard.communicate(b"\n")
        if folder.exists():
            remove(folder)


@contextmanager
def socket_for_sandboxes(name: str) -> Iterator[tuple[socket.socket, Path]]:
    """Bound, and not under home: its path has at most 107 bytes, and the sandbox's user must be able to reach it."""
    folder = Path(tempfile.mkdtemp(prefix="rollbook-", dir="/tmp"))
    with removed_at_exit(folder), socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(folder / name))
        (folder / name).chmod(0o666)
        folder.chmod(0o711)
        yield listener, folder / name


@contextmanager
def worker_folder(root: Path) -> Iterator[Path]:
    """A new folder under `root`, held locked. Unlocked ones, as a power cut leaves them, are swept away."""
    root.mkdir(parents=True, exist_ok=True)
    root = root.resolve()
    turn = _lock(root, fcntl.LOCK_EX)
    try:
        for other in root.glob("worker-*"):
            _remove_if_abandoned(other)
        folder = Path(tempfile.mkdtemp(prefix="worker-", dir=root))
        held = _lock(folder, fcntl.LOCK_EX)
    finally:
        os.close(turn)
    try:
        with removed_at_exit(folder):
            yield folder
    finally:
        os.close(held)


def _lock(folder: Path, mode: int) -> int:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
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

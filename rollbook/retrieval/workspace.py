"""An episode's files, as the worker reaches them: a copy of its snapshot, and whatever the agent has made of it.

The agent decides what lies here, so everything is opened one name at a time and the kernel never follows a link.
"""

import ctypes
import errno
import os
import stat
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import PurePosixPath
from typing import NamedTuple

from rollbook.retrieval.snapshot import Snapshot
from rollbook.schemas.rows.workspace_files import File, folders_of

MOUNT_POINT = "/workspace"
OUT = "out"

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_MAX_LINKS = 40
_MAX_PATH_BYTES = 4096
_MAX_LISTED_DEPTH = 16
_FIXED_TIMES = (946_684_800, 946_684_800)  # so that `ls -l` says the same in every episode


class User(NamedTuple):
    uid: int
    gid: int


class Entry(NamedTuple):
    path: str
    size: int
    fault: str | None  # why it is no file that can be read


def starting_files(snapshot: Snapshot | None) -> dict[str, bytes]:
    return {**snapshot.content, **snapshot.git_files} if snapshot else {}


class WorkspaceFiles:
    """Methods block, and raise OSError or ValueError. With an `owner`, root acts as that user."""

    def __init__(self, descriptor: int, owner: User | None = None) -> None:
        self._root = descriptor
        self._owner = owner

    def fill(self, files: dict[str, bytes]) -> None:
        """Before anything has run here."""
        folders = set() if OUT in files else {OUT}
        for path in files:
            while (path := path.rpartition("/")[0]) and path not in folders:
                folders.add(path)
        with _acting_as(self._owner):
            for folder in sorted(folders):
                with suppress(FileExistsError):  # a mount may lie in it
                    os.mkdir(folder, 0o755, dir_fd=self._root)
            for path, content in files.items():
                descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644, dir_fd=self._root)
                try:
                    while content:
                        content = content[os.write(descriptor, content) :]
                    os.utime(descriptor, _FIXED_TIMES)
                finally:
                    os.close(descriptor)
            for folder in (*folders, "."):
                os.utime(folder, _FIXED_TIMES, dir_fd=self._root)

    def finish(self, special: Mapping[str, File]) -> None:
        """After `fill`, which has written the executables as plain files, and knows no links or empty folders."""
        self.put({path: file for path, file in special.items() if file.kind != "executable"})
        with _acting_as(self._owner):
            for path, file in special.items():
                if file.kind == "executable":
                    os.chmod(path, 0o755, dir_fd=self._root)
            for path in {".", *special, *(folder for each in special for folder in folders_of(each))}:
                os.utime(path, _FIXED_TIMES, dir_fd=self._root, follow_symlinks=False)

    def put(self, files: Mapping[str, File], instead_of: Sequence[str] = ()) -> None:
        """In place of whatever is at their paths, in the way to them, or at `instead_of`. Nothing may be running."""
        for path in instead_of:
            self.remove(path)
        for path, (content, kind) in files.items():
            *folders, name = path.split("/")
            with _acting_as(self._owner), self._forced_open(folders, create=True) as folder:
                _remove(folder, name)
                if kind == "link":
                    os.symlink(content, name, dir_fd=folder)
                elif kind == "folder":
                    os.mkdir(name, 0o755, dir_fd=folder)
                else:
                    mode = 0o755 if kind == "executable" else 0o644
                    with os.fdopen(
                        os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode, dir_fd=folder), "wb"
                    ) as file:
                        file.write(content)

    def remove(self, path: str) -> None:
        """Whatever is there, whatever its permissions. Nothing may be running."""
        *folders, name = path.split("/")
        absent = suppress(FileNotFoundError, NotADirectoryError)
        with _acting_as(self._owner), absent, self._forced_open(folders, create=False) as folder:
            _remove(folder, name)

    def look_at(self, path: str, limit: int) -> File | None:
        """What `put` could put back. No link is followed. Raises IsADirectoryError for a folder."""
        *folders, name = path.split("/")
        with _acting_as(self._owner), suppress(FileNotFoundError, NotADirectoryError), self._folder(folders) as folder:
            mode = os.stat(name, dir_fd=folder, follow_symlinks=False).st_mode
            if stat.S_ISDIR(mode):
                raise IsADirectoryError(path)
            if stat.S_ISLNK(mode):
                return File(os.readlink(os.fsencode(name), dir_fd=folder), "link")
            if stat.S_ISREG(mode):
                with os.fdopen(os.open(name, os.O_RDONLY | os.O_NOFOLLOW, dir_fd=folder), "rb") as file:
                    return File(file.read(limit), "executable" if mode & stat.S_IXUSR else "plain")
        return None

    def read(self, path: str, limit: int) -> bytes:
        with _acting_as(self._owner), os.fdopen(self._open(path, os.O_RDONLY), "rb") as file:
            return file.read(min(limit, os.fstat(file.fileno()).st_size))

    def write(self, path: str, content: bytes) -> None:
        with _acting_as(self._owner), os.fdopen(self._open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), "wb") as file:
            file.write(content)

    def outputs(self, most: int) -> list[Entry]:
        """The first entries under `out/`, in name order. A folder is an entry only if it cannot be listed."""
        entries: list[Entry] = []
        with _acting_as(self._owner):
            _list(self._root, OUT, entries, most)
        return entries

    def _open(self, path: str, flags: int) -> int:
        *folders, name = self._resolve(path) or ["."]
        with self._folder(folders, create=bool(flags & os.O_CREAT)) as folder:
            with suppress(FileNotFoundError):
                if not stat.S_ISREG(os.stat(name, dir_fd=folder, follow_symlinks=False).st_mode):
                    raise PermissionError("not a regular file")
            return os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o644, dir_fd=folder)

    @contextmanager
    def _folder(self, names: Sequence[str], create: bool = False) -> Iterator[int]:
        folder = os.dup(self._root)
        try:
            for name in names:
                if create:
                    with suppress(FileExistsError):
                        os.mkdir(name, 0o755, dir_fd=folder)
                parent, folder = folder, os.open(name, _FOLDER, dir_fd=folder)
                os.close(parent)
            yield folder
        finally:
            os.close(folder)

    @contextmanager
    def _forced_open(self, names: Sequence[str], create: bool) -> Iterator[int]:
        """A folder that can be written. With `create`, a folder replaces whatever else has one of the names."""
        folder = os.dup(self._root)
        try:
            os.fchmod(folder, os.fstat(folder).st_mode | stat.S_IRWXU)
            for name in names:
                if create and not _is_folder(folder, name):
                    _remove(folder, name)
                    os.mkdir(name, 0o755, dir_fd=folder)
                folder = _step_into(folder, name)
            yield folder
        finally:
            os.close(folder)

    def _resolve(self, path: str) -> list[str]:
        """Links are followed only while they stay inside, so no answer depends on what exists outside."""
        place: list[str] = []
        parts, links = _parts(path), 0
        while parts:
            part = parts.pop(0)
            if part.startswith("/") or (part == ".." and not place):
                raise PermissionError("outside the workspace")
            if part == "..":
                place.pop()
            elif (target := self._link_target(place, part)) is None:
                place.append(part)
            elif (links := links + 1) > _MAX_LINKS:
                raise PermissionError("too many links")
            else:
                parts[:0] = _parts(target)
            if len(place) > 64:
                raise OSError(errno.ENAMETOOLONG, "nested too deeply")
        return place

    def _link_target(self, folders: Sequence[str], name: str) -> str | None:
        with suppress(OSError), self._folder(folders) as folder:
            return os.readlink(name, dir_fd=folder)
        return None


def _is_folder(parent: int, name: str) -> bool:
    with suppress(FileNotFoundError):
        return stat.S_ISDIR(os.stat(name, dir_fd=parent, follow_symlinks=False).st_mode)
    return False


def _step_into(parent: int, name: str) -> int:
    """Gives the owner back its permissions there, and closes `parent` unless it raises."""
    mode = os.stat(name, dir_fd=parent, follow_symlinks=False).st_mode
    if stat.S_ISDIR(mode) and ~mode & stat.S_IRWXU:
        os.chmod(name, mode | stat.S_IRWXU, dir_fd=parent)
    folder = os.open(name, _FOLDER, dir_fd=parent)
    os.close(parent)
    return folder


def _remove(parent: int, name: str) -> None:
    """With one descriptor and no recursion, since the agent decides how deep it goes."""
    folder, left = os.dup(parent), [[name]]  # for each folder on the way down, the names that are still in it
    try:
        while left[0]:
            if not left[-1]:
                folder = _step_into(folder, "..")
                left.pop()
                os.rmdir(left[-1].pop(), dir_fd=folder)
            elif _is_folder(folder, left[-1][-1]):
                folder = _step_into(folder, left[-1][-1])
                left.append(os.listdir(folder))
            else:
                with suppress(FileNotFoundError):
                    os.unlink(left[-1].pop(), dir_fd=folder)
    finally:
        os.close(folder)


def _parts(path: str) -> list[str]:
    if len(path) > _MAX_PATH_BYTES:
        raise OSError(errno.ENAMETOOLONG, os.strerror(errno.ENAMETOOLONG))
    whole = PurePosixPath(path)
    return list((whole.relative_to(MOUNT_POINT) if whole.is_relative_to(MOUNT_POINT) else whole).parts)


def _list(parent: int, path: str, entries: list[Entry], most: int) -> None:
    name = path.rpartition("/")[2]
    fault = "not a regular file"
    try:
        status = os.stat(name, dir_fd=parent, follow_symlinks=False)
        if stat.S_ISREG(status.st_mode):
            entries.append(Entry(path, status.st_size, None))
            return
        if stat.S_ISDIR(status.st_mode) and path.count("/") < _MAX_LISTED_DEPTH:
            with ExitStack() as stack:
                folder = os.open(name, _FOLDER, dir_fd=parent)
                stack.callback(os.close, folder)
                for child in sorted(os.listdir(folder)):
                    if len(entries) < most:
                        _list(folder, f"{path}/{child}", entries, most)
            return
    except FileNotFoundError:
        return
    except PermissionError:
        fault = "it cannot be read"
    entries.append(Entry(path, 0, fault))


@cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None)


@contextmanager
def _acting_as(user: User | None) -> Iterator[None]:
    """For this thread's file access alone. A sandbox's file system takes no file from a user that it does not know."""
    if user is None:
        yield
        return
    gid, uid = _libc().setfsgid(user.gid), _libc().setfsuid(user.uid)
    try:
        yield
    finally:
        _libc().setfsuid(uid)
        _libc().setfsgid(gid)

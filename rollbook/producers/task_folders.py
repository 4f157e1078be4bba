"""Reads the folders that a row names into the row, so that its task carries the files and no worker needs them."""

import os
import stat
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

from rollbook.schemas.config import Config
from rollbook.schemas.errors import InputError
from rollbook.schemas.files.text import read_bytes
from rollbook.schemas.rows.native import Row
from rollbook.schemas.rows.places import check_unseen, task_folder
from rollbook.schemas.rows.workspace_files import MAX_FILES, File, checked_files, spelling_of
from rollbook.schemas.rows.workspaces import MAX_BYTES, checked_workspace

# They come and go by themselves, and would change the task's id.
_LEFT_OUT = (".git", "__pycache__", ".pytest_cache", ".DS_Store")


class TaskFolders:
    def __init__(self, config: Config, task_file: Path | None) -> None:
        self._config = config
        self._task_file = task_file and task_file.resolve()
        self._files_in = lru_cache(16)(_read)

    def read_into(self, row: Row) -> None:
        """Raises InputError with the key and the cause. The row has been routed."""
        workspace = row.workspace
        folders = {
            key: task_folder(self._config, f"workspace.{key}_from", workspace.pop(f"{key}_from"))
            for key in ("files", "hidden_files")
            if f"{key}_from" in workspace
        }
        if not folders:
            return
        shown, hidden = folders.get("files"), folders.get("hidden_files")
        if hidden:
            check_unseen(self._config, row.agent or "", "workspace.hidden_files_from", hidden)
        for what, secret in {"the hidden files": hidden, "the task file": self._task_file}.items():
            if shown and secret and secret.is_relative_to(shown):
                raise InputError(f"workspace.files_from: holds {what}, which the agent must not see")
        for key, folder in folders.items():
            workspace[key] = self._files_in(f"workspace.{key}_from", folder) | workspace.get(key, {})
        row.workspace = checked_workspace(workspace, row.case_id is not None)


def _read(key: str, folder: Path) -> dict[str, Any]:
    files, size = dict[str, Any](), 0
    try:
        for path in _walk(folder):
            status = path.lstat()
            if (size := size + status.st_size) > MAX_BYTES or len(files) == MAX_FILES:
                raise InputError(f"holds more than {MAX_FILES:,} files or {MAX_BYTES >> 20} MiB; put them in a `repo`")
            files[str(path.relative_to(folder))] = spelling_of(_file(path, status.st_mode))
    except (InputError, OSError, UnicodeError, RecursionError) as error:
        raise InputError(f"{key}: {error}") from None
    if not files:
        raise InputError(f"{key}: {folder} holds no files")
    return checked_files(key, files)


def _walk(folder: Path) -> Iterator[Path]:
    for path in folder.iterdir():
        if path.name not in _LEFT_OUT:
            yield from _walk(path) if path.is_dir() and not path.is_symlink() else [path]


def _file(path: Path, mode: int) -> File:
    if stat.S_ISLNK(mode):
        return File(os.fsencode(path.readlink()), "link")
    if not stat.S_ISREG(mode):
        raise InputError(f"{path} is not a file, a link or a folder")
    return File(read_bytes(path), "executable" if mode & stat.S_IXUSR else "plain")

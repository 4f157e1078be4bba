"""A project's commit, and what differs from it."""

import os
import subprocess
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from rollbook.schemas.errors import ConfigurationError


@dataclass(frozen=True)
class GitState:
    commit: str | None  # None without git, a repository or a first commit
    changes: list[str]  # modified and untracked files, from the folder


def state_of(folder: Path, ignoring: Iterable[Path] = ()) -> GitState:
    """`ignoring` has files and folders, absolute or from `folder`. Raises ConfigurationError."""
    if (found := _git(folder, "rev-parse", "--show-prefix")) is None:
        return GitState(None, [])
    commit = _git(folder, "rev-parse", "--verify", "--quiet", "HEAD")
    if (status := _git(folder, "status", "--porcelain", "-z", "--no-renames", "--untracked-files=all", ".")) is None:
        raise ConfigurationError(f"{folder}: `git status` fails, so its changes cannot be told")
    prefix, skipped = found.removesuffix("\n"), [(folder / path).resolve() for path in ignoring]
    names = sorted({line[3:].removeprefix(prefix) for line in status.split("\0") if line})
    changes = [
        name
        for name in names
        if "__pycache__" not in Path(name).parts and not any(map((folder.resolve() / name).is_relative_to, skipped))
    ]
    return GitState(commit and commit.strip(), changes)


def _git(folder: Path, *arguments: str) -> str | None:
    command = ["git", "--no-optional-locks", "-C", str(folder), *arguments]
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True)
    except OSError:
        return None
    return None if done.returncode else os.fsdecode(done.stdout)

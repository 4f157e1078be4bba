"""Which files the names, folders and globs on a command line stand for."""

import glob
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from itertools import islice
from pathlib import Path

from rollbook.audit.findings import UnusableEvidence
from rollbook.audit.verl.design import Design
from rollbook.audit.verl.lines import numbered_lines
from rollbook.schemas.files.paths import expanded

# What lies beside a run's log, and may be too large to look through.
_NO_LOG = re.compile(
    r".*\.(pt|pth|bin|safetensors|ckpt|distcp|npy|npz|pkl|parquet|arrow|wandb|png|jpe?g|pdf|html|jsonl?|ipynb|py|md)"
    r"|events\.out\.tfevents\..*|\..*",
    re.IGNORECASE,
)
_SIGN_OF_A_LOG = re.compile(r"\{'actor_rollout_ref':|step:\d+ - (?:.{0,4000}? - )?(?:actor|critic|val-core)/")
_FIRST_LINES = 5000
_FIRST_FILES = 50


def seems_a_log(path: Path) -> bool:
    """By its first lines. A pipe is not looked into, since that would empty it."""
    with suppress(UnusableEvidence, OSError):
        lines = islice(numbered_lines(path), _FIRST_LINES) if path.is_file() else ()
        return any(_SIGN_OF_A_LOG.search(line[:5000]) for _, line in lines)
    return False


def holds_a_log(path: Path) -> bool:
    """Whether it is one, or a folder or a glob with one among its first files."""
    with suppress(UnusableEvidence, OSError, ValueError):
        found = glob.iglob(glob.escape(str(path)) if path.exists() else str(path), recursive=True)  # noqa: PTH207
        files = (file for each in map(Path, found) for file in (_walk(each) if each.is_dir() else [each]))
        return any(map(seems_a_log, islice(files, _FIRST_FILES)))
    return False


class Files:
    """Each file once, however it was spelt."""

    def __init__(self, design: Design) -> None:
        self.arm_of: dict[Path, str | None] = {}
        self._spelling: dict[Path, Path] = {}
        self._named: set[Path] = set()
        self._folders: list[Path] = []  # that a glob matched beside files
        for log in design.logs:
            for path in self._matching(log) or [_the_file(log)]:
                self.arm_of.setdefault(self._spelt(path), None)
        given = [*self.arm_of]
        for arm, patterns in design.arms.items():
            for pattern in patterns:
                self._add_to(arm, pattern, given)

    def was_named(self, path: Path) -> bool:
        """Rather than met in a folder, which may hold anything."""
        return _identity(path) in self._named or not os.path.isfile(path)  # noqa: PTH113  pathlib's may raise

    def unread(self) -> list[Path]:
        """The logs in folders that a glob matched, and did not enter."""
        inside = dict.fromkeys(path for folder in self._folders for path in _walk(folder, is_strict=False))
        return [path for path in inside if _identity(path) not in self._spelling and seems_a_log(path)]

    def _spelt(self, path: Path) -> Path:
        return self._spelling.setdefault(_identity(path), path)

    def _matching(self, pattern: str) -> list[Path]:
        """A name that exists is taken as it is, though it may hold a glob's marks."""
        path = _path(pattern)
        is_literal = pattern == "-" or path.exists()
        names = [path] if is_literal else glob.glob(str(path), recursive=True)  # noqa: PTH207  pathlib's are relative
        found = sorted(map(Path, names))
        folders = [each for each in found if pattern != "-" and each.is_dir()]
        if files := sorted({*found} - {*folders}):
            self._named.update(map(_identity, files))
            self._folders += folders
            return files
        return [each for folder in folders for each in _walk(folder)]

    def _add_to(self, arm: str, pattern: str, given: list[Path]) -> None:
        """A glob picks among the logs that were given. If it matches none of them, it brings its own."""
        named, folders = self._named.copy(), self._folders.copy()
        found = self._matching(pattern)
        same = set(map(_identity, found))
        if picked := [path for path in given if _identity(path) in same or _is_like(path, pattern)]:
            self._named, self._folders = named, folders
        elif not found:
            raise UnusableEvidence(f"--arm {arm}={pattern}: no file matches")
        for path in map(self._spelt, picked or found):
            if self.arm_of.get(path) not in (None, arm):
                raise UnusableEvidence(f"{path} is in two arms, {self.arm_of[path]} and {arm}; narrow a glob")
            self.arm_of[path] = arm


def _path(pattern: str) -> Path:
    return expanded(pattern) if pattern.startswith("~/") else Path(pattern)


def _the_file(name: str) -> Path:
    """Of a name that matched nothing. Reading it will give the cause."""
    if _path(name).is_dir():
        raise UnusableEvidence(f"{name}: this folder holds no log")
    return Path(name)


def _walk(folder: Path, is_strict: bool = True) -> Iterator[Path]:
    for parent, inner, names in os.walk(folder, onerror=_refuse if is_strict else None):
        inner[:] = sorted(name for name in inner if not name.startswith("."))
        paths = (Path(parent, name) for name in sorted(names) if not _NO_LOG.fullmatch(name))
        yield from filter(Path.is_file, paths)


def _refuse(error: OSError) -> None:
    raise UnusableEvidence(f"{error.filename}: cannot be read: {error.strerror}")


def _identity(path: Path) -> Path:
    return path.resolve() if path.is_file() else path


def _is_like(path: Path, pattern: str) -> bool:
    """By its last parts, so that `tis-*` picks `logs/tis-43.txt`."""
    parts = Path(pattern).parts
    if len(parts) > len(path.parts) or not parts:
        return False
    return all(map(fnmatchcase, path.parts[-len(parts) :], parts))

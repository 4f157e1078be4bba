"""One commit of a task's repository, as files. All of it is made from the objects of that commit and its tree.

Git never runs inside a local repository, whose settings can name programs. An empty one borrows its objects.
"""

import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from rollbook.retrieval.git.commits import WORKSPACE_CONFIG
from rollbook.retrieval.git.program import GitFailed, git, read_blobs
from rollbook.retrieval.git.transport import fetch_commit
from rollbook.schemas.errors import InputError
from rollbook.schemas.files.paths import is_file, is_folder
from rollbook.schemas.rows.workspace_files import File, Kind, clash_in, folders_of

MAX_BYTES = 512 * 2**20
MAX_FILES = 200_000

_BRANCH = "refs/heads/main"
_TREE = "040000"
_KINDS: dict[str, Kind] = {"100755": "executable", "120000": "link", "160000": "folder"}  # the last is a submodule
# Deltas and compressed data that were reused would tell how the whole repository was packed, later commits included.
_AFRESH = ("--quiet", "--no-reuse-object", "--window=0", "--threads=1", "--compression=1")


class _Entry(NamedTuple):
    mode: str
    object_id: str
    size: int
    path: str


def check_commit(folder: Path, commit: str, paths: Sequence[str] = ()) -> None:
    """Raises InputError with the cause."""
    with _holding(folder, commit, None) as repository:
        _require(repository, commit, paths)


def checkout(source: str | Path, commit: str, scratch: Path) -> dict[str, File]:
    """Its files, and a `.git/` in which it is the only commit. Raises InputError or ConfigurationError."""
    with _holding(source, commit, scratch) as repository:
        _require(repository, commit)
        entries = _entries(repository, commit)
        files = _files(repository, entries)
        tree = git("rev-parse", f"{commit}^{{tree}}", repository=repository).decode().strip()
        objects = [commit, tree, *(entry.object_id for entry in entries if _KINDS.get(entry.mode) != "folder")]
        (packs := repository / "made").mkdir()
        git("pack-objects", *_AFRESH, packs / "pack", repository=repository, feed=_lines(objects))
        git("read-tree", commit, repository=repository)  # an index with no times in it; git compares the content
        made = {f"objects/pack/{path.name}": path.read_bytes() for path in packs.iterdir() if path.suffix != ".rev"}
        made["index"] = (repository / "index").read_bytes()
    made |= {"HEAD": _lines([f"ref: {_BRANCH}"]), _BRANCH: _lines([commit]), "shallow": _lines([commit])}
    made["config"] = WORKSPACE_CONFIG.replace(b"filemode = false", b"filemode = true")
    return files | {f".git/{name}": File(made[name]) for name in sorted(made)}


def files_at(source: str | Path, commit: str, paths: Sequence[str], scratch: Path) -> dict[str, File]:
    """Those files of a commit, and all that is in those folders."""
    wanted = {*paths}
    with _holding(source, commit, scratch) as repository:
        _require(repository, commit, paths)
        entries = [e for e in _entries(repository, commit) if not wanted.isdisjoint([e.path, *folders_of(e.path)])]
        return _files(repository, entries)


@contextmanager
def _holding(source: str | Path, commit: str, scratch: Path | None) -> Iterator[Path]:
    """A temporary repository. `git init` would double the time that checking a row takes."""
    with tempfile.TemporaryDirectory(prefix="git-", dir=scratch) as name:
        repository = Path(name)
        for folder in ("refs", "objects/info", "objects/pack"):
            (repository / folder).mkdir(parents=True)
        (repository / "HEAD").write_text(f"ref: {_BRANCH}\n")
        if isinstance(source, Path):
            (repository / "objects/info/alternates").write_bytes(bytes(_objects_of(source)) + b"\n")
        else:
            fetch_commit(repository, source, commit)
        yield repository


def _objects_of(folder: Path) -> Path:
    own = folder / ".git"
    with suppress(OSError, ValueError):
        if is_file(own):  # a linked work tree, or a submodule
            own = folder / own.read_text().removeprefix("gitdir:").strip()
        if is_file(own / "commondir"):
            own /= (own / "commondir").read_text().strip()
    for each in (own, folder):
        if is_folder(each / "objects") and is_file(each / "HEAD"):
            return each / "objects"
    raise InputError("is not a git repository")


def _require(repository: Path, commit: str, paths: Sequence[str] = ()) -> None:
    asked = _lines([commit, *(f"{commit}:{path}" for path in paths)])
    kind, *kinds = git("cat-file", "--batch-check=%(objecttype)", repository=repository, feed=asked).splitlines()
    if kind != b"commit":
        raise InputError(f"has no commit {commit}" + (", which is a tag's own id" if kind == b"tag" else ""))
    for path, found in zip(paths, kinds, strict=True):
        if found not in (b"blob", b"tree"):
            raise InputError(f"has no {path!r:.80} at commit {commit}")


def _entries(repository: Path, commit: str) -> list[_Entry]:
    entries = []
    for line in os.fsdecode(git("ls-tree", "-r", "-t", "-l", "-z", commit, repository=repository)).split("\0")[:-1]:
        details, _, path = line.partition("\t")
        mode, _, object_id, size = details.split()
        if size == "BAD":
            raise GitFailed(f"lacks the content of {path!r:.80}, as a partial clone may")
        if re.search(r"(^|/)(\.{0,2}|\.git)(/|$)", path, re.IGNORECASE):
            raise InputError(f"has {path!r:.80}, which is not a path that a workspace can hold")
        entries.append(_Entry(mode, object_id, int(size) if size.isdecimal() else 0, path))
    return entries


def _files(repository: Path, entries: list[_Entry]) -> dict[str, File]:
    entries = [entry for entry in entries if entry.mode != _TREE]
    if len(entries) > MAX_FILES or sum(entry.size for entry in entries) > MAX_BYTES:
        raise InputError(f"has more than {MAX_FILES:,} files or {MAX_BYTES >> 20} MiB in that commit")
    blobs = [entry.object_id for entry in entries if entry.size]
    contents = dict(zip(blobs, read_blobs(repository, blobs), strict=True))
    files = {e.path: File(contents.get(e.object_id, b""), _KINDS.get(e.mode, "plain")) for e in entries}
    if clash := clash_in(files):
        raise InputError(f"has {clash!r:.80} both as a file and as a folder")
    return files


def _lines(lines: Sequence[str]) -> bytes:
    return "".join(f"{line}\n" for line in lines).encode()

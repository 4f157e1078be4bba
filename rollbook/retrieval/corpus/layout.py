"""The names in a corpus's folder, and careful ways to list and read it."""

# Over 100,000 pages, making Path objects takes longer than reading the files.
# ruff: noqa: PTH110, PTH114, PTH115

import os
import re
import stat
from pathlib import Path
from typing import NamedTuple

from rollbook.schemas.errors import InputError
from rollbook.schemas.files.paths import is_folder
from rollbook.schemas.files.text import decode_text

SPLITS = ("train", "eval")
SETTINGS_FILE = "corpus.yaml"
CASE_FILE = "case.yaml"
PROMPTS_FILE = "prompts.yaml"
AGENTS_FILE = "AGENTS.md"
SKILL_FILE = "SKILL.md"
BANK_FILE = "taskbank.parquet"
LOCK_FILE = "corpus.lock.json"
ROOT_NAMES = (*SPLITS, "skills", AGENTS_FILE, SETTINGS_FILE, BANK_FILE, LOCK_FILE)

_MOST_LINKS_IN_A_CHAIN = 40  # the kernel follows no more
_PAGE = re.compile(r"page_(?!0000)([0-9]{4}|[1-9][0-9]{4,8})\.md")
_TIMESTEP = re.compile(r"timestep-([1-9][0-9]{0,8})")
_BACKUP = re.compile(r".*~|#.*#|\.#.*|\..*\.sw[a-p]|~\$.*|\.~lock\..*|.*\.(bak|orig|rej|swp|tmp)", re.IGNORECASE)
_SYSTEM_NAMES = {"thumbs.db", "ehthumbs.db", "desktop.ini", "__macosx", "icon\r", "@eadir", "$recycle.bin"}
_ABOUT = re.compile(r"(readme|licen[cs]e|notice|changelog)(\.(md|txt|rst))?", re.IGNORECASE)


class Problem(NamedTuple):
    cause: str
    line: int | None = None

    def at(self, path: object) -> str:
        return f"{path}, line {self.line}: {self.cause}" if self.line else f"{path}: {self.cause}"


class FaultyFile(InputError):
    """Keeps its parts apart, so that `validate` can list them."""

    def __init__(self, path: str | Path, *problems: Problem) -> None:
        super().__init__("\n".join(problem.at(path) for problem in problems))
        self.problems = problems


class Entry(NamedTuple):
    name: str
    is_folder: bool
    is_link: bool


def page_number(name: str) -> int | None:
    return int(match[1]) if (match := _PAGE.fullmatch(name)) else None


def timestep_number(name: str) -> int | None:
    return int(match[1]) if (match := _TIMESTEP.fullmatch(name)) else None


def card_path(skill: str) -> str:
    return f"skills/{skill}/{SKILL_FILE}"


def is_backup(name: str) -> bool:
    return _BACKUP.fullmatch(name) is not None


def is_system_litter(name: str) -> bool:
    """What file managers, archivers and version control leave in folders."""
    if name.startswith("."):
        return name.startswith("._") or not is_backup(name)
    return name.lower() in _SYSTEM_NAMES or name.endswith(":Zone.Identifier")


def is_about_the_folder(entry: Entry) -> bool:
    return not entry.is_folder and _ABOUT.fullmatch(entry.name) is not None


def list_folder(folder: str | Path) -> list[Entry]:
    """In order of name, without the system's litter."""
    try:
        with os.scandir(folder) as found:
            return sorted(
                Entry(entry.name, is_folder(entry.path) if entry.is_symlink() else entry.is_dir(), entry.is_symlink())
                for entry in found
                if not is_system_litter(entry.name)
            )
    except OSError as error:
        raise _unreadable(folder, error) from None


def read_plain_bytes(path: str | Path) -> bytes:
    """Of an ordinary file: a pipe or a device might never end."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
        try:
            status = os.fstat(descriptor)
            if not stat.S_ISREG(status.st_mode):
                kind = "a folder" if stat.S_ISDIR(status.st_mode) else "a pipe or a device"
                raise FaultyFile(path, Problem(f"cannot be read: it is {kind}, not a file"))
            data = b""
            while part := os.read(descriptor, max(status.st_size, 4096)):
                data += part
            return data
        finally:
            os.close(descriptor)
    except OSError as error:
        raise _unreadable(path, error) from None


def read_plain_text(path: str | Path) -> str:
    data = read_plain_bytes(path)
    try:
        return decode_text(data, "")
    except InputError as error:
        line, _, cause = str(error).removeprefix(", line ").partition(": ")
        raise FaultyFile(path, Problem(cause, int(line))) from None


def refuse_link_past(last_page: int, path: str | Path, folder: str | Path) -> None:
    """Raises if `path` leads to a page after `last_page`, beside it or under `folder`, even one that does not exist."""
    if not os.path.islink(path):
        return
    hop = _in_real_folder(Path(path))
    homes = {hop.parent, Path(os.path.realpath(folder))}
    for _ in range(_MOST_LINKS_IN_A_CHAIN):
        hop = _in_real_folder(hop.parent / hop.readlink())
        number = page_number(hop.name)
        if number is not None and number > last_page and homes.intersection(hop.parents):
            raise FaultyFile(path, Problem(f"is a link to a later page, {hop.name}, which agents would see too early"))
        if not os.path.islink(hop):
            return


def _in_real_folder(path: Path) -> Path:
    return Path(os.path.realpath(path.parent)) / path.name


def refuse_dangling_link(path: str | Path) -> None:
    if os.path.islink(path) and not os.path.exists(path):
        raise FaultyFile(path, Problem(f"is a link to {os.readlink(path)}, which does not exist")) from None


def _unreadable(path: str | Path, error: OSError) -> FaultyFile:
    refuse_dangling_link(path)
    return FaultyFile(path, Problem(f"cannot be read: {error.strerror}"))

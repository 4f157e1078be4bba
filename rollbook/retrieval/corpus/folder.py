"""A corpus as a folder. Each case under `{train,eval}/cases/` is in one of two layouts:

    CASE/timestep-T/pages/page_NNNN.md    gsj's: every timestep holds its own copy of pages 1..T
    CASE/pages/page_NNNN.md               pages stored once, with `timesteps` listed in CASE/case.yaml

A snapshot is the only way out of this module for page text, and it is built from pages 1..T and nothing else.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Self

from rollbook.retrieval.corpus import layout
from rollbook.retrieval.corpus.case_files import CaseFile, parse_case_file
from rollbook.retrieval.corpus.layout import SPLITS, FaultyFile
from rollbook.retrieval.corpus.names import CaseNames
from rollbook.retrieval.corpus.survey import Survey
from rollbook.retrieval.snapshot import Page, Snapshot, page_name
from rollbook.schemas.config import Config
from rollbook.schemas.errors import ConfigurationError, InputError, did_you_mean
from rollbook.schemas.files.paths import is_folder
from rollbook.schemas.files.text import decode_text

if TYPE_CHECKING:
    from rollbook.retrieval.corpus.timeline import Timeline

_MOST_TIMESTEPS_NAMED = 20


class Corpus:
    """Keeps nothing between calls: each reads the folder as it is then, from any thread."""

    def __init__(self, root: Path) -> None:
        self.root = root

    @classmethod
    def configured(cls, config: Config) -> Self | None:
        root = config.corpus
        if root is not None and not any((root / split / "cases").is_dir() for split in SPLITS):
            problem = "has neither train/cases nor eval/cases" if root.is_dir() else "is not a folder"
            raise ConfigurationError(f"{config.file}: corpus: {root} {problem}")
        return None if root is None else cls(root)

    def snapshot(self, case_id: str, timestep: int) -> Snapshot:
        _, case = self._find_case(case_id)
        folder = _pages_folder(case, timestep)
        pages = tuple(Page(n, _read(f"{folder}/{page_name(n)}", timestep, case)) for n in range(1, timestep + 1))
        cards = [
            card for card in self.root.glob(layout.card_path("*")) if not layout.is_system_litter(card.parent.name)
        ]
        files = [*self.root.glob(layout.AGENTS_FILE), *sorted(cards)]
        instructions = {path.relative_to(self.root).as_posix(): _instruction(path, self.root) for path in files}
        return Snapshot(case_id, timestep, pages, instructions)

    def split(self, case_id: str) -> str:
        return self._find_case(case_id)[0]

    def timesteps(self) -> dict[str, list[int]]:
        """Of every case, in order."""
        return {case.name: list(_timesteps(case)) for case in sorted(self._case_folders(), key=lambda case: case.name)}

    def names(self) -> CaseNames:
        return CaseNames(folder.name for folder in self._case_folders())

    def timeline(self, case_id: str) -> "Timeline":
        from rollbook.retrieval.corpus.timeline import Timeline  # its patterns would slow every start

        _, case = self._find_case(case_id)
        about = _case_file(case) if (case / layout.CASE_FILE).exists() else None
        if about and about.problems:
            raise FaultyFile(case / layout.CASE_FILE, *about.problems)
        return Timeline(case_id, _timesteps(case), about.dates if about else {})

    def survey(self) -> Survey:
        """What the corpus says, and its faults. It reads every file."""
        return Survey(self.root)

    def content_hash(self) -> str:
        """Of what the corpus says, as in its lock. A faulty corpus has one too."""
        return self.survey().contents.hash

    def _case_folders(self) -> list[Path]:
        folders = [folder for split in SPLITS if is_folder(folder := self.root / split / "cases")]
        return [folder / entry.name for folder in folders for entry in layout.list_folder(folder) if entry.is_folder]

    def _find_case(self, case_id: str) -> tuple[str, Path]:
        is_plain_name = case_id not in ("", ".", "..") and "/" not in case_id
        places = [(split, self.root / split / "cases" / case_id) for split in SPLITS if is_plain_name]
        found = [(split, folder) for split, folder in places if is_folder(folder)]
        if len(found) > 1:
            raise InputError(f"case_id: {case_id!r} is in both train and eval of {self.root}")
        if not found:
            known = [folder.name for folder in self._case_folders()]
            raise InputError(f"case_id: {self.root} has no case {case_id!r}{did_you_mean(case_id, known)}")
        return found[0]


def _read(path: str | Path, last_page: int, folder: Path) -> str:
    layout.refuse_link_past(last_page, path, folder)
    return layout.read_plain_text(path)


def _instruction(path: Path, root: Path) -> str:
    """One in another encoding is a fault for `validate`, but does not stop a run."""
    layout.refuse_link_past(0, path, root)
    content = layout.read_plain_bytes(path)
    try:
        return decode_text(content, path)
    except InputError:
        return content.decode(errors="replace")


def _pages_folder(case: Path, timestep: int) -> Path:
    if timestep > 0 and is_folder(case / f"timestep-{timestep}"):
        return case / f"timestep-{timestep}" / "pages"
    known = _timesteps(case)
    if timestep in known:
        return case / "pages"
    names = [str(number) for number in known]
    if len(names) > _MOST_TIMESTEPS_NAMED:
        names[_MOST_TIMESTEPS_NAMED - 1 : -1] = ["..."]
    raise InputError(f"timestep: case {case.name!r} has no timestep {timestep}; it has {', '.join(names) or 'none'}")


def _timesteps(case: Path) -> Sequence[int]:
    """Timestep folders count if there are any; only then is `case.yaml` not needed."""
    entries = layout.list_folder(case)
    if folders := [number for entry in entries if entry.is_folder and (number := layout.timestep_number(entry.name))]:
        return sorted(folders)
    if not any(entry.name == layout.CASE_FILE for entry in entries):
        return ()
    parsed = _case_file(case)
    if not parsed.timesteps and parsed.problems:
        raise FaultyFile(case / layout.CASE_FILE, *parsed.problems)
    return parsed.timesteps or ()


def _case_file(case: Path) -> CaseFile:
    try:
        return parse_case_file(layout.read_plain_text(case / layout.CASE_FILE))
    except FaultyFile as error:
        raise FaultyFile(case / layout.CASE_FILE, *error.problems) from None

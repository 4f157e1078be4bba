"""A corpus in the gsj layout: `{train,eval}/cases/CASE/timestep-T/pages/page_NNNN.md`.

A snapshot is the only way out of this module for page text, and it is built from pages 1..T and nothing else.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from rollbook.schemas.config import Config
from rollbook.schemas.errors import ConfigurationError, InputError, did_you_mean
from rollbook.schemas.text import decode_text, read_bytes

SPLITS = ("train", "eval")


@dataclass(frozen=True)
class Page:
    number: int
    content: bytes
    text: str

    @property
    def file(self) -> str:
        """Its path in a workspace."""
        return f"md/{page_name(self.number)}"


@dataclass(frozen=True)
class Snapshot:
    """A case as it stood at a timestep. `instructions` are the corpus-wide files, by their path in a workspace."""

    case_id: str
    timestep: int
    split: str
    pages: tuple[Page, ...]
    instructions: dict[str, bytes]


def page_name(number: int) -> str:
    return f"page_{number:04d}.md"


class Corpus:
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
        split, case = self._find_case(case_id)
        folder = case / f"timestep-{timestep}"
        if not folder.is_dir():
            names = [path.name.removeprefix("timestep-") for path in case.glob("timestep-*")]
            known = ", ".join(sorted(names, key=lambda name: (len(name), name))) or "none"
            raise InputError(f"timestep: case {case_id!r} has no timestep {timestep}; it has {known}")
        pages = tuple(_read_page(folder / "pages" / page_name(number), number) for number in range(1, timestep + 1))
        files = [*self.root.glob("AGENTS.md"), *sorted(self.root.glob("skills/*/SKILL.md"))]
        instructions = {path.relative_to(self.root).as_posix(): read_bytes(path) for path in files}
        return Snapshot(case_id, timestep, split, pages, instructions)

    def _find_case(self, case_id: str) -> tuple[str, Path]:
        is_plain_name = Path(case_id).name == case_id and case_id != ".." and len(case_id.encode()) < 256
        places = [(split, self.root / split / "cases" / case_id) for split in SPLITS if is_plain_name]
        found = [(split, folder) for split, folder in places if folder.is_dir()]
        if len(found) > 1:
            raise InputError(f"case_id: {case_id!r} is in both train and eval of {self.root}")
        if not found:
            known = [path.name for path in self.root.glob("*/cases/*")]
            raise InputError(f"case_id: {self.root} has no case {case_id!r}{did_you_mean(case_id, known)}")
        return found[0]


def _read_page(path: Path, number: int) -> Page:
    content = read_bytes(path)
    return Page(number, content, decode_text(content, path))

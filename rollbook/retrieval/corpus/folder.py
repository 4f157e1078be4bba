"""A corpus in the gsj layout: `{train,eval}/cases/CASE/timestep-T/pages/page_NNNN.md`.

A snapshot is the only way out of this module for page text, and it is built from pages 1..T and nothing else.
"""

import hashlib
from pathlib import Path
from typing import Self

from rollbook.retrieval.snapshot import Page, Snapshot, page_name
from rollbook.schemas.config import Config
from rollbook.schemas.errors import ConfigurationError, InputError, did_you_mean
from rollbook.schemas.text import read_text

SPLITS = ("train", "eval")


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
        _, case = self._find_case(case_id)
        folder = case / f"timestep-{timestep}"
        if not folder.is_dir():
            names = [path.name.removeprefix("timestep-") for path in case.glob("timestep-*")]
            known = ", ".join(sorted(names, key=lambda name: (len(name), name))) or "none"
            raise InputError(f"timestep: case {case_id!r} has no timestep {timestep}; it has {known}")
        pages = tuple(Page(n, read_text(folder / "pages" / page_name(n))) for n in range(1, timestep + 1))
        files = [*self.root.glob("AGENTS.md"), *sorted(self.root.glob("skills/*/SKILL.md"))]
        instructions = {path.relative_to(self.root).as_posix(): read_text(path) for path in files}
        return Snapshot(case_id, timestep, pages, instructions)

    def split(self, case_id: str) -> str:
        return self._find_case(case_id)[0]

    def timesteps(self) -> dict[str, list[int]]:
        """Of every case, in order."""
        cases = sorted(self.root.glob("*/cases/*"), key=lambda case: case.name)
        return {case.name: sorted(int(path.name[9:]) for path in case.glob("timestep-*")) for case in cases}

    def content_hash(self) -> str:
        digest = hashlib.sha256()
        for path in sorted(self.root.rglob("*.md")):
            digest.update(path.read_bytes())
        return digest.hexdigest()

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

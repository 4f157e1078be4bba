"""A case as it stood at a timestep. Search and workspaces are made from a snapshot, and from nothing else."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol


def page_name(number: int) -> str:
    return f"page_{number:04d}.md"


@dataclass(frozen=True)
class Page:
    number: int
    text: str

    @property
    def file(self) -> str:
        """Its path in a workspace."""
        return f"md/{page_name(self.number)}"


@dataclass(frozen=True)
class Snapshot:
    """Texts are as `decode_text` gives them, so the way that a file was saved changes nothing."""

    case_id: str
    timestep: int
    pages: tuple[Page, ...]
    instructions: Mapping[str, str]  # the corpus-wide files, by their path in a workspace
    git_files: Mapping[str, bytes] = field(default_factory=dict)  # what makes a workspace a repository, by path

    @cached_property
    def content(self) -> dict[str, bytes]:
        """Pages and instructions, by their path in a workspace."""
        texts = {**self.instructions, **{page.file: page.text for page in self.pages}}
        return {path: texts[path].encode() for path in sorted(texts)}

    @cached_property
    def fingerprint(self) -> str:
        """Of `content`. Tasks store it, so its recipe is a stored format."""
        digest = hashlib.sha256()
        for path, content in self.content.items():
            digest.update(b"%s\0%d\0%s" % (path.encode(errors="surrogateescape"), len(content), content))
        return digest.hexdigest()[:16]


class SnapshotSource(Protocol):
    def snapshot(self, case_id: str, timestep: int) -> Snapshot:
        """As it is now. It blocks, may be called from several threads, and raises RollbookError."""

"""What one episode's tools can reach, and the evidence of what they did reach."""

import asyncio
from dataclasses import dataclass
from pathlib import Path

from rollbook.engine.sandbox import Sandbox
from rollbook.retrieval.search.index import SearchIndex
from rollbook.retrieval.snapshot import Snapshot
from rollbook.retrieval.workspace import Workspaces, remove
from rollbook.schemas.events import Workspace


class ToolError(Exception):
    """The model's own mistake. It is told, and the episode goes on."""


@dataclass(frozen=True)
class Case:
    snapshot: Snapshot
    index: SearchIndex


@dataclass
class Scope:
    """Fixed by the task. No argument of a tool can widen it."""

    case: Case | None
    workspaces: Workspaces
    sandbox: Sandbox | None
    search_hits: int
    max_output_bytes: int

    def __post_init__(self) -> None:
        self.searched_pages: set[int] = set()
        self._folder: Path | None = None

    def require_case(self) -> Case:
        if self.case is None:
            raise ToolError("this task has no case")
        return self.case

    async def folder(self) -> Path:
        """Made on first use, since many episodes only search."""
        if self._folder is None:
            self._folder = await asyncio.to_thread(self.workspaces.create, self.case.snapshot if self.case else None)
        return self._folder

    def evidence(self) -> Workspace | None:
        if self.case is None:
            return None
        pages = [page.number for page in self.case.snapshot.pages]
        searched = sorted(self.searched_pages)
        return Workspace(first_page=min(pages), last_page=max(pages), page_count=len(pages), searched_pages=searched)

    async def close(self) -> None:
        if self._folder is not None:
            await asyncio.to_thread(remove, self._folder)

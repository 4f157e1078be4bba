"""What one episode's tools can reach, and the evidence of what they did reach."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from rollbook.engine.gateway.conversation import ToolSchema
from rollbook.engine.journal import Journal
from rollbook.engine.sandbox.base import Furnishing, Room
from rollbook.retrieval.search.decisions import Decisions
from rollbook.retrieval.search.index import Hit, SearchIndex, case_status
from rollbook.retrieval.snapshot import Snapshot
from rollbook.schemas.events import Release, Task, Workspace
from rollbook.schemas.identity import WHOLE_GROUP, episode_seed
from rollbook.schemas.sections.sandbox import SandboxConfig

if TYPE_CHECKING:
    from rollbook.engine.coding.project import Project
    from rollbook.engine.robot.agent import Driver
    from rollbook.engine.services.session import Session

# Seconds. The engine ends an episode by a clock that stops while sampling is paused, so nothing else may time it.
# HTTP clients take no more than 2**31 ms.
UNTIL_STOPPED = 20 * 86_400.0


class ToolError(Exception):
    """The model's own mistake. It is told, and the episode goes on."""


@dataclass
class Case:
    """One episode's view of its case, for the built-in tools and over MCP alike."""

    snapshot: Snapshot
    index: SearchIndex | None  # None for an agent that cannot search
    searched_pages: set[int] = field(default_factory=set)

    async def search_case(self, query: str, k: int) -> list[Hit]:
        assert self.index is not None
        hits = await asyncio.to_thread(self.index.search, query, k)
        self.searched_pages.update(hit.page for hit in hits)
        return hits

    def case_status(self) -> dict[str, object]:
        return case_status(self.snapshot)

    def evidence(self) -> Workspace:
        pages = [page.number for page in self.snapshot.pages]
        return Workspace(
            first_page=min(pages),
            last_page=max(pages),
            page_count=len(pages),
            searched_pages=sorted(self.searched_pages),
            snapshot=self.snapshot.fingerprint,
        )


@dataclass(frozen=True)
class Playing:
    """The episode, for the parties to it that record steps of their own."""

    release: Release
    sample: int
    journal: Journal

    @property
    def task(self) -> Task:
        return self.release.task

    @property
    def seed(self) -> int:
        return self._seed_of(self.sample)

    @property
    def task_seed(self) -> int:
        """The same for its whole group."""
        return self._seed_of(WHOLE_GROUP)

    def _seed_of(self, sample: int) -> int:
        return episode_seed(self.release.seed, self.task.task_id, sample, self.task.epoch)


@dataclass
class Scope:
    """Fixed by the task. No argument of a tool can widen it."""

    case: Case | None
    decisions: Decisions | None
    open_room: Callable[["Scope", Furnishing], Awaitable[Room]]
    search_hits: int
    limits: SandboxConfig
    opened_room: Room | None = None
    written: dict[str, int] = field(default_factory=dict)  # bytes by path, where no disk of its own counts them
    agent_settings: dict[str, Any] | None = None  # as an outside agent says that it has them
    with_last_words: Callable[[str], str] = str  # adds the end of a program's output to a failure's message
    grader_output: list[str] = field(default_factory=list)
    roster: list[ToolSchema] = field(default_factory=list)  # the tools that its agent is handed
    session: "Session | None" = None  # with its agent's service, if that serves one of them or grades it
    task_id: str = ""
    off_the_clock: Callable[[], AbstractContextManager[None]] = nullcontext  # for a wait that is not its agent's doing
    episode: Playing | None = None
    env_rewards: dict[int, float] = field(default_factory=dict)  # by the agent's turn
    driver: "Driver | None" = None  # of its robot
    project: "Project | None" = None  # of a task that has a `workspace`

    @property
    def playing(self) -> Playing:
        assert self.episode is not None
        return self.episode

    def require_case(self) -> Case:
        if self.case is None:
            raise ToolError("this task has no case")
        return self.case

    async def room(self, extra: Furnishing | None = None) -> Room:
        """Made on first use, since many episodes only search. Only that use can ask for something `extra`."""
        if self.opened_room is None:
            self.opened_room = await self.open_room(self, extra or Furnishing())
        return self.opened_room

"""Sets each episode's scope: its case, its room, and what may reach in."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from rollbook.engine.artifacts import Kept, keep_artifacts
from rollbook.engine.cases import CaseChanged, Cases
from rollbook.engine.coding.commits import Commits
from rollbook.engine.coding.project import Project, load_project
from rollbook.engine.sandbox.base import Furnishing, Room, Sandbox
from rollbook.engine.sandbox.opening import allow_many_descriptors, configured_sandbox
from rollbook.engine.sandbox.unconfined import Unconfined
from rollbook.engine.scope import UNTIL_STOPPED, Case, Scope
from rollbook.infra.async_tools import in_thread
from rollbook.infra.blobs import RemoteStore, blob_store
from rollbook.infra.scratch import worker_folder
from rollbook.retrieval.corpus.folder import Corpus
from rollbook.retrieval.git.source import GitHost
from rollbook.retrieval.search.library import Library
from rollbook.retrieval.search.ranking import Mode
from rollbook.retrieval.snapshot import SnapshotSource
from rollbook.retrieval.workspace import starting_files
from rollbook.schemas.config import Config
from rollbook.schemas.errors import SandboxError
from rollbook.schemas.events import Attempt, Release, Task
from rollbook.schemas.recorded_settings import searches_lexically

if TYPE_CHECKING:
    from rollbook.engine.mcp_socket import McpSocket


@dataclass
class Stage:
    config: Config
    library: Library
    cases: Cases | None
    folders: Sandbox  # for agents that run no command
    sandbox: Sandbox
    commits: Commits
    mcp: "McpSocket | None" = None
    _being_edited: set[tuple[str, int | None]] = field(default_factory=set)

    async def objection(self, task: Task) -> str | None:
        if task.case_id is None:
            return None
        if self.cases is None:
            return f"{self.config.file.name} names no corpus"
        key = task.case_id, task.timestep
        try:
            await self.cases.snapshot(task)
        except CaseChanged as change:
            self._being_edited.add(key)
            return f"{change} than {'the git host' if self.config.git_host else 'the corpus'} has now"
        except Exception as error:
            # A host comes back and an edit gets done. Otherwise the episode meets this again, and fails alone.
            return str(error) if self.config.git_host or key in self._being_edited else None
        self._being_edited.discard(key)
        return None

    @asynccontextmanager
    async def scope(self, release: Release, attempt: Attempt) -> AsyncIterator[Scope]:
        task, case = release.task, None
        agent = self.config.agents[task.agent_name]
        if task.case_id is not None and self.cases is not None:
            mode: Mode = "lexical" if searches_lexically(release.config_json) else self.library.mode
            case = await self.cases.open(task, mode if agent.searches_case else None)
        project = await self._project(task, case)
        async with AsyncExitStack() as stack:

            async def open_room(scope: Scope, extra: Furnishing) -> Room:  # a closure over it would make a cycle
                if project:
                    project.check_beside(extra.mounts)
                files = project.plain if project else starting_files(case.snapshot if case else None)
                furnishing = Furnishing(files, task.image)
                if agent.mcp and self.mcp and case:
                    furnishing = stack.enter_context(
                        self.mcp.admitting(furnishing, case, attempt.episode_id, UNTIL_STOPPED)
                    )
                sandbox = self.sandbox if agent.runs_commands else self.folders
                with scope.off_the_clock() if project else nullcontext():
                    room = await stack.enter_async_context(sandbox.open(furnishing.plus(extra)))
                    if project:
                        await project.set_up(room)
                return room

            scope = Scope(case, self.library.decisions, open_room, agent.search_hits, self.config.sandbox)
            scope.project = project
            if project and not agent.is_program and agent.embodiment is None:  # those begin by opening it themselves
                await scope.room()
            yield scope

    async def _project(self, task: Task, case: Case | None) -> Project | None:
        if task.workspace_json is None:
            return None
        return await load_project(self.config, self.commits, task, starting_files(case.snapshot if case else None))

    async def keep_artifacts(self, scope: Scope, attempt: Attempt) -> Kept:
        if (room := scope.opened_room) is None:
            return Kept()
        with suppress(SandboxError):  # a room that has failed still has its files
            await room.halt()
        limit = self.config.sandbox.max_artifact_bytes
        try:
            return await in_thread(keep_artifacts, room.files, blob_store(self.config), attempt, limit)
        except OSError as error:
            raise SandboxError(f"the artifacts cannot be kept: {error}") from None

    async def prepare_search(self) -> None:
        agents = self.config.agents.values()
        if any((agent.searches_case and self.cases) or agent.reads_decisions for agent in agents):
            await asyncio.to_thread(self.library.prepare)


@asynccontextmanager
async def open_stage(config: Config) -> AsyncIterator[Stage]:
    """Checks all that is quick to check. `prepare_search` does the rest."""
    allow_many_descriptors()
    agents = config.agents.values()
    if isinstance(blobs := blob_store(config), RemoteStore):
        blobs.require_driver()
    async with AsyncExitStack() as stack:
        scratch = stack.enter_context(worker_folder(config.home / "work"))
        library = Library(config)
        stack.callback(library.close)
        source: SnapshotSource | None = None if config.git_host else Corpus.configured(config)
        if config.git_host:
            source = host = GitHost(config.git_host, scratch, config.file.parent)
            await in_thread(host.check)
        folders = Unconfined(config.sandbox, scratch)
        sandbox = await configured_sandbox(config, scratch) if any(a.runs_commands for a in agents) else folders
        stage = Stage(config, library, Cases(source, library) if source else None, folders, sandbox, Commits(scratch))
        if source and any(agent.mcp for agent in agents):
            from rollbook.engine.mcp_socket import open_mcp_socket  # the MCP package takes a second to import

            stage.mcp = await stack.enter_async_context(open_mcp_socket(library))
        yield stage

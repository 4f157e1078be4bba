"""One episode's copy of its task's `workspace`."""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from rollbook.engine.coding.commits import Commits
from rollbook.engine.coding.hidden import HiddenFiles
from rollbook.engine.sandbox.base import Room
from rollbook.engine.sandbox.last_words import run_for_last_words
from rollbook.infra.async_tools import in_thread
from rollbook.retrieval.workspace import MOUNT_POINT, OUT
from rollbook.schemas.config import Config
from rollbook.schemas.errors import EpisodeFailure, RollbookError, SandboxError
from rollbook.schemas.events import Task
from rollbook.schemas.files.text import without_controls
from rollbook.schemas.rows.places import repository_of
from rollbook.schemas.rows.workspace_agents import check_fit
from rollbook.schemas.rows.workspace_files import File, file_in, folders_of, overlaid
from rollbook.schemas.rows.workspaces import TaskWorkspace, checked_workspace

_KEPT = 2000  # characters of a failed set-up's output


class SetupFailed(EpisodeFailure):
    end_reason = "setup_error"


@dataclass(frozen=True)
class Project:
    workspace: TaskWorkspace
    plain: dict[str, bytes]  # what a room can be furnished with
    special: dict[str, File]  # what needs a mode, or is no file
    hidden: HiddenFiles

    def check_beside(self, mounts: Iterable[Path]) -> None:
        """A mount cannot be written, which hidden files would find out only after the whole episode."""
        for place in (str(each.relative_to(MOUNT_POINT)) for each in mounts if each.is_relative_to(MOUNT_POINT)):
            above, inside = {place, *folders_of(place)}, f"{place}/"
            for path in (*self.plain, *self.special, *self.hidden.files):
                if path in above or path.startswith(inside):
                    raise SetupFailed(
                        f"workspace: {path!r:.80} clashes with {place!r:.80}, which its agent mounts there."
                        " Give the agent that path as an absolute one, or rename it"
                    )

    async def set_up(self, room: Room) -> None:
        """`room` is new, and has the `plain` files."""
        try:
            await in_thread(room.files.finish, self.special)
            if self.workspace.setup:
                await self._run_setup(room)
            if self.workspace.test:
                await in_thread(self.hidden.note_hooks, room.files)
        except (OSError, ValueError) as error:
            raise SandboxError(f"the workspace cannot be made: {error}") from None

    async def _run_setup(self, room: Room) -> None:
        result, output = await run_for_last_words(room, self.workspace.setup, self.workspace.setup_timeout)
        if result.stopped or result.exit_status:
            ending = f"was stopped {result.stopped}" if result.stopped else f"exited with status {result.exit_status}"
            said = without_controls(output[-_KEPT:], keep="\n\t").strip()
            raise SetupFailed(f"workspace.setup {ending}" + (f": {said}" if said else ""))


async def load_project(config: Config, commits: Commits, task: Task, cases_files: dict[str, bytes]) -> Project:
    """Whoever routed the task may have had another configuration, or have checked nothing. Raises RollbookError."""
    agent, given = task.agent_name, json.loads(task.workspace_json or "{}")
    workspace = TaskWorkspace(**checked_workspace(given, task.case_id is not None) or {})
    check_fit(agent, config.agents[agent], workspace)

    async def committed(commit: str, paths: Sequence[str] = ()) -> dict[str, File]:
        if not commit:
            return {}
        source = repository_of(config, agent, workspace.repo)
        try:
            return await commits.files(source, commit, tuple(paths))
        except (RollbookError, OSError) as error:
            raise SetupFailed(f"workspace.repo: {workspace.repo!r:.200}: {error}") from None

    tree, later = await committed(workspace.commit), await committed(workspace.hidden_commit, workspace.hidden_paths)
    return await in_thread(_laid_out, workspace, tree, later, cases_files)


def _laid_out(
    workspace: TaskWorkspace, tree: dict[str, File], later: dict[str, File], case: dict[str, bytes]
) -> Project:
    if workspace.repo:  # a case from a git host has a repository of its own, which gives way
        case = {path: content for path, content in case.items() if not path.startswith(".git/")}
        ignored = "".join("/" + re.sub(r"[\\*?\[ ]", r"\\\g<0>", path) + "\n" for path in (f"{OUT}/", *case))
        case[".git/info/exclude"] = ignored.encode(errors="surrogateescape")
    own = {path: file_in(entry) for path, entry in workspace.files.items()}
    files = overlaid(tree, own | {path: File(content) for path, content in case.items()})
    hidden = overlaid(later, {path: file_in(entry) for path, entry in workspace.hidden_files.items()})
    return Project(
        workspace,
        plain={path: file.content for path, file in files.items() if file.kind in ("plain", "executable")},
        special={path: file for path, file in files.items() if file.kind != "plain"},
        hidden=HiddenFiles(hidden, workspace.hidden_paths),
    )

"""A reward from the task's own tests, which enter the workspace only once the agent has stopped."""

import errno
import re
from functools import partial

from rollbook.engine.coding.project import Project
from rollbook.engine.rewards.base import Submission
from rollbook.engine.rewards.command import grading_room, run_and_score
from rollbook.engine.scope import Scope
from rollbook.infra.async_tools import in_thread
from rollbook.schemas.rows.workspace_files import folders_of
from rollbook.schemas.sections.reward import RewardPart

_NO_PYTEST = re.compile(r"(python[\d.]*: No module named pytest|pytest: (command )?not found)\Z")
_NO_SCRIPT = re.compile(r"python[\d.]*: can't open file .(?:.*/)?(.*).: \[Errno 2\].*\Z")
_NO_TESTS = re.compile(r"^(=* ?no tests ran in .*|Ran 0 tests in .*\n\n(OK|NO TESTS RAN))\Z", re.MULTILINE)
_NO_PATH = re.compile(r"^ERROR: file or directory not found: (?:\./)?(.*?)/?(?:::|$)", re.MULTILINE)


async def hidden_tests(part: RewardPart, _: Submission, scope: Scope) -> float | None:
    if (project := scope.project) is None or not project.workspace.test:
        return None
    async with grading_room(scope) as room:
        await room.halt()
        try:
            await in_thread(project.hidden.enter, room.files)
        except OSError as error:
            would_fit = room.has_own_disk and project.hidden.size <= scope.limits.max_disk_bytes
            if error.errno != errno.ENOSPC or not would_fit:
                raise
            scope.grader_output.append(f"{part.label}: the agent left no room on the disk for the hidden files")
            return 0.0
        return await run_and_score(part, project.workspace.test, room, scope, partial(_why_not_run, project))


def _why_not_run(project: Project, output: str) -> str | None:
    """Slips in a task that would give every episode a 0, or with unittest a 1, whatever its agent did."""
    if _NO_PYTEST.search(output):
        return "the sandbox has no pytest where `test` looks for it; see docs/how-to/environment.md#use-pytest"
    hidden = project.hidden.files
    if script := _NO_SCRIPT.search(output):  # any other script may have been the agent's to write
        meant = next((path for path in hidden if path.rpartition("/")[2] == script[1]), None)
        return meant and f"it names its script by another path; the hidden file is {meant!r:.80}"
    if not hidden or not _NO_TESTS.search(output):
        return None
    if (absent := _NO_PATH.search(output)) and any(absent[1] in (path, *folders_of(path)) for path in project.plain):
        return None  # the agent has removed it
    return f"it finds no test; the hidden files lie at {', '.join(hidden)!r:.200}"

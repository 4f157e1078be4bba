"""A reward from the task's own tests, which enter the workspace only once the agent has stopped."""

import errno
import re

from rollbook.engine.rewards.base import Submission
from rollbook.engine.rewards.command import grading_room, run_and_score
from rollbook.engine.scope import Scope
from rollbook.infra.tasks import in_thread
from rollbook.schemas.reward_config import RewardPart

_NO_RUNNER = re.compile(r"\S*python[\d.]*: No module named pytest")  # its status is that of a failing test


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
        return await run_and_score(part, project.workspace.test, room, scope, cannot_run=_NO_RUNNER)

"""A reward from a command, run on the workspace as the agent left it. It is told nothing of the task."""

import math
import os
import re
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from rollbook.engine.rewards.base import Submission
from rollbook.engine.sandbox.base import Room
from rollbook.engine.sandbox.last_words import run_for_last_words
from rollbook.engine.scope import Scope
from rollbook.infra.async_tools import in_thread
from rollbook.infra.shell_syntax import syntax_error
from rollbook.schemas.config import Config
from rollbook.schemas.errors import GraderError, InputError, SandboxError
from rollbook.schemas.files.text import read_bytes
from rollbook.schemas.rows.workspace_files import File
from rollbook.schemas.sections.agent import AgentConfig
from rollbook.schemas.sections.reward import RewardPart

_CANNOT_RUN = (126, 127)  # a shell's statuses for a program that is not executable, or not there
_KEPT = 1000  # characters of its output, in the episode's record
_MAX_FILES_BYTES = 32 * 2**20
_CHECKS = re.compile(r"(?<![\w./$~-])((?:\./)?\w[\w./-]*\.(?:py|sh|[mc]?js|pl|rb)|(?<=pytest )tests?)(?![\w.-])")


class Command:
    def __init__(self, config: Config, agent: AgentConfig, part: RewardPart) -> None:
        """Raises InputError if it could only ever fail."""
        if error := syntax_error(part.command):
            raise InputError(error)
        self._part = part
        self._files = _read_files(config.agent_folder, part.files or [])
        if part.files is None and (name := _left_outside(config.agent_folder, agent, part.command)):
            raise InputError(
                f"{name} is beside the configuration, but not in the sandbox. Add `files: [{name}]` to copy it in once"
                " the agent has stopped, or `files: []` if the agent is to write it"
            )

    async def __call__(self, _: Submission, scope: Scope) -> float:
        part = self._part
        async with grading_room(scope) as room:
            if part.files:
                await room.halt()
                await in_thread(room.files.put, self._files, part.files)
            return await run_and_score(part, part.command, room, scope)


@asynccontextmanager
async def grading_room(scope: Scope) -> AsyncIterator[Room]:
    """Whatever goes wrong with the room fails the grade."""
    try:
        yield await scope.room()
    except (SandboxError, OSError) as error:
        raise GraderError(f"could not run: {error}") from None


async def run_and_score(
    part: RewardPart, command: str, room: Room, scope: Scope, why_not_run: Callable[[str], str | None] | None = None
) -> float:
    """`why_not_run` reads the end of its output, for what its exit status does not tell from a test's result."""
    result, output = await run_for_last_words(room, command, part.timeout)
    scope.grader_output.append(f"{part.label}: exit status {result.exit_status}\n{output[-_KEPT:]}".rstrip())
    last_line = output.rpartition("\n")[2]
    ending = f"exit status {result.exit_status}, last line {last_line[-200:]!r}"
    if result.stopped:
        raise GraderError(f"was stopped {result.stopped}")
    if cause := why_not_run and why_not_run(output):
        raise GraderError(f"could not run: {cause}")
    if result.exit_status in _CANNOT_RUN:
        raise GraderError(f"could not run: {ending}")
    if part.score == "status":
        return float(result.exit_status == 0)
    with suppress(ValueError):  # `grep -c` prints its 0 with status 1, but a signal means that it did not finish
        if math.isfinite(number := float(last_line)) and 0 <= result.exit_status < 128:
            return number
    raise GraderError(f"did not end by printing a finite number: {ending}")


def _read_files(folder: Path, names: list[str]) -> dict[str, File]:
    files, size = {}, 0
    for path in (folder / name for name in names):
        for file in sorted(filter(Path.is_file, path.rglob("*"))) if path.is_dir() else [path]:
            if (size := size + (file.stat().st_size if file.exists() else 0)) > _MAX_FILES_BYTES:
                raise InputError(f"its `files` hold more than {_MAX_FILES_BYTES >> 20} MiB")
            content, is_executable = read_bytes(file), os.access(file, os.X_OK)
            files[str(file.relative_to(folder))] = File(content, "executable" if is_executable else "plain")
    return files


def _left_outside(folder: Path, agent: AgentConfig, command: str) -> str | None:
    """Python's status for a missing script would pass for a failing test in every episode."""
    shown = [*agent.mounts, *map(Path, _CHECKS.findall(str(agent.command)))]
    for name in map(Path, _CHECKS.findall(command)):
        if os.path.exists(folder / name) and not any(map(name.is_relative_to, shown)):  # noqa: PTH110  It never raises.
            return str(name)
    return None

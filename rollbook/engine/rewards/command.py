"""A reward from a command, run on the workspace as the agent left it. It is told nothing of the task."""

import math
import shutil
import subprocess
from contextlib import suppress

from rollbook.engine.rewards.base import Submission
from rollbook.engine.scope import Scope
from rollbook.schemas.errors import GraderError, SandboxError
from rollbook.schemas.reward_config import RewardPart

_CANNOT_RUN = (126, 127)  # a shell's statuses for a program that is not executable, or not there
_TAIL_BYTES = 4096


def syntax_error(command: str) -> str | None:
    """A shell's status for one would pass for a failing test in every episode. Nothing is run."""
    if (bash := shutil.which("bash")) is None:
        return None
    read = subprocess.run([bash, "-n", "-O", "extglob"], input=command.encode(), capture_output=True, env={})
    complaint = read.stderr.decode(errors="replace").partition("\n")[0].removeprefix(f"{bash}: ")
    return complaint if read.returncode else None


async def run_command(part: RewardPart, _: Submission, scope: Scope) -> float:
    tail = bytearray()

    def keep(chunk: bytes) -> None:
        tail[:] = (tail + chunk)[-_TAIL_BYTES:]

    try:
        result = await (await scope.room()).run(part.command, part.timeout, keep)
    except SandboxError as error:
        raise GraderError(f"could not run: {error}") from None
    last_line = tail.decode(errors="replace").rstrip().rpartition("\n")[2]
    ending = f"exit status {result.exit_status}, last line {last_line[-200:]!r}"
    if result.stopped:
        raise GraderError(f"was stopped {result.stopped}")
    if result.exit_status in _CANNOT_RUN:
        raise GraderError(f"could not run: {ending}")
    if part.score == "status":
        return float(result.exit_status == 0)
    with suppress(ValueError):  # `grep -c` prints its 0 with status 1, but a signal means that it did not finish
        if math.isfinite(number := float(last_line)) and 0 <= result.exit_status < 128:
            return number
    raise GraderError(f"did not end by printing a finite number: {ending}")

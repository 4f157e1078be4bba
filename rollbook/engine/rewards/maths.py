"""Mathematical equivalence, by math-verify, in processes that can be killed: a model can write 9**9**9**9."""

import json
import os
import select
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

from rollbook.engine.rewards.base import answers_of, as_text
from rollbook.engine.user_code.plugins import UserCode
from rollbook.schemas.errors import GraderError

CPU_SECONDS = 5.0

_PATIENCE_SECONDS = 300  # for a helper that gets no CPU time at all
_PROGRAM = Path(__file__).with_name("math_helper.py")


class _Helper:
    def __init__(self) -> None:
        lifeline, self._lifeline = os.pipe()
        wanted = {name: value for name, value in os.environ.items() if name.startswith(("PYTHON", "LD_", "HOME"))}
        try:
            self.process = subprocess.Popen(
                [sys.executable, "-P", str(_PROGRAM), str(lifeline)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                env=wanted | {"PYTHONHASHSEED": "0"},
                pass_fds=[lifeline],
                start_new_session=True,  # or Ctrl-C would fail the episodes that it should only interrupt
            )
        except OSError:
            os.close(self._lifeline)
            raise
        finally:
            os.close(lifeline)

    def compare(self, reply: str, answers: list[str]) -> tuple[bool | None, bool | None]:
        """Whether the answers can be read, and whether the reply is one of them. None once the process has ended."""
        assert self.process.stdin is not None
        with suppress(BrokenPipeError):
            self.process.stdin.write(json.dumps([reply, answers, CPU_SECONDS]).encode() + b"\n")
            self.process.stdin.flush()
        readable = self._read()
        return readable, None if readable is None else self._read()

    def _read(self) -> bool | None:
        assert self.process.stdout is not None
        waiting = select.poll()
        waiting.register(self.process.stdout, select.POLLIN)
        digit = os.read(self.process.stdout.fileno(), 1) if waiting.poll(_PATIENCE_SECONDS * 1000) else b""
        return {b"0": False, b"1": True}.get(digit)

    def end(self) -> int:
        with suppress(BrokenPipeError), self.process:
            self.process.kill()
        os.close(self._lifeline)
        return self.process.wait()


class _Helpers:
    """Started as they are needed, and shared by every engine in this process."""

    def __init__(self) -> None:
        self._places = threading.Semaphore(min(max(os.cpu_count() or 0, 2), 8))
        self._idle: list[_Helper] = []

    def compare(self, reply: str, answers: list[str]) -> float:
        with self._places:
            helper = self._take()
            readable, is_right = helper.compare(reply, answers)
            if is_right is not None:
                self._idle.append(helper)
            elif (status := helper.end()) != -signal.SIGPROF:
                raise GraderError(f"lost its helper process, which ended with status {status}")
        if not readable:
            raise GraderError(f"cannot read the task's answer as mathematics: {' or '.join(answers)!r:.100}")
        return float(bool(is_right))

    def _take(self) -> _Helper:
        with suppress(IndexError):
            while (helper := self._idle.pop()).process.poll() is not None:
                helper.end()
            return helper
        return _Helper()


_compare = UserCode(_Helpers().compare)


async def equivalent(reply: str, answer: object) -> float | None:
    answers = answers_of(answer)
    if any(isinstance(each, dict | bool) for each in answers):
        raise GraderError(f"cannot read the task's answer as mathematics: {as_text(answer):.100}")
    return await _compare(reply, list(map(as_text, answers))) if answers else None

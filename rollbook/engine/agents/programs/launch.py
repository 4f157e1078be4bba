"""One run of a program in a room: what it is handed, and what it reports.

Everything goes in as files, since anyone on the machine can read a command's arguments. Reports come back as marked
lines of its output, so that the settings are read before the model has had a turn in which to change them.
"""

import asyncio
import json
import re
import secrets
import shlex
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from rollbook.engine.sandbox.base import Room
from rollbook.engine.sandbox.forwarder import forwarder_files
from rollbook.infra.async_tools import alongside, in_thread
from rollbook.schemas.errors import AgentError, SandboxError
from rollbook.schemas.files.text import without_controls

_FOLDER = ".rollbook-agent"
_TAIL_BYTES = 2000
_MAX_REPORT_BYTES = 32 * 2**20
_SHORTEST_SECRET = 8
_NOT_FOUND = re.compile("No module named|Cannot find (module|package)|No such file or directory")
_UNSEEN = (
    "The sandbox has only the system's programs and the agent's `mounts`. "
    "For a virtual environment's packages, name its Python by path."
)
_NOT_CONNECTED = re.compile(
    "Connection refused|Network is unreachable|failure in name resolution|Name or service not known"
    "|Could not resolve host|Failed to connect to|ECONNREFUSED|ENETUNREACH|ENOTFOUND|EAI_AGAIN"
)
_NO_NETWORK = (
    "The sandbox reaches only the gateway and `sandbox.hosts`, even on this machine. "
    "The tools of the agent's `service` are called at $OPENAI_BASE_URL/tool_calls."
)
_ERROR_LINE = re.compile(r"^[\w.]*(?:Error|Exception)\b.{0,200}", re.MULTILINE)  # as Python, Node and Java print one

Report = Callable[[dict[str, Any]], object]


@dataclass(frozen=True)
class Program:
    """What a kind of agent comes down to."""

    line: str  # for the shell
    trial: str  # a line that fails, saying why, if `line` could not work. It must not ask the model anything
    mounts: Mapping[Path, Path]
    files: Mapping[str, str] = field(default_factory=dict)  # by name in $ROLLBOOK_FOLDER
    environment: dict[str, str] = field(default_factory=dict)


@cache
def inside_file(name: str) -> str:
    return (Path(__file__).parent / "inside" / name).read_text()


def or_fail(check: str, fault: str) -> str:
    """A line of a trial."""
    return f"{check} || {{ printf '%s\\n' {shlex.quote(fault)}; exit 1; }}\n"


def folder_in(room: Room) -> str:
    return f"{room.temporary_path}/{_FOLDER}"


class Output:
    """Parts the reports from the rest, of which it keeps the end."""

    def __init__(self, report: Report, hidden: list[str], *, is_confined: bool = True) -> None:
        self.mark = f"report-{secrets.token_hex(8)}:"
        self.forwarder_ended = asyncio.Event()
        self._report = report
        self._advice = {_NOT_FOUND: _UNSEEN, _NOT_CONNECTED: _NO_NETWORK} if is_confined else {}
        self._hidden = [text for text in hidden if len(text) >= _SHORTEST_SECRET]
        self._kept_bytes = _TAIL_BYTES + max((len(text.encode()) for text in self._hidden), default=0)
        self._unread = bytearray()
        self._tail = b""
        self._is_cut = False

    def take(self, chunk: bytes) -> None:
        mark, unread = self.mark.encode(), self._unread
        unread += chunk
        while (start := unread.find(mark)) >= 0:
            self._pass_over(start)
            if (end := unread.find(b"\n")) < 0 and len(unread) <= _MAX_REPORT_BYTES:
                return
            self._pass_over(0 if end >= 0 and self._understood(unread[len(mark) : end]) else len(mark))
        self._pass_over(max(0, len(unread) - len(mark)))

    def _understood(self, line: bytearray) -> bool:
        """`env` prints the mark too."""
        with suppress(ValueError, RecursionError):
            if isinstance(fields := json.loads(line), dict):
                del self._unread[: len(self.mark) + len(line) + 1]
                if fields.get("forwarder_ended"):
                    self.forwarder_ended.set()
                self._report(fields)
                return True
        return False

    def _pass_over(self, count: int) -> None:
        self._is_cut |= len(self._tail) + count > self._kept_bytes
        self._tail = (self._tail + self._unread[:count])[-self._kept_bytes :]
        del self._unread[:count]

    def explain(self, what: str) -> str:
        """`what` with the last words, for the log. The error in a traceback comes first, since lists show one line."""
        text = (self._tail + self._unread[: self._kept_bytes]).decode(errors="replace")
        for secret in self._hidden:
            text = text.replace(secret, "*" * len(secret))
        is_cut, text = self._is_cut or len(text) > _TAIL_BYTES, text[-_TAIL_BYTES:].strip()
        text = without_controls(text.split("\n", 1)[-1] if is_cut else text, keep="\n\t").strip()
        error = [line for line in _ERROR_LINE.findall(text)[-1:] if not text.startswith(line)]
        advice = [words for sign, words in self._advice.items() if sign.search(text)]
        return f"{what}: " + "\n".join([*error, text, *advice]) if text else what


async def launch(
    room: Room, line: str, files: Mapping[str, str], environment: Mapping[str, str], seconds: float, output: Output
) -> None:
    """Raises AgentError unless the program exits with 0, and SandboxError if its forwarder fails."""
    exports = "".join(f"export {name}={shlex.quote(value)}\n" for name, value in environment.items())
    handed = {**forwarder_files(), "launch.sh": inside_file("launch.sh"), "program.sh": f"{exports}{line}\n", **files}

    def hand_over() -> None:
        for name, text in handed.items():
            room.temporary.write(f"{_FOLDER}/{name}", text.encode(errors="replace"))

    def check_forwarder() -> None:
        if output.forwarder_ended.is_set():
            raise SandboxError(output.explain("the forwarder from the sandbox to the gateway has ended"))

    async def watch_forwarder() -> None:
        await output.forwarder_ended.wait()
        check_forwarder()

    try:
        await in_thread(hand_over)
    except OSError as error:
        raise SandboxError(f"the task cannot be handed to the program: {error}") from None
    start = f"export ROLLBOOK_FOLDER={shlex.quote(folder_in(room))} ROLLBOOK_MARK={output.mark}"
    async with alongside(watch_forwarder()):
        result = await room.run(f'{start}; . "$ROLLBOOK_FOLDER/launch.sh"', seconds, output.take)
    if result.stopped:
        raise AgentError(output.explain(f"the program was stopped {result.stopped}"))
    check_forwarder()
    if result.exit_status:
        raise AgentError(output.explain(f"the program exited with status {result.exit_status}"))

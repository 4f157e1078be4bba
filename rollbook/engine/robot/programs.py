"""Runs one of a model's programs, answers its calls, and says how it ended."""

import asyncio
import inspect
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from rollbook.engine.portable.run_program import REFUSED_STATUS
from rollbook.engine.robot.api import METHODS, RobotApi
from rollbook.engine.robot.channel import EpisodeOver
from rollbook.engine.robot.interpreter import Interpreter
from rollbook.engine.robot.shield import Refused
from rollbook.engine.robot.socket_door import Connection, SocketDoor
from rollbook.engine.robot.watchdog import Watchdog
from rollbook.engine.sandbox.base import CommandResult, Room
from rollbook.engine.scope import UNTIL_STOPPED, ToolError
from rollbook.engine.services.hosting import ServiceRefusal
from rollbook.engine.services.seats import OnLoading
from rollbook.infra.async_tools import alongside, in_thread
from rollbook.schemas.phrases import counted
from rollbook.schemas.sections.sandbox import SandboxConfig

OVER = "the evaluator has ended the episode"

_PARAMETERS = {name: inspect.signature(getattr(RobotApi, name)).parameters.keys() - {"self"} for name in METHODS}
_LAST_SECONDS = 2.0  # after the episode's end, in which a program may still read its outcome


class _Output:
    """Its start and its end, where a traceback is."""

    def __init__(self, limit: int) -> None:
        self._half = max(limit // 2, 1)
        self._head = self._tail = b""
        self._size = 0

    def take(self, chunk: bytes) -> None:
        room = self._half - len(self._head)
        self._head, self._tail = self._head + chunk[:room], (self._tail + chunk[room:])[-self._half :]
        self._size += len(chunk)

    def __str__(self) -> str:
        gap = b"\n[output truncated]\n" if self._size > 2 * self._half else b""
        return (self._head + gap + self._tail).decode(errors="replace").rstrip()


class Program:
    def __init__(self, api_for: Callable[[OnLoading], RobotApi], limits: SandboxConfig) -> None:
        self.fault: str | None = None  # as an end reason
        self._watchdog = Watchdog(limits.command_timeout)
        self._api = api_for(self._watchdog.paused)
        self._output = _Output(limits.max_output_bytes)
        self._refusal: Refused | None = None  # its latest

    async def run(self, code: str, room: Room, interpreter: Interpreter, door: SocketDoor) -> str:
        """What the model is told. Raises ToolError with that if the program failed, or EpisodeFailure."""
        channel, result = self._api.channel, None
        if channel.ended.is_set():
            return f"[The program was not run: {OVER}]"
        ticks_before = channel.ticks
        with door.admitting() as (token, arrival):
            try:
                line = await in_thread(interpreter.hand_over, room, code, token)
            except OSError as error:
                raise ToolError(f"the program cannot be put in /tmp: {error.strerror or error}") from None
            try:
                async with self._watchdog.watching(), alongside(self._serve(arrival), self._follow_the_episode()):
                    result = await room.run(line, UNTIL_STOPPED, self._output.take)
            except TimeoutError:
                await room.halt()
        self.fault, cause = self._ending(result)
        ticks = channel.ticks - ticks_before
        after = f"after {counted(ticks, 'tick')}"
        if self.fault:
            raise ToolError(f"{after}, the program {cause}\n{self._output}".rstrip())
        return f"{self._output}\n[The program ended {after}{cause}]".lstrip("\n")

    def _ending(self, result: CommandResult | None) -> tuple[str | None, str]:
        if result is None and not self._api.channel.ended.is_set():
            return "program_hung", f"was stopped, having gone {self._watchdog.seconds:g} seconds without a tick"
        if result is not None and result.stopped:
            return "program_crashed", f"was stopped {result.stopped}"
        if result is not None and result.exit_status == REFUSED_STATUS and self._refusal:
            return "action_refused", f"sent an action that the shield refused: {self._refusal}"
        if result is not None and result.exit_status:
            return "program_crashed", f"failed with exit status {result.exit_status}"
        return None, f": {OVER}" if self._api.channel.ended.is_set() else ""

    async def _follow_the_episode(self) -> None:
        await self._api.channel.ended.wait()
        self._watchdog.run_out_in(_LAST_SECONDS)

    async def _serve(self, arrival: "asyncio.Future[Connection]") -> None:
        connection = await arrival
        self._watchdog.restart()
        with suppress(EOFError):
            while True:
                await connection.reply(await self._answer(connection))

    async def _answer(self, connection: Connection) -> dict[str, Any]:
        try:
            return {"result": await self._call(await connection.request())}
        except Refused as refusal:
            self._refusal = refusal
            return {"error": "refused", "message": str(refusal)}
        except EpisodeOver:
            return {"error": "over", "message": OVER}
        except (ToolError, ServiceRefusal) as error:
            return {"error": "other", "message": str(error)}

    async def _call(self, request: Any) -> Any:
        match request:
            case [str(name), dict(arguments)] if arguments.keys() == _PARAMETERS.get(name):
                method = getattr(self._api, name)
            case _:
                raise ToolError("that is no call of the Robot API")
        if name != "tick":
            return await method(**arguments)
        with self._watchdog.paused(then_restarts=True):  # but not for a refused tick, which could be sent for ever
            return await method(**arguments)

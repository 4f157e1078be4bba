"""An instance in a process of its own. Calls and answers are lines of JSON, and the end of the calls ends it."""

import asyncio
import json
import os
import sys
from dataclasses import asdict
from typing import Any

from rollbook.engine.envs.host import Host
from rollbook.engine.envs.instance import Answer, Method, Recipe
from rollbook.engine.envs.results import MAX_OBSERVATION
from rollbook.schemas.errors import EnvError, EnvTimeout

_IMPORT_SECONDS = 300.0  # a worker's episodes all start at once, and `env.timeout` is meant for a step
_LONGEST_LINE = 13 * MAX_OBSERVATION  # JSON spells a character in up to 12 bytes
# With the worker's own import path, on which Rollbook may not be installed.
_PROGRAM = "import sys; sys.path[:] = sys.argv[1:]; del sys.argv[1:]; import rollbook.engine.envs.child as c; c.main()"


class InProcess(Host):
    def __init__(self, name: str, seconds: float, recipe: Recipe) -> None:
        super().__init__(name, seconds)
        self._recipe = recipe
        self._process: asyncio.subprocess.Process | None = None
        self._has_died = False

    async def start(self, seed: int) -> None:
        try:
            self._process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-c", _PROGRAM, *map(str, sys.path)),
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                limit=_LONGEST_LINE,
                env={"PYTHONHASHSEED": "0", **os.environ},  # a set's order must be the same after a resume
                start_new_session=True,  # or Ctrl-C would fail the episodes that it should only interrupt
            )
        except OSError as error:
            raise EnvError(f"no process could be started for {self._name}: {error.strerror}") from None
        self._answer = imported = self._ask([asdict(self._recipe), seed])
        if not await self._is_idle_within(patience := max(self._seconds, _IMPORT_SECONDS)):
            raise EnvTimeout(f"{self._name} was not imported within {patience:g} s")
        await self._result("make", imported)
        await self.call("make")

    def _send(self, method: Method, *arguments: Any) -> "asyncio.Future[Answer]":
        return self._ask([method, *arguments])

    def _ask(self, request: list[Any]) -> "asyncio.Future[Answer]":
        assert self._process and self._process.stdin and self._process.stdout
        if not self._process.stdin.is_closing():
            self._process.stdin.write(json.dumps(request).encode() + b"\n")
        return asyncio.create_task(self._read(self._process.stdout))

    async def _read(self, answers: asyncio.StreamReader) -> Answer:
        try:
            value, fault, self._has_died = json.loads(await answers.readline())
        except ValueError:
            value, fault, self._has_died = None, "lost its process", True
        return value, fault

    async def end(self) -> None:
        if (process := self._process) is None:
            return
        assert process.stdin and process.stdout
        try:
            if await self._ends_by_itself() and not self._has_died:
                await self.call("close")
        finally:
            process.stdin.transport.abort()  # `close` would wait for it to read what is left
            if self._answer:
                await asyncio.wait([self._answer])
            await process.stdout.read()
            await process.wait()

"""Where an instance lives, as the worker's loop sees it: one call at a time, each of which may be given up."""

import asyncio
import time
from abc import ABC, abstractmethod
from typing import Any

from rollbook.engine.envs.instance import Answer, Method
from rollbook.schemas.errors import EnvError, EnvTimeout

_LAST_CHANCE_SECONDS = 3.0  # most calls that an episode's end cuts off are sound, and nearly over


class Host(ABC):
    def __init__(self, name: str, seconds: float) -> None:
        self._name = name
        self._seconds = seconds
        self._answer: asyncio.Future[Answer] | None = None  # to the latest call
        self._due_at = 0.0
        self._is_making = False

    @abstractmethod
    async def start(self, seed: int) -> None:
        """Raises EnvError. It must be ended even then."""

    @abstractmethod
    def _send(self, method: Method, *arguments: Any) -> "asyncio.Future[Answer]": ...

    @abstractmethod
    async def end(self) -> None:
        """Closes the instance, whatever it is doing. Raises EnvError if that fails."""

    async def call(self, method: Method, *arguments: Any) -> Any:
        """Raises EnvError."""
        return await self._result(method, self._send(method, *arguments))

    async def _result(self, method: Method, answer: "asyncio.Future[Answer]") -> Any:
        self._answer, subject = answer, self._name if method == "make" else f"{method} of {self._name}"
        self._due_at, self._is_making = time.monotonic() + self._seconds, method == "make"
        if not await self._is_idle_within(self._seconds):
            raise EnvTimeout(f"{subject} ran past `env.timeout`, {self._seconds:g} s")
        value, fault = answer.result()
        if fault is not None:
            raise EnvError(f"{subject} {fault}".encode(errors="replace").decode())
        return value

    async def _ends_by_itself(self) -> bool:
        """The call that is under way, if any. A constructor gets all its time, since only a whole instance closes."""
        left = self._due_at - time.monotonic()
        return await self._is_idle_within(left if self._is_making else min(left, _LAST_CHANCE_SECONDS))

    async def _is_idle_within(self, seconds: float) -> bool:
        if self._answer is not None and not self._answer.done():
            await asyncio.wait([self._answer], timeout=seconds)
        return self._answer is None or self._answer.done()

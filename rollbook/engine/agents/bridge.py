"""Carries a user's agent's calls from its thread to the worker's loop, until its episode ends."""

import asyncio
import concurrent.futures
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

from rollbook.engine.dialects.wire import Json
from rollbook.engine.gateway.conversation import Refusal
from rollbook.infra.async_tools import mark_seen


class Bridge:
    def __init__(self) -> None:
        self.failure: Exception | None = None  # of the infrastructure
        self._loop = asyncio.get_running_loop()
        self._calls: set[asyncio.Task[Any]] = set()
        self._agent: asyncio.Task[Any] | None = None
        self._closed = False

    def awaited_by(self, agent: asyncio.Task[Any] | None) -> None:
        self._agent = agent
        if self._closed:
            raise asyncio.CancelledError

    def call(self, work: Callable[[], Coroutine[Any, Any, Json]]) -> Any:
        """Gives the result to a plain agent, and something to await to an async one."""
        if self._closed:
            raise asyncio.CancelledError  # which a loop that retries on any Exception does not catch
        result = asyncio.run_coroutine_threadsafe(self._run(work), self._loop)
        if asyncio._get_running_loop():
            return asyncio.shield(asyncio.wrap_future(result))  # a command that was given up on must still end
        try:
            return result.result()
        except concurrent.futures.CancelledError:
            raise asyncio.CancelledError from None

    async def _run(self, work: Callable[[], Coroutine[Any, Any, Json]]) -> Json:
        if self._closed or (task := asyncio.current_task()) is None:
            raise asyncio.CancelledError
        self._calls.add(task)
        task.add_done_callback(mark_seen)
        try:
            return await work()
        except Exception as error:
            if not isinstance(error, Refusal):
                self.failure, self._closed = self.failure or error, True
            raise
        finally:
            self._calls.discard(task)

    async def close(self) -> None:
        self._closed = True
        if self._agent is not None:
            with suppress(RuntimeError):  # its loop has ended
                self._agent.get_loop().call_soon_threadsafe(self._agent.cancel)
        if calls := [call for call in self._calls if call.cancel()]:
            await asyncio.wait(calls)

"""Taking turns at a service. A resident one has a seat of its own, and the swap group shares one."""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from contextlib import AbstractContextManager
from typing import Any, Protocol

from rollbook.engine.portable.host import Pieces
from rollbook.engine.services.client import ServiceFailed
from rollbook.engine.services.connection import Connection
from rollbook.infra.async_tools import mark_seen

logger = logging.getLogger(__name__)

OnLoading = Callable[[], AbstractContextManager[object]]


class Occupant(Protocol):
    """What a seat's services are run by."""

    def is_ready(self, name: str) -> bool: ...

    async def load(self, name: str) -> Connection:
        """Raises ServiceFailed."""

    async def discard(self) -> None:
        """After a failed call."""


class Seat:
    """One call at a time, in the order of arrival, so none starves.

    A turn is a task of its own, which a caller's cancellation does not reach. So a load is never left half done,
    and the next call is not timed while the service still works on an abandoned one.
    """

    def __init__(self, occupant: Occupant) -> None:
        self._occupant = occupant
        self._lock = asyncio.Lock()
        self._turns: set[asyncio.Task[Any]] = set()
        self.is_closed = False

    async def call(self, name: str, request: Pieces, on_loading: OnLoading) -> Any:
        """Raises ServiceRefusal or ServiceFailed."""
        if self.is_closed:
            raise ServiceFailed("has been stopped")
        must_wait = not all(turn.done() for turn in self._turns) or not self._occupant.is_ready(name)
        began, answer = asyncio.Event(), asyncio.get_running_loop().create_future()

        def end(_: object) -> None:
            began.set()
            if not answer.done():
                answer.set_exception(ServiceFailed("has been stopped"))

        self.take_turn(lambda: self._serve(name, request, began, answer)).add_done_callback(end)
        try:
            if must_wait:
                with on_loading():
                    await began.wait()
            return await answer
        finally:
            answer.cancel()
            mark_seen(answer)

    def take_turn(self, work: Callable[[], Coroutine[Any, Any, object]]) -> "asyncio.Task[None]":
        async def in_turn() -> None:
            async with self._lock:
                if not self.is_closed:
                    await work()

        turn = asyncio.create_task(in_turn())
        self._turns.add(turn)
        turn.add_done_callback(self._turns.discard)
        return turn

    async def _serve(self, name: str, request: Pieces, began: asyncio.Event, answer: "asyncio.Future[Any]") -> None:
        try:
            if answer.done():  # its caller has left
                return
            connection = await self._occupant.load(name)
            began.set()
            result = None if answer.done() else await connection.call(request)
        except Exception as error:
            if not answer.done():
                answer.set_exception(error)
            if isinstance(error, ServiceFailed) and began.is_set():
                logger.warning("The service %s %s", name, error)
                await self._occupant.discard()
        else:
            if not answer.done():
                answer.set_result(result)

    async def close(self) -> None:
        self.is_closed = True
        for turn in self._turns:
            turn.cancel()
        await asyncio.gather(*self._turns, return_exceptions=True)

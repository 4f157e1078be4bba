"""What answers in a seat: an outside server, or processes that are started, swapped and replaced."""

import asyncio
import logging
from contextlib import AsyncExitStack

import aiohttp

from rollbook.engine.services.client import ServiceFailed
from rollbook.engine.services.connection import Connection
from rollbook.engine.services.process import Launcher, Running
from rollbook.engine.services.seats import Seat
from rollbook.schemas.errors import ConfigurationError

logger = logging.getLogger(__name__)

_EXIT_SECONDS = 0.5  # for a process that has dropped a call to be seen to end, so that the log can say how


class Outside:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def is_ready(self, name: str) -> bool:
        return True

    async def load(self, name: str) -> Connection:
        return self._connection

    async def discard(self) -> None:
        pass


class Processes:
    """Runs one of its services at a time."""

    def __init__(self, launchers: dict[str, Launcher], http: aiohttp.ClientSession, is_resident: bool) -> None:
        self.seat = Seat(self)
        self._launchers, self._http, self._is_resident = launchers, http, is_resident
        self._stack = AsyncExitStack()
        self._loaded: tuple[str, Running, Connection] | None = None
        self._may_restart = True  # once for each call, so that one that keeps dying by itself is left to rest

    def is_ready(self, name: str) -> bool:
        return self._loaded is not None and self._loaded[0] == name and self._loaded[1].is_alive

    async def start(self, name: str) -> tuple[Running, Connection]:
        """Raises ConfigurationError."""
        await self._unload()
        launcher = self._launchers[name]
        running = await self._stack.enter_async_context(launcher.serving())
        url = f"http://127.0.0.1:{running.report['port']}"
        connection = Connection(self._http, url, launcher.token, launcher.settings.timeout)
        self._loaded = name, running, connection
        running.ending.add_done_callback(lambda ending: self._on_end(name, ending))
        return running, connection

    async def load(self, name: str) -> Connection:
        self._may_restart = True
        if self._loaded is not None and self.is_ready(name):
            return self._loaded[2]
        try:
            return (await self.start(name))[1]
        except ConfigurationError as error:
            logger.error("%s", error)
            raise ServiceFailed("could not be started; its log has the cause") from None

    async def discard(self) -> None:
        if self._loaded is not None:
            await asyncio.wait([self._loaded[1].ending], timeout=_EXIT_SECONDS)
        await self._unload()

    async def close(self) -> None:
        await self.seat.close()
        await self._unload()

    async def _unload(self) -> None:
        self._loaded = None
        await self._stack.aclose()

    def _on_end(self, name: str, ending: "asyncio.Task[str]") -> None:
        if not ending.cancelled():
            logger.warning("%s", ending.result())
        if self._is_resident and self._may_restart and not self.seat.is_closed:
            self.seat.take_turn(lambda: self._restart(name))

    async def _restart(self, name: str) -> None:
        if not self.is_ready(name):
            self._may_restart = False
            try:
                await self.start(name)
            except ConfigurationError as error:
                logger.error("%s", error)

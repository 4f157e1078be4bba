"""A monitored process: its endpoints, its heartbeat, and its watch on the log."""

import asyncio
import logging
import socket
from collections.abc import AsyncIterator, Collection, Coroutine
from contextlib import asynccontextmanager
from typing import Any

from rollbook.cli.serving.listening import url_of
from rollbook.consumers.lag.gauges import LagGauges
from rollbook.infra.endpoints import endpoints
from rollbook.infra.health import Health
from rollbook.infra.instruments import Instruments
from rollbook.infra.log.base import Log
from rollbook.infra.metrics import counted_by
from rollbook.schemas.config import Config
from rollbook.schemas.errors import LogError
from rollbook.schemas.topics import Topic

logger = logging.getLogger(__name__)

_ANSWER_SECONDS = 10.0


class Service:
    def __init__(self, config: Config, roles: Collection[str], health: Health) -> None:
        self._config = config
        self._roles = roles
        self._health = health
        self._instruments = Instruments(roles)

    @asynccontextmanager
    async def running(self, listener: socket.socket) -> AsyncIterator[None]:
        with counted_by(self._instruments), endpoints(listener, self._instruments.registry, self._health):
            logger.info("Metrics are at %s", url_of(listener, "/metrics"))
            async with _meanwhile(self._beat()):
                yield

    @asynccontextmanager
    async def watching(self, log: Log) -> AsyncIterator[None]:
        gauges, registry = LagGauges(log, self._config, self._roles), self._instruments.registry
        registry.register(gauges)
        try:
            async with _meanwhile(gauges.keep_up()), _meanwhile(self._ask(log)):
                yield
        finally:
            registry.unregister(gauges)

    async def _beat(self) -> None:
        while True:
            self._health.beat()
            await asyncio.sleep(min(1.0, self._config.monitoring.stall_seconds / 4))

    async def _ask(self, log: Log) -> None:
        """Apart from lag, whose first measurement can take long on a healthy log."""
        while True:
            try:
                async with asyncio.timeout(_ANSWER_SECONDS):
                    await log.ends(log.partitions(Topic.CONTROL))
                self._health.log_answers = True
            except (LogError, TimeoutError):
                self._health.log_answers = False
            await asyncio.sleep(self._config.monitoring.lag_seconds)


@asynccontextmanager
async def _meanwhile(work: Coroutine[Any, Any, None]) -> AsyncIterator[None]:
    """Unlike a task group, it never interrupts the block."""
    task = asyncio.create_task(work)
    try:
        yield
    finally:
        while not task.done():  # a client's clean-up can swallow one cancellation
            task.cancel()
            await asyncio.wait([task], timeout=1)

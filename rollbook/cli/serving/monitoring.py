"""Monitoring, as `serve` and `run` set it up. Without a port it loads nothing and does nothing."""

import socket
from argparse import Namespace
from collections.abc import AsyncIterator, Callable, Collection
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext

from rollbook.cli.output.log_format import choose_log_format
from rollbook.cli.serving.listening import listen
from rollbook.infra.health import Health
from rollbook.infra.log.base import Log
from rollbook.schemas.config import Config
from rollbook.schemas.errors import InputError

Watch = Callable[[Log], AbstractAsyncContextManager[None]]


class Monitor:
    def __init__(self, health: Health, watch: Watch = lambda log: nullcontext()) -> None:
        self._health = health
        self._watch = watch

    def watching(self, log: Log) -> AbstractAsyncContextManager[None]:
        """Leave it before the log is closed."""
        return self._watch(log)

    def ready(self) -> None:
        self._health.beat()
        self._health.has_started = True

    def draining(self) -> None:
        self._health.is_draining = True


def _listener(config: Config, arguments: Namespace) -> socket.socket | None:
    host, port = getattr(arguments, "monitoring_host", None), getattr(arguments, "monitoring_port", None)
    if (port := config.monitoring.port if port is None else port) is None:
        if host is not None:
            raise InputError("--monitoring-host needs --monitoring-port, or `monitoring.port` in the configuration")
        return None
    try:
        return listen(host or config.monitoring.host, port)
    except InputError as error:
        raise InputError(f"monitoring: {error}. --monitoring-port and --monitoring-host choose another") from None


@asynccontextmanager
async def monitoring(config: Config, arguments: Namespace, roles: Collection[str]) -> AsyncIterator[Monitor]:
    """Enter it before anything slow, so that a taken port is an early error."""
    choose_log_format(arguments, config.monitoring.log_format)
    health = Health(config.monitoring.stall_seconds)
    if (listener := _listener(config, arguments)) is None:
        yield Monitor(health)
        return
    with listener:
        from rollbook.cli.serving.monitoring_service import Service

        service = Service(config, roles, health)
        async with service.running(listener):
            yield Monitor(health, service.watching)

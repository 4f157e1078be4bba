"""An agent's hosted services: planned, started, called and stopped."""

import asyncio
import logging
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, nullcontext
from pathlib import Path
from typing import Any

import aiohttp

from rollbook.engine.outside_http import token_in
from rollbook.engine.services.client import ServiceFailed
from rollbook.engine.services.connection import Connection, ServiceRefusal, open_http, request_for
from rollbook.engine.services.occupants import Outside, Processes
from rollbook.engine.services.process import Launcher
from rollbook.engine.services.seats import OnLoading, Seat
from rollbook.infra.async_tools import cancellable, task_group, uninterrupted
from rollbook.infra.gpus import visible_gpus
from rollbook.infra.placement import Placement, in_gib, plan
from rollbook.schemas.config import Config
from rollbook.schemas.errors import ConfigurationError, InputError, ToolCrashed
from rollbook.schemas.sections.service import ServiceConfig

__all__ = ["Hosted", "ServiceRefusal", "open_hosted", "place", "token_of"]

logger = logging.getLogger(__name__)


class Hosted:
    def __init__(self, seats: Mapping[str, Seat], methods: Mapping[str, dict[str, str]]) -> None:
        self._seats, self._methods = seats, methods

    def methods(self, name: str) -> dict[str, str]:
        """Each as `name(parameters)  # summary`. Raises ServiceRefusal."""
        if not isinstance(name, str) or name not in self._methods:
            raise ServiceRefusal(f"there is no service {name!r:.60}; there are: {', '.join(sorted(self._methods))}")
        return self._methods[name]

    async def call(
        self, name: str, method: str, args: list[Any], kwargs: dict[str, Any], on_loading: OnLoading = nullcontext
    ) -> Any:
        """`on_loading` is entered while it waits for a load or for other callers.

        Raises ServiceRefusal or ToolCrashed.
        """
        known = self.methods(name)
        if not isinstance(method, str) or method not in known:  # found here, it costs no swap
            raise ServiceRefusal(f"the service {name} has no method {method!r:.60}; it has: {', '.join(known)}")
        try:
            return await self._seats[name].call(name, request_for(method, args, kwargs), on_loading)
        except ServiceRefusal as error:
            raise ServiceRefusal(f"{name}.{method}: {error}") from None
        except ServiceFailed as error:
            raise ToolCrashed(f"the service {name}, called for {method}, {error}") from None


async def place(config: Config, services: Mapping[str, ServiceConfig]) -> dict[str, Placement]:
    """Plans, and logs the plan. Raises ConfigurationError."""
    wants_gpu = any(each.gpu_memory and not each.url for each in services.values())
    try:
        placements = plan(services, await asyncio.to_thread(visible_gpus) if wants_gpu else [])
    except ConfigurationError as error:
        raise ConfigurationError(f"{config.file}: {error}") from None
    for name, settings in services.items():
        logger.info("Service %s: %s", name, _in_words(settings, placements.get(name)))
    return placements


def _in_words(settings: ServiceConfig, placement: Placement | None) -> str:
    if placement is None:
        return "at its `url`"
    mode = "resident" if placement.is_resident else "on demand"
    if (gpu := placement.gpu) is None:
        return f"{mode}, on the CPU, since no GPU was found" if settings.gpu_memory else f"{mode}, no GPU reserved"
    free = "whose free memory is unknown" if gpu.free is None else f"which has {in_gib(gpu.free)} free"
    return f"{mode}, {in_gib(settings.gpu_memory)} on GPU {gpu.device}, {free}"


def token_of(config: Config, name: str, settings: ServiceConfig) -> str | None:
    try:
        return token_in(settings.token_env)
    except InputError as error:
        raise ConfigurationError(f"{config.file}: services.{name}.token_env: {error}") from None


@asynccontextmanager
async def open_hosted(config: Config, services: Mapping[str, ServiceConfig], folder: Path) -> AsyncIterator[Hosted]:
    """Their logs go into `folder`. Raises ConfigurationError."""
    placements = await place(config, services)
    launchers = {name: Launcher(config, name, services[name], each.gpu, folder) for name, each in placements.items()}
    seats: dict[str, Seat] = {}
    methods: dict[str, dict[str, str]] = {}

    async def check_outside(name: str) -> None:
        connection, methods[name] = await _connect(config, name, services[name], http)
        seats[name] = Seat(Outside(connection))

    async def start_resident(name: str) -> None:
        await launchers[name].find_weights()
        methods[name] = (await resident[name].start(name))[0].report["methods"]
        seats[name] = resident[name].seat

    async def describe_swapped() -> None:
        for name, launcher in swapped.items():  # in turn, since an import may take GPU memory
            await launcher.find_weights()
            methods[name], seats[name] = await launcher.describe(), group.seat

    async def start() -> None:
        async with task_group() as tasks:
            tasks.create_task(describe_swapped())
            for name in services.keys() - swapped.keys():
                tasks.create_task(start_resident(name) if name in resident else check_outside(name))

    async def stop() -> None:
        await asyncio.gather(*(each.close() for each in seats.values()), *(each.close() for each in processes))

    async with open_http() as http:
        swapped = {name: launchers[name] for name, each in placements.items() if not each.is_resident}
        group = Processes(swapped, http, is_resident=False)
        resident = {name: Processes(launchers, http, is_resident=True) for name in launchers if name not in swapped}
        processes = [group, *resident.values()]
        try:
            await cancellable(start())
            yield Hosted(seats, methods)
        finally:
            await uninterrupted(stop())


async def _connect(
    config: Config, name: str, settings: ServiceConfig, http: aiohttp.ClientSession
) -> tuple[Connection, dict[str, str]]:
    connection = Connection(http, settings.url, token_of(config, name, settings), settings.timeout)
    try:
        code, methods = await connection.describe()
        if settings.code not in (None, code):
            raise ServiceFailed(f"serves {code!r:.100}, and `code` is {settings.code!r}")
    except ServiceFailed as error:
        raise ConfigurationError(f"{config.file}: services.{name}.url: the server {error}") from None
    return connection, methods

"""An agent's environments: checked at start-up, made for each episode, and closed however that ends."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from rollbook.engine.envs.checking import checked_maker, recipe_of
from rollbook.engine.envs.game import Game
from rollbook.engine.envs.host import Host
from rollbook.engine.envs.in_process import InProcess
from rollbook.engine.envs.in_thread import InThread
from rollbook.engine.envs.instance import Instance
from rollbook.engine.scope import Scope
from rollbook.schemas.config import Config
from rollbook.schemas.errors import ConfigurationError, EnvError

logger = logging.getLogger(__name__)

# How long each waits for `close`, which then goes on without it.
_EPISODES_PATIENCE = 5.0
_STOPPED_EPISODES_PATIENCE = 1.5  # a draining worker must still sign it off
_WORKERS_PATIENCE = 7.0  # it is killed after 10

_TRIAL_SECONDS = 120.0  # the first instance may have much to import


class Envs:
    def __init__(self, config: Config, agent: str) -> None:
        """Raises ConfigurationError."""
        settings = config.agents[agent].env
        assert settings is not None
        self._settings = settings
        self._place = f"{config.file}: agents.{agent}.env"
        self._recipe = recipe_of(settings)
        self._maker = checked_maker(config, f"agents.{agent}.env", self._recipe)
        self._closings: set[asyncio.Task[None]] = set()
        self._warned: set[type] = set()

    @asynccontextmanager
    async def open(self, scope: Scope) -> AsyncIterator[Game]:
        playing, host = scope.playing, self._host(self._settings.timeout)
        seed = (playing.task_seed if self._settings.seed == "task" else playing.seed) % 2**31
        try:
            await host.start(seed)
            yield Game(host, scope, seed)
        finally:
            closing, task = self._close(host), asyncio.current_task()
            if task and task.cancelling():
                await asyncio.wait([closing], timeout=_STOPPED_EPISODES_PATIENCE)
            else:
                with scope.off_the_clock():  # or a slow `close` could turn a finished episode into a timeout
                    await asyncio.wait([closing], timeout=_EPISODES_PATIENCE)

    async def try_out(self) -> None:
        """A class has shown its methods. What a function makes is known only by calling it."""
        if isinstance(self._maker, type) and not self._settings.actions:
            return
        host = self._host(max(self._settings.timeout, _TRIAL_SECONDS))
        try:
            await host.start(0)
        except EnvError as error:
            raise ConfigurationError(f"{self._place}: {error}") from None
        finally:  # `close` may well fail, without a `reset` before it
            await asyncio.wait([self._close(host, warns=False)], timeout=_EPISODES_PATIENCE)

    async def finish_closing(self) -> None:
        if self._closings:
            await asyncio.wait(self._closings, timeout=_WORKERS_PATIENCE)
        for closing in self._closings:
            closing.cancel()

    def _host(self, seconds: float) -> Host:
        name = self._settings.id or self._settings.kind
        if self._settings.isolated:
            return InProcess(name, seconds, self._recipe)
        return InThread(name, seconds, Instance(self._maker, self._recipe))

    def _close(self, host: Host, *, warns: bool = True) -> "asyncio.Task[None]":
        closing = asyncio.create_task(self._end(host, warns))
        self._closings.add(closing)
        closing.add_done_callback(self._closings.discard)
        return closing

    async def _end(self, host: Host, warns: bool) -> None:
        try:
            await host.end()
        except EnvError as error:
            if warns and type(error) not in self._warned:
                self._warned.add(type(error))
                logger.warning("%s. Its episode stands, and the like will not be reported again", error)


@asynccontextmanager
async def open_envs(config: Config, agent: str) -> AsyncIterator[Envs]:
    """Raises ConfigurationError."""
    envs = Envs(config, agent)
    try:
        await envs.try_out()
        yield envs
    finally:
        await envs.finish_closing()

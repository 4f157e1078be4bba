"""The roles, wired together in one process. Each is imported only if it runs, so that a process starts quickly."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Collection, Coroutine
from contextlib import AbstractContextManager, AsyncExitStack, asynccontextmanager, suppress
from typing import Any

from rollbook.cli.serving.monitoring import Monitor
from rollbook.cli.serving.role_names import ROLES
from rollbook.cli.stopping import draining_on_sigterm
from rollbook.consumers import validator
from rollbook.consumers.batcher import batch
from rollbook.consumers.judging.judge import Judge
from rollbook.consumers.restarting import persist
from rollbook.consumers.scheduler import schedule
from rollbook.infra import guardian
from rollbook.infra.async_tools import alongside
from rollbook.infra.log.base import Log, reached
from rollbook.schemas.config import Config
from rollbook.schemas.errors import LogError
from rollbook.schemas.topics import Topic

logger = logging.getLogger(__name__)

Work = Callable[[], Coroutine[Any, Any, None]]

_LAST_VERDICTS_SECONDS = 2.0


@asynccontextmanager
async def serving(
    log: Log, config: Config, roles: Collection[str] = ROLES, judge: Judge | None = None, *, for_a_run: bool = False
) -> AsyncIterator[Work]:
    """The roles run while the block does. What they need is checked and loaded first. It gives what drains them."""
    judge, worker = judge or Judge(config), None
    starters: dict[str, Work] = {"validator": lambda: validator.validate(log, judge), "batcher": lambda: batch(log)}

    async def drain() -> None:
        if worker is not None:
            await worker.drain()
            if "validator" in roles:
                await _until_judged(log)

    async with AsyncExitStack() as stack:
        if "scheduler" in roles:
            from rollbook.producers.routing import Router

            router = Router(config)
            starters["scheduler"] = lambda: schedule(log, config, router)
        if "ledger" in roles:
            from rollbook.consumers.ledger import pending  # noqa: F401  The writer would load it, and Arrow, later.
            from rollbook.consumers.ledger.manifest import ledger_folder
            from rollbook.consumers.ledger.writer import keep_ledger

            starters["ledger"] = lambda: keep_ledger(log, ledger_folder(config))
        if "engine" in roles:
            from rollbook.consumers.worker import Worker
            from rollbook.engine.engine import open_engine

            engine = await stack.enter_async_context(open_engine(config))
            if for_a_run:  # a server holds tasks back instead, until an approval comes
                engine.require_approved_mode()
            worker = Worker(log, engine, config)
            starters["engine"] = worker.run
        async with alongside(*(persist(role, log, starters[role]) for role in ROLES if role in roles)):
            yield drain


def draining(config: Config, drain: Work, monitor: Monitor | None) -> AbstractContextManager[None]:
    """For the block in which the roles are up."""

    async def announced() -> None:
        if monitor is not None:
            monitor.draining()
        logger.info("Draining for up to %g s. Another SIGTERM stops at once.", config.drain_seconds)
        await drain()

    guardian.note_ready(config.drain_seconds)
    return draining_on_sigterm(announced)


async def _until_judged(log: Log) -> None:
    callbacks = log.partitions(Topic.CALLBACKS)
    with suppress(TimeoutError, LogError):
        async with asyncio.timeout(_LAST_VERDICTS_SECONDS):
            ends = await log.ends(callbacks)
            while True:
                progress = await log.progress(validator.GROUP, callbacks)
                if reached({at: progress[at].offset if at in progress else 0 for at in callbacks}, ends):
                    return
                await asyncio.sleep(0.05)

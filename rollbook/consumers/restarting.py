"""Starts a role again when it fails, and gives up with the cause if it keeps failing."""

import asyncio
import logging
import time
from collections.abc import Callable, Coroutine
from typing import Any

from rollbook.infra import metrics
from rollbook.infra.async_tools import cancellable
from rollbook.infra.log.base import Log
from rollbook.infra.structured_logs import about
from rollbook.schemas.errors import (
    ConfigurationError,
    KeepsDying,
    LogError,
    LogInterrupted,
    NewerFormat,
    NotAllowed,
    RollbookError,
)
from rollbook.schemas.topics import Topic

logger = logging.getLogger(__name__)

OUTAGE_SECONDS = 60.0
SETTLED_SECONDS = 30.0  # a role that has run for this long starts a new count
PAUSES = (0.5, 1.0, 2.0, 4.0, 8.0, 16.0)
_RETRY_SECONDS = 1.0


async def persist(name: str, log: Log, role: Callable[[], Coroutine[Any, Any, None]]) -> None:
    """Raises KeepsDying, or the log's own error once it has been away for too long or has refused a right."""
    deaths, troubled_since = 0, time.monotonic()
    with about(role=name):
        while True:
            began = time.monotonic()
            try:
                return await cancellable(role())
            except (ConfigurationError, NewerFormat, NotAllowed):
                raise
            except Exception as error:
                if time.monotonic() > began + SETTLED_SECONDS or not deaths:
                    deaths, troubled_since = 0, time.monotonic()
                is_outage = isinstance(error, LogInterrupted)  # these come in bursts, so time bounds them
                if time.monotonic() > troubled_since + 2 * OUTAGE_SECONDS if is_outage else deaths >= len(PAUSES):
                    raise KeepsDying(f"the {name} has failed {deaths + 1} times in a row: {_cause(error)}") from None
                is_a_bug = not deaths and not isinstance(error, RollbookError | OSError)
                logger.warning("The %s will start again: %s", name, _cause(error), exc_info=error if is_a_bug else None)
                await asyncio.sleep(_RETRY_SECONDS if is_outage else PAUSES[deaths])
                deaths += 1
            await _until_it_answers(log)
            metrics.role_restarted(name)


def _cause(error: Exception) -> str:
    return str(error) if isinstance(error, RollbookError | OSError) else f"{type(error).__name__}: {error}"


async def _until_it_answers(log: Log) -> None:
    deadline = time.monotonic() + OUTAGE_SECONDS
    while True:
        try:
            await log.ends(log.partitions(Topic.CONTROL))
            return
        except LogError:
            if time.monotonic() > deadline:
                raise
        await asyncio.sleep(_RETRY_SECONDS)

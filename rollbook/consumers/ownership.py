"""How every role holds its work.

Membership decides who should work on a partition; the claim makes sure that only one can. Work always starts by reading
its state from the log, so a crash, a rebalance and a lost claim all come down to starting it again.
"""

import asyncio
import logging
import secrets
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any

from rollbook.infra.async_tools import cancellable, task_group
from rollbook.infra.log.base import Log, Writer
from rollbook.schemas.errors import Fenced
from rollbook.schemas.topics import Topic

logger = logging.getLogger(__name__)

# Long enough to hear of a rebalance, so that a former owner does not fence the rightful one in return.
RECLAIM_SECONDS = 2.0


async def hold(log: Log, group: str, place: int, work: Callable[[Writer], Coroutine[Any, Any, None]]) -> None:
    while True:
        try:
            async with log.claim(group, place) as writer:
                return await cancellable(work(writer))
        except Fenced as error:
            logger.debug("%s", error)
            await asyncio.sleep(RECLAIM_SECONDS)


async def share(
    log: Log, group: str, topic: Topic, work: Callable[[int, Writer], Coroutine[Any, Any, None]], name: str = ""
) -> None:
    """Work on each partition that falls to this process, for as long as it does."""
    running: dict[int, asyncio.Task[None]] = {}
    async with log.join(group, topic, name or secrets.token_hex(8)) as membership, task_group() as tasks:
        while True:
            mine = await membership.changed()
            for partition in running.keys() - mine:
                running.pop(partition).cancel()
            for partition in mine - running.keys():
                running[partition] = tasks.create_task(hold(log, group, partition, partial(work, partition)))


async def lead(log: Log, group: str, work: Callable[[Writer], Coroutine[Any, Any, None]]) -> None:
    """Be the one process that does `work`, or stand by for it."""

    async def on_first_partition(partition: int, writer: Writer) -> None:
        if partition == 0:
            await work(writer)

    await share(log, group, Topic.CONTROL, on_first_partition)

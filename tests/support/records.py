"""Records put straight on a project's log, as another producer would, and read from it."""

import asyncio

from rollbook.infra.log.base import Entry
from rollbook.infra.log.opening import open_log
from rollbook.schemas import codec


def append(project, *entries):
    async def write():
        async with open_log(project.config) as log:
            await log.append(entries)

    asyncio.run(write())


def written(project, *topics):
    async def read():
        async with open_log(project.config) as log:
            return [Entry(each.partition, each.key, each.value) async for each in log.scan(log.beginning(*topics))]

    return asyncio.run(read())


def events_on(project, topic):
    return [codec.decode(topic, entry.value) for entry in written(project, topic)]

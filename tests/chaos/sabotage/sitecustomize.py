"""Breaks the commit order in any process that has this folder on its import path, to show that the harness can fail.

Progress is committed first, and the records after it in a transaction of their own. One process dies between the two,
once, and leaves the ids of the episodes that it had judged in `dropped.json`.
"""

import asyncio
import json
import os
import signal
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from rollbook.infra.log.embedded import EmbeddedLog
from rollbook.infra.log.kafka.log import KafkaLog
from rollbook.schemas.codec import decode
from rollbook.schemas.topics import Topic

_one_at_a_time = asyncio.Lock()  # so that only the listed episodes are lost


class _ProgressFirst:
    def __init__(self, writer):
        self._writer = writer

    async def commit(self, entries, progress=None):
        async with _one_at_a_time:
            return await self._commit(entries, progress)

    async def _commit(self, entries, progress):
        await self._writer.commit([], progress)
        if verdicts := [decode(Topic.VERDICTS, each.value) for each in entries if each.partition.topic == "verdicts"]:
            with suppress(FileExistsError):
                with Path("dropped.json").open("x") as file:
                    json.dump([verdict.outcome.episode_id for verdict in verdicts], file)
                os.kill(os.getpid(), signal.SIGKILL)
        return await self._writer.commit(entries)


def _break(kind):
    sound = kind.claim

    @asynccontextmanager
    async def claim(*arguments, **options):
        async with sound(*arguments, **options) as writer:
            yield _ProgressFirst(writer)

    kind.claim = claim


_break(EmbeddedLog)
_break(KafkaLog)

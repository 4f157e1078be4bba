"""Follows the prefix-cache counters in each server's `/metrics`.

A reply tells its own cached tokens only if the server has `--enable-prompt-tokens-details`. The counters need no flag,
but they cover all of the server's clients.
"""

import asyncio
import re
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import NamedTuple

from rollbook.engine.backends.vllm.server import Server
from rollbook.engine.backends.vllm.wire import Refused
from rollbook.infra import cache_hits
from rollbook.infra.async_tools import alongside
from rollbook.schemas.errors import ModelError

INTERVAL_SECONDS = 15.0
ANSWER_SECONDS = 2.0  # short, since a worker's start and end wait for a reading


class Counts(NamedTuple):
    queries: int  # both in tokens
    hits: int


def counts_in(metrics: bytes) -> Counts | None:
    """Summed over the server's engines. None if it has no such counters."""
    sums = []
    for name in (b"queries", b"hits"):
        values = re.findall(rb"^vllm:prefix_cache_%b_total(?:\{.*\})? (\S+)" % name, metrics, re.MULTILINE)
        try:
            sums.append(int(sum(map(float, values))) if values else -1)
        except (ValueError, OverflowError):
            return None
    return Counts(*sums) if min(sums) >= 0 else None


class _Follower:
    def __init__(self, server: Server) -> None:
        self._server = server
        self._is_offered = True
        self._last: Counts | None = None

    async def read(self) -> None:
        if not self._is_offered or self._server.is_starting():
            return
        try:
            counts = counts_in(await self._server.ask("/metrics", seconds=ANSWER_SECONDS))
        except ModelError as error:
            self._is_offered = self._last is not None or not isinstance(error, Refused)
            return
        if counts is None:
            return
        last, self._last = self._last or counts, counts  # what came before the first reading is not this worker's
        if counts.queries < last.queries or counts.hits < last.hits:  # it was restarted
            last = Counts(0, 0)
        cache_hits.note(counts.queries - last.queries, counts.hits - last.hits)


@asynccontextmanager
async def following_cache_counts(servers: Sequence[Server]) -> AsyncIterator[None]:
    followers = [_Follower(server) for server in servers]

    async def read_all() -> None:
        await asyncio.gather(*(follower.read() for follower in followers))

    async def keep_reading() -> None:
        while True:
            await asyncio.sleep(INTERVAL_SECONDS)
            await read_all()

    await read_all()
    async with alongside(keep_reading()):
        yield
    await read_all()

"""One call for many callers."""

import asyncio
from collections.abc import Awaitable, Callable

from rollbook.infra.async_tools import mark_seen


class SharedCall:
    """Runs `work` once for all who ask meanwhile. With `fresh`, a caller shares only a run that starts after it asks.

    Cancelling a caller does not cancel the run.
    """

    def __init__(self, work: Callable[[], Awaitable[None]], fresh: bool = False) -> None:
        self._work = work
        self._fresh = fresh
        self._turn = asyncio.Lock()
        self._open: asyncio.Task[None] | None = None
        self._runs: set[asyncio.Task[None]] = set()

    async def __call__(self) -> None:
        if self._open is None or self._open.done():
            self._open = asyncio.create_task(self._run())
            self._runs.add(self._open)
            self._open.add_done_callback(self._runs.discard)
            self._open.add_done_callback(mark_seen)
        await asyncio.shield(self._open)

    async def _run(self) -> None:
        async with self._turn:
            if self._fresh:
                self._open = None
            await self._work()

    async def close(self) -> None:
        for run in self._runs:
            run.cancel()
        await asyncio.gather(*self._runs, return_exceptions=True)

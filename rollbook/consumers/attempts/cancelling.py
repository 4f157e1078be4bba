"""Ends a cancelled run's episodes wherever they wait, with one watch for each run."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager


class Cancellations:
    def __init__(self, until_cancelled: Callable[[str], Awaitable[None]]) -> None:
        self._until_cancelled = until_cancelled
        self._scopes: dict[str, set[asyncio.Timeout]] = {}
        self._watches: dict[str, asyncio.Task[None]] = {}

    @asynccontextmanager
    async def unless_cancelled(self, run: str) -> AsyncIterator[None]:
        """For a run that is not cancelled yet. The block is left early once it is."""
        if run not in self._scopes:
            self._scopes[run] = set()
            self._watches[run] = asyncio.create_task(self._watch(run))
        scope = asyncio.timeout(None)
        self._scopes[run].add(scope)
        try:
            async with scope:
                yield
        except TimeoutError:
            if not scope.expired():
                raise
        finally:
            self._scopes[run].remove(scope)
            if not self._scopes[run]:
                del self._scopes[run]
                self._watches.pop(run).cancel()

    async def _watch(self, run: str) -> None:
        await self._until_cancelled(run)
        for scope in self._scopes[run]:
            scope.reschedule(0)

"""Shares a worker's episode slots between runs: a free slot goes to the waiting run that has the fewest."""

import asyncio
import heapq
import itertools
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field


@dataclass
class _Run:
    running: int = 0
    last_served: int = -1
    waiting: list[tuple[int, int, asyncio.Future[None]]] = field(default_factory=list)


class FairSlots:
    def __init__(self, slots: int) -> None:
        self._free = slots
        self._runs: dict[str, _Run] = {}
        self._clock = itertools.count()

    @asynccontextmanager
    async def taken(self, run: str, rank: int) -> AsyncIterator[None]:
        """Within a run, the lowest rank goes first."""
        state = self._runs.setdefault(run, _Run())
        granted = asyncio.get_running_loop().create_future()
        heapq.heappush(state.waiting, (rank, next(self._clock), granted))
        self._grant()
        try:
            await granted
            yield
        finally:
            if not granted.cancelled():
                self._free += 1
                state.running -= 1
                self._grant()
                if not state.running and not state.waiting:
                    del self._runs[run]

    def _grant(self) -> None:
        while self._free and (waiting := [state for state in self._runs.values() if state.waiting]):
            state = min(waiting, key=lambda state: (state.running, state.last_served))
            granted = heapq.heappop(state.waiting)[2]
            if not granted.cancelled():
                granted.set_result(None)
                self._free -= 1
                state.running += 1
                state.last_served = next(self._clock)

"""Keeping up with topics now and then, without holding a reader open."""

import asyncio
from collections.abc import Callable

from rollbook.infra.log.base import Log, Record


class Tail:
    def __init__(self, log: Log, note: Callable[[Record], None], *topics: str) -> None:
        self.offsets = log.beginning(*topics)
        self._log = log
        self._note = note
        self._reading = asyncio.Lock()

    async def catch_up(self) -> None:
        """Hands each record that has come since the last call to `note`."""
        async with self._reading:
            ends = await self._log.ends(self.offsets)
            async for record in self._log.scan(self.offsets, ends):
                self._note(record)
            self.offsets = ends

"""A program's clock: it runs out when the program has gone too long without a tick."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

_START_SECONDS = 60.0  # for Python and numpy, which are not the program's doing


class Watchdog:
    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self._clock = asyncio.get_running_loop().time
        self._deadline: asyncio.Timeout | None = None
        self._is_final = False

    @asynccontextmanager
    async def watching(self) -> AsyncIterator[None]:
        """Raises TimeoutError."""
        try:
            async with asyncio.timeout(_START_SECONDS) as self._deadline:
                yield
        finally:
            self._deadline = None

    def restart(self) -> None:
        self._allow(self.seconds)

    def run_out_in(self, seconds: float) -> None:
        """Whatever the program does from now on."""
        self._allow(seconds)
        self._is_final = True

    @contextmanager
    def paused(self, then_restarts: bool = False) -> Iterator[None]:
        when = self._deadline.when() if self._deadline else None
        left = None if when is None else when - self._clock()
        self._allow(None)
        try:
            yield
            left = self.seconds if then_restarts else left
        finally:
            self._allow(left)

    def _allow(self, seconds: float | None) -> None:
        if self._deadline is not None and not self._deadline.expired() and not self._is_final:
            self._deadline.reschedule(None if seconds is None else self._clock() + seconds)

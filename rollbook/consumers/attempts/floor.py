"""The attempts that a worker has running. It clears itself for one that must run alone, and for the worker's end."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress

from rollbook.consumers.attempts.running import RunningAttempt

_SIGN_OFF_SECONDS = 2.0


class Floor:
    def __init__(self) -> None:
        self._holds = Counter[RunningAttempt]()
        self._trials = 0  # running or waiting
        self._one_trial = asyncio.Lock()
        self._is_closed = False
        self._is_open = asyncio.Event()
        self._is_empty = asyncio.Event()
        self._groups = 0  # being graded or written
        self._has_no_groups = asyncio.Event()
        self._is_open.set()
        self._is_empty.set()
        self._has_no_groups.set()

    @asynccontextmanager
    async def turn(self, *, alone: bool) -> AsyncIterator[None]:
        """The block must `hold` its attempt before it awaits anything."""
        if not alone:
            while not self._is_open.is_set():
                await self._is_open.wait()
            yield
            return
        self._trials += 1
        self._is_open.clear()
        try:
            async with self._one_trial:
                self._suspend_all()
                await self._is_empty.wait()
                if self._is_closed:
                    await self._is_open.wait()
                yield
        finally:
            self._trials -= 1
            if not self._trials and not self._is_closed:
                self._is_open.set()

    def hold(self, attempt: RunningAttempt) -> Callable[[], None]:
        """It is on the floor until each hold on it has been let go, by calling the result."""

        def let_go() -> None:
            self._holds[attempt] -= 1
            if not self._holds[attempt]:
                del self._holds[attempt]
            if not self._holds:
                self._is_empty.set()

        self._holds[attempt] += 1
        self._is_empty.clear()
        return let_go

    @contextmanager
    def finishing_a_group(self) -> Iterator[None]:
        """A drain waits for the block. A trial does not, since nothing could cut the wait short."""
        self._groups += 1
        self._has_no_groups.clear()
        try:
            yield
        finally:
            self._groups -= 1
            if not self._groups:
                self._has_no_groups.set()

    async def drain(self, seconds: float) -> None:
        """Nothing more begins. Episodes have half the time to finish, and their last calls have the rest."""
        self._is_closed = True
        self._is_open.clear()
        await self._until_empty(seconds / 2)
        self._suspend_all()
        await self._until_empty(seconds / 2)
        for attempt in self._holds:
            attempt.suspend(at_once=True)
        await self._until_empty(_SIGN_OFF_SECONDS)

    def _suspend_all(self) -> None:
        for attempt in self._holds:
            if attempt.can_resume:
                attempt.suspend()

    async def _until_empty(self, seconds: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._is_empty.wait()
                await self._has_no_groups.wait()

"""Small asyncio tools."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import asynccontextmanager
from typing import Any, Generic, TypeVar

T = TypeVar("T")


def mark_seen(future: "asyncio.Future[Any]") -> None:
    """A done-callback for a future whose error is reported some other way."""
    if not future.cancelled():
        future.exception()


@asynccontextmanager
async def task_group() -> AsyncIterator[asyncio.TaskGroup]:
    """A TaskGroup that raises its first error as it is. The others are mostly its consequences."""
    try:
        async with asyncio.TaskGroup() as group:
            yield group
    except BaseExceptionGroup as errors:
        first = errors.exceptions[0]
        raise first from first.__cause__


@asynccontextmanager
async def alongside(*work: Coroutine[Any, Any, object]) -> AsyncIterator[None]:
    """Run `work` for as long as the block runs. An error in it interrupts the block."""
    async with task_group() as group:
        tasks = [group.create_task(coroutine) for coroutine in work]
        yield
        for task in tasks:
            task.cancel()


async def cancellable(work: Coroutine[Any, Any, T]) -> T:
    """Await `work` so that a cancellation always arrives. A TaskGroup drops one that meets a child's error."""
    task = asyncio.create_task(work)
    task.add_done_callback(mark_seen)
    try:
        await asyncio.wait([task])
    except asyncio.CancelledError:
        task.cancel()
        await asyncio.wait([task])
        raise
    return task.result()


async def uninterrupted(work: Coroutine[Any, Any, T]) -> T:
    """Await `work` to its end. A cancellation that comes meanwhile is raised afterwards."""
    task, cancelled = asyncio.create_task(work), None
    task.add_done_callback(mark_seen)
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError as error:
            cancelled = error
    if cancelled is not None:
        raise cancelled
    return task.result()


async def in_thread(function: Callable[..., T], *arguments: object) -> T:
    """For work on descriptors or folders, which must be over before its caller lets go of them."""
    return await uninterrupted(asyncio.to_thread(function, *arguments))


class Deadline:
    """For a wait that polls, and so can say what it was waiting for."""

    def __init__(self, seconds: float | None) -> None:
        self.seconds = math.inf if seconds is None else seconds
        self._at = time.monotonic() + self.seconds

    @property
    def has_passed(self) -> bool:
        return time.monotonic() > self._at

    def until_next_look(self) -> float:
        return min(max(self._at - time.monotonic(), 0.05), 1.0)


class GroupCommit(Generic[T]):
    """Many callers, one write at a time: whatever arrives during a write goes into the next."""

    def __init__(self, write: Callable[[list[T]], Awaitable[object]]) -> None:
        self._write = write
        self._items: list[T] = []
        self._written = asyncio.Event()
        self._wanted = asyncio.Event()

    async def put(self, *items: T) -> None:
        """Returns once the items are written. If the write fails, `run` raises, and its owner cancels the callers."""
        self._items += items
        self._wanted.set()
        await self._written.wait()

    async def run(self) -> None:
        while True:
            await self._wanted.wait()
            self._wanted.clear()
            items, self._items = self._items, []
            written, self._written = self._written, asyncio.Event()
            await self._write(items)
            written.set()

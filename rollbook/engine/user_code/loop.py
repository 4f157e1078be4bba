"""Where users' coroutines run: away from the worker's loop, since many of them block.

They share one loop, because a client or a semaphore at the top of a module works on one loop only. A call gets a loop
of its own only while something blocks the shared one.
"""

import asyncio
import threading
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any, Generic, ParamSpec, TypeVar

T = TypeVar("T")
P = ParamSpec("P")

# Counted in steps, so that a pause of the whole process does not pass for a blocked loop.
PATIENCE = (0.1,) * 10


class DaemonThreads(ThreadPoolExecutor):
    """A thread for each call. Python waits at exit for those of an ordinary pool."""

    def submit(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        result: Future[T] = Future()

        def run() -> None:
            if result.set_running_or_notify_cancel():
                try:
                    result.set_result(function(*args, **kwargs))
                except StopIteration as error:  # which an asyncio future refuses to carry
                    result.set_exception(RuntimeError(repr(error)))
                except BaseException as error:
                    result.set_exception(error)

        threading.Thread(target=run, daemon=True).start()
        return result


async def in_new_thread(work: Callable[[], T]) -> T:
    """`work` must not raise, and a cancellation abandons it. A pool would hand one call's thread-locals to the next."""
    loop = asyncio.get_running_loop()
    result: asyncio.Future[T] = loop.create_future()

    def settle(value: T) -> None:
        if not result.cancelled():
            result.set_result(value)

    def run() -> None:
        value = work()
        with suppress(RuntimeError):  # the loop has closed meanwhile
            loop.call_soon_threadsafe(settle, value)

    threading.Thread(target=run, daemon=True).start()
    return await result


class _Loop:
    def __init__(self) -> None:
        self.loop = asyncio.new_event_loop()
        self.loop.set_default_executor(DaemonThreads())
        self.blocked = False
        self.tasks: set[asyncio.Task[None]] = set()  # a loop holds its tasks only weakly
        self._ended = False
        threading.Thread(target=self._serve, name="rollbook-user-loop", daemon=True).start()

    def _serve(self) -> None:
        while not self._ended:
            with suppress(SystemExit, KeyboardInterrupt):  # asyncio lets these out of any task that raises them
                self.loop.run_forever()
        with suppress(BaseException), asyncio.Runner(loop_factory=lambda: self.loop):
            pass  # leaving it cancels what was left running, and closes the loop

    def end(self) -> None:
        self._ended = True
        self.loop.stop()


_shared = cache(_Loop)


class _Call(Generic[T]):
    """Offered to one loop or two. Whichever takes it first runs it."""

    def __init__(self, work: Callable[[], Coroutine[Any, Any, T]]) -> None:
        self.result: Future[T] = Future()
        self.taken = threading.Lock()
        self._work = work

    def offer(self, place: _Loop, *, borrowed: bool = False) -> None:
        def begin() -> None:
            task = place.loop.create_task(self._run(place))
            place.tasks.add(task)
            task.add_done_callback(place.tasks.discard)
            if borrowed:
                task.add_done_callback(lambda _: place.end())

        place.loop.call_soon_threadsafe(begin)

    async def _run(self, place: _Loop) -> None:
        place.blocked = False
        if not self.taken.acquire(blocking=False) or self.result.cancelled():
            return
        task = asyncio.current_task()
        assert task is not None
        loop = place.loop
        self.result.add_done_callback(lambda result: result.cancelled() and loop.call_soon_threadsafe(task.cancel))
        value = await self._work()
        if self.result.set_running_or_notify_cancel():
            self.result.set_result(value)


async def on_user_loop(work: Callable[[], Coroutine[Any, Any, T]]) -> T:
    """`work` must not raise. A cancellation is passed on to it, and not waited for."""
    shared, call = _shared(), _Call(work)
    result = asyncio.wrap_future(call.result)
    try:
        call.offer(shared)
        for seconds in PATIENCE:
            if not call.taken.locked():
                await asyncio.wait([result], timeout=seconds)
            if shared.blocked:  # another call has waited already
                break
        if not call.taken.locked():
            shared.blocked = True
            call.offer(_Loop(), borrowed=True)
        return await result
    finally:
        result.cancel()
        call.result.cancel()


@contextmanager
def as_if_on_user_loop() -> Iterator[None]:
    """For importing: an `aiohttp.ClientSession()` at the top of a module ties itself to the loop that is running."""
    running = asyncio._get_running_loop()
    asyncio._set_running_loop(_shared().loop)
    try:
        yield
    finally:
        asyncio._set_running_loop(running)

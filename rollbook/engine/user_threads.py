"""Where users' plain functions run. No call waits for a thread, and Python does not wait for any at exit."""

import asyncio
import contextvars
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import ParamSpec, TypeVar

T = TypeVar("T")
P = ParamSpec("P")

_Inbox = SimpleQueue[Callable[[], None]]


class UserThreads:
    """For one function, so that no other meets what it leaves in a thread."""

    def __init__(self, idle_seconds: float) -> None:
        """For so long a thread waits for another call."""
        self._idle_seconds = idle_seconds
        self._idle: list[_Inbox] = []  # the latest last, so that those which are not needed run out

    async def call(self, work: Callable[[], T]) -> T:
        """`work` must not raise. A cancellation abandons it."""
        loop = asyncio.get_running_loop()
        result: asyncio.Future[T] = loop.create_future()

        def settle(value: T) -> None:
            if not result.cancelled():
                result.set_result(value)

        def job() -> None:
            if not result.cancelled():
                value = contextvars.Context().run(work)  # what it sets, such as decimal's precision, ends with it
                with suppress(RuntimeError):  # the loop has closed meanwhile
                    loop.call_soon_threadsafe(settle, value)

        try:
            self._idle.pop().put(job)
        except IndexError:
            (inbox := _Inbox()).put(job)
            threading.Thread(target=self._serve, args=[inbox], daemon=True).start()
        return await result

    def _serve(self, inbox: _Inbox) -> None:
        inbox.get()()
        while self._idle_seconds:
            self._idle.append(inbox)
            try:
                inbox.get(timeout=self._idle_seconds)()
            except Empty:
                with suppress(ValueError):
                    return self._idle.remove(inbox)
                inbox.get()()  # it was taken just now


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

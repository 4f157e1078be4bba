"""What signals do to a command's event loop: SIGTERM drains it if it can drain, and otherwise ends it like Ctrl-C."""

import asyncio
import signal
import time
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from rollbook.infra import guardian

_ECHO_SECONDS = 1.0  # a signal to the whole process group comes again, through the parent


def _stop(task: "asyncio.Task[Any] | None") -> None:
    if task is not None and not task.cancelling():  # a second cancellation would cut its tidying short
        task.cancel()


def stop_on_signals() -> None:
    for number in (signal.SIGTERM, guardian.STOP_AT_ONCE):
        asyncio.get_running_loop().add_signal_handler(number, _stop, asyncio.current_task())


@contextmanager
def draining_on_sigterm(drain: Callable[[], Coroutine[Any, Any, None]]) -> Iterator[None]:
    loop, stop = asyncio.get_running_loop(), partial(_stop, asyncio.current_task())
    draining: asyncio.Task[None] | None = None
    began = 0.0

    def on_sigterm() -> None:
        nonlocal draining, began
        if draining is None:
            draining, began = loop.create_task(drain()), time.monotonic()
            draining.add_done_callback(lambda done: done.cancelled() or stop())
        elif not guardian.is_guarded() or time.monotonic() > began + _ECHO_SECONDS:
            stop()

    loop.add_signal_handler(signal.SIGTERM, on_sigterm)
    try:
        yield
    finally:
        loop.add_signal_handler(signal.SIGTERM, (lambda: None) if draining else stop)
        if draining is not None:
            draining.cancel()

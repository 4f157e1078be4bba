"""Runs one examination, so that neither its failure nor its hanging hides another's result."""

import asyncio
import signal
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, TypeVar

from rollbook.cli.common import run_async
from rollbook.cli.output.result import users_printing_aside
from rollbook.engine.backends.checks import Check
from rollbook.engine.user_code.loop import DaemonThreads
from rollbook.schemas.config import Config
from rollbook.schemas.errors import RollbookError

T = TypeVar("T")
Checks = Iterator[Check]

SECONDS = 120.0


def awaited(work: Coroutine[Any, Any, T]) -> T:
    async def without_waiting_for_threads() -> T:
        asyncio.get_running_loop().set_default_executor(DaemonThreads())
        return await work

    return run_async(without_waiting_for_threads())


def examined(config: Config, name: str, examination: Callable[[], Checks], fix: str) -> list[Check]:
    """An examination yields checks, or raises if its subject has failed. A check with no name gets `name`."""
    try:
        with _time_limit(), users_printing_aside():
            return [replace(check, name=check.name or name) for check in examination()]
    except _OutOfTime:
        cause = f"the check did not end in {SECONDS:g} seconds"
    except RollbookError as error:
        cause = str(error).removeprefix(f"{config.file}: ")
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
    return [Check(name, False, cause, fix)]


class _OutOfTime(KeyboardInterrupt):
    """Of that kind so that event loops let it through, and everything tidies up as it does for Ctrl-C."""


@contextmanager
def _time_limit() -> Iterator[None]:
    """By a signal, since a user's module is imported on the main thread, as in a worker, and may hang there."""

    def interrupt(*_: object) -> None:
        raise _OutOfTime

    handler = signal.signal(signal.SIGALRM, interrupt)
    timer = signal.setitimer(signal.ITIMER_REAL, SECONDS, 10)  # and again, should the tidying hang too
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, *timer)
        signal.signal(signal.SIGALRM, handler)

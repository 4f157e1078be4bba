"""Ctrl-C and SIGTERM outside an event loop. `stopping` has what they do inside one."""

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager

INTERRUPTED = 130


def _caught() -> list[signal.Signals]:
    """Not one that is ignored, as Ctrl-C is in a shell's background job."""
    return [each for each in (signal.SIGINT, signal.SIGTERM) if callable(signal.getsignal(each))]


@contextmanager
def exiting_at_once() -> Iterator[None]:
    """For imports, which leave nothing to tidy, and which can swallow a KeyboardInterrupt or crash on it."""
    former = {each: signal.signal(each, lambda *_: os._exit(INTERRUPTED)) for each in _caught()}
    try:
        yield
    finally:
        for number, handler in former.items():
            signal.signal(number, handler)


def interrupt_on_sigterm() -> None:
    """So that drafts are removed and children ended, as for Ctrl-C."""
    if signal.getsignal(signal.SIGTERM) == signal.SIG_IGN:
        return
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    os.register_at_fork(after_in_child=lambda: signal.signal(signal.SIGTERM, signal.SIG_DFL))


def stop_catching() -> None:
    """For a process that is exiting, where a KeyboardInterrupt would only print a traceback."""
    for number in _caught():
        signal.signal(number, signal.SIG_DFL)


def is_from_interruption(error: BaseException) -> bool:
    """A library may turn a KeyboardInterrupt into an error of its own. A subclass of it is some other signal."""
    seen: list[BaseException] = []
    cause: BaseException | None = error
    while cause is not None and not any(cause is each for each in seen):
        seen.append(cause)
        cause = cause.__cause__ or cause.__context__
    return any(type(each) is KeyboardInterrupt for each in seen)

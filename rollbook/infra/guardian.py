"""Runs a command in a child process, and starts that again when it is killed. It imports little.

The parent passes signals on, and the child stops and dies with it, so from outside the two behave as one process.
"""

import ctypes
import logging
import mmap
import os
import signal
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from types import FrameType

from rollbook.infra.structured_logs import log_as_json, logs_are_json
from rollbook.schemas.errors import KeepsDying

logger = logging.getLogger(__name__)

STOP_AT_ONCE = signal.SIGUSR1  # for Ctrl-C or a second SIGTERM, which the child may have been sent as well
MOST_DEATHS = 5  # in a row, with nothing done in between
_SETTLED_SECONDS = 60.0
_LAST_SECONDS = 10.0  # beyond what the child may take to stop
_WATCH_SECONDS = 0.1
_PR_SET_PDEATHSIG = 1


class _Notes(ctypes.Structure):
    """The child's, in memory that the parent shares."""

    _fields_ = (
        ("ready_at", ctypes.c_double),
        ("drain_seconds", ctypes.c_double),
        ("has_progressed", ctypes.c_bool),
        ("is_leaving", ctypes.c_bool),
        ("logs_are_json", ctypes.c_bool),
        ("is_guarded", ctypes.c_bool),
        ("waits_for_parent", ctypes.c_bool),
    )


_notes = _Notes()


def note_ready(drain_seconds: float) -> None:
    _notes.ready_at, _notes.drain_seconds, _notes.logs_are_json = time.monotonic(), drain_seconds, logs_are_json()


def is_guarded() -> bool:
    return bool(_notes.is_guarded)


def note_progress() -> None:
    """A death after this is not part of an endless series."""
    _notes.has_progressed = True


def note_leaving() -> None:
    """Without this an exit is a death, whatever its status: a user's tool can call `os._exit(0)`."""
    _notes.is_leaving = True


def guard() -> int | None:
    """Returns None in each child, and the last one's exit status in the parent. Raises KeepsDying there."""
    global _notes
    deaths, parent = 0, os.getpid()
    signals = {signal.SIGTERM, signal.SIGINT}
    while True:
        _notes = _Notes.from_buffer(mmap.mmap(-1, ctypes.sizeof(_Notes)))
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, signals)
        if (child := os.fork()) == 0:
            _notes.is_guarded = True
            _follow(parent)
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            return None
        with _Relay(child) as relay:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            status = _wait_for(child)
        if _notes.is_leaving or relay.is_stopping:
            return status if status >= 0 else 128 + (signal.SIGINT if -status == STOP_AT_ONCE else -status)
        if _notes.logs_are_json:
            log_as_json()
        has_settled = _notes.ready_at and time.monotonic() > _notes.ready_at + _SETTLED_SECONDS
        deaths = 1 if _notes.has_progressed or has_settled else deaths + 1
        if deaths >= MOST_DEATHS:
            raise KeepsDying(f"the server's process has died {deaths} times in a row; last, it {_in_words(status)}")
        logger.warning("The server's process %s, and starts again", _in_words(status))


class _Relay:
    def __init__(self, child: int) -> None:
        self.is_stopping = False
        self._child = child

    def __enter__(self) -> "_Relay":
        heeded = [each for each in (signal.SIGINT, signal.SIGTERM) if signal.getsignal(each) != signal.SIG_IGN]
        self._former = {each: signal.signal(each, self._pass_on) for each in (*heeded, signal.SIGALRM)}
        return self

    def __exit__(self, *_: object) -> None:
        signal.setitimer(signal.ITIMER_REAL, 0)
        for number, handler in self._former.items():
            signal.signal(number, handler)

    def _pass_on(self, number: int, frame: FrameType | None) -> None:
        seconds = _LAST_SECONDS
        if number == signal.SIGALRM:
            logger.warning("The server's process did not stop in time, and is killed")
            number, seconds = signal.SIGKILL, 0
        elif number == signal.SIGTERM and not self.is_stopping:
            seconds += _notes.drain_seconds
        else:
            number = STOP_AT_ONCE
        self.is_stopping = True
        signal.setitimer(signal.ITIMER_REAL, seconds)
        with suppress(ProcessLookupError):
            os.kill(self._child, number)


def _wait_for(child: int) -> int:
    while os.WIFSTOPPED(status := os.waitpid(child, os.WUNTRACED)[1]):
        if _notes.waits_for_parent:
            os.kill(child, signal.SIGCONT)
    return os.waitstatus_to_exitcode(status)


def _follow(parent: int) -> None:
    """A process can pass on neither SIGKILL nor SIGSTOP."""

    def watch() -> None:
        while os.getppid() == parent:
            if _is_stopped(parent):
                _notes.waits_for_parent = True
                signal.raise_signal(signal.SIGSTOP)
                _notes.waits_for_parent = False
            time.sleep(_WATCH_SECONDS)
        signal.raise_signal(signal.SIGKILL)

    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    threading.Thread(target=watch, name="parent-watch", daemon=True).start()


def _is_stopped(process: int) -> bool:
    try:
        return Path(f"/proc/{process}/stat").read_bytes().rpartition(b") ")[2].startswith(b"T")
    except OSError:
        return False


def _in_words(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    hint = " (as when memory runs out)" if -status == signal.SIGKILL else ""
    return f"was killed by signal {-status}, {signal.strsignal(-status)}{hint}"

"""Waiting for a broker's process, and ending it. It need not be a child of this one."""

import time
from collections.abc import Callable
from contextlib import suppress

import psutil

from rollbook.schemas.errors import ConfigurationError

_STOP_TIMEOUT_S = 30


def wait_until(condition: Callable[[], bool], timeout_s: float) -> bool:
    deadline = time.monotonic() + timeout_s
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.05)
    return True


def has_exited(process: psutil.Process) -> bool:
    """A zombie counts once its last thread has gone: until then it holds its ports and file locks."""
    try:
        return not process.is_running() or (process.status() == psutil.STATUS_ZOMBIE and process.num_threads() <= 1)
    except psutil.NoSuchProcess:
        return True


def outwait_killed(pid: int) -> None:
    """Just after kill -9, a broker has lost its command line but not yet its port."""
    with suppress(psutil.Error):
        process = psutil.Process(pid)
        if process.name() == "java" and (process.status() == psutil.STATUS_ZOMBIE or not process.cmdline()):
            wait_until(lambda: has_exited(process), _STOP_TIMEOUT_S)


def stop(process: psutil.Process) -> None:
    for send_signal in (process.terminate, process.kill):
        with suppress(psutil.NoSuchProcess):
            send_signal()
        if wait_until(lambda: has_exited(process), _STOP_TIMEOUT_S):
            return
    raise ConfigurationError(f"The Kafka broker (pid {process.pid}) is still running after SIGKILL.")

"""The process around the command line: how it starts, and that it ends."""

import atexit
import gc
import os
import sys
import threading
from contextlib import suppress

from rollbook.cli.interruption import exiting_at_once, stop_catching

_EXIT_SECONDS = 3.0


def program() -> int:
    # Small collections are frequent, so that none holds up a model call for long. Rarer full ones would let a
    # worker grow, since ended episodes leave cycles.
    gc.set_threshold(10_000, 1, 10)
    _reopen_closed_outputs()
    with exiting_at_once():
        from rollbook.cli.main import main
    status = main()
    # Python waits at exit for the threads of a user's environment or tool, even those that hang.
    timer = threading.Timer(_EXIT_SECONDS, _exit_now, [status])
    timer.daemon = True
    timer.start()
    atexit.register(timer.cancel)  # the first to run, once that wait is over
    stop_catching()
    return status


def _reopen_closed_outputs() -> None:
    """After `>&-`, the next file to be opened would take the descriptor, and get what is printed."""
    for descriptor, name in ((1, "stdout"), (2, "stderr")):
        if getattr(sys, name) is None:
            os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
            os.set_inheritable(descriptor, True)
            setattr(sys, name, os.fdopen(descriptor, "w", errors="backslashreplace", closefd=False))


def _exit_now(status: int) -> None:
    atexit._run_exitfuncs()
    with suppress(OSError, ValueError):
        sys.stdout.flush()
    os._exit(status)


if __name__ == "__main__":
    sys.exit(program())

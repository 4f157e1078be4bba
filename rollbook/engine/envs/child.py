"""An isolated episode's two processes. One runs the instance. Its parent runs no user's code, and so can always end it.

When the worker closes their input, or dies, the instance is interrupted and closed, and what is left is killed.
"""

import json
import os
import random
import select
import signal
import sys
import threading
import time
from contextlib import suppress
from importlib import import_module
from typing import BinaryIO, NoReturn

from rollbook.engine.envs.instance import Instance, Interrupt, Recipe

CLOSING_SECONDS = 5.0
_INTERRUPT = signal.SIGUSR2


def main() -> NoReturn:
    calls, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # for what it prints
    signal.signal(signal.SIGTERM, lambda *_: None)  # a scheduler sends it to every process, and the worker then drains
    try:
        if child := os.fork():
            _keep(child, calls, answers)
        else:
            os.setpgid(0, 0)
            os.register_at_fork(after_in_child=lambda: signal.signal(signal.SIGTERM, signal.SIG_DFL))
            _serve(calls, answers)
            sys.stdout.flush()
    finally:
        os._exit(0)  # without waiting for threads that it has left


def _say(answers: BinaryIO, value: object, fault: str | None, has_died: bool = False) -> None:
    with suppress(BrokenPipeError):
        answers.write(json.dumps([value, fault, has_died]).encode() + b"\n")
        answers.flush()


def _keep(child: int, calls: BinaryIO, answers: BinaryIO) -> None:
    def end_with_the_calls() -> None:
        hang_up = select.poll()
        hang_up.register(calls, select.POLLHUP)
        hang_up.poll()
        with suppress(ProcessLookupError):
            os.kill(child, _INTERRUPT)
            time.sleep(CLOSING_SECONDS)
            os.kill(child, signal.SIGKILL)

    threading.Thread(target=end_with_the_calls, daemon=True).start()
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(child, signal.SIGKILL)
    how = f"exited with status {status}" if status >= 0 else f"died of signal {-status}, {signal.strsignal(-status)}"
    _say(answers, None, f"lost its process, which {how}", has_died=True)


def _interrupt(*_: object) -> None:
    raise Interrupt


def _seed_globals(seed: int) -> None:
    random.seed(seed)
    if "numpy" in sys.modules:
        import_module("numpy.random").seed(seed)


def _serve(calls: BinaryIO, answers: BinaryIO) -> None:
    """On the main thread, so that a signal ends a sleep, and the instance may set alarms of its own."""
    fields, seed = json.loads(calls.readline())
    recipe = Recipe(**fields)
    module, _, name = recipe.maker.partition(":")
    try:
        instance = Instance(getattr(import_module(module), name), recipe)
    except (Exception, SystemExit) as error:
        return _say(answers, None, f"cannot be imported in a process of its own: {error!r:.500}", has_died=True)
    with suppress(Interrupt):
        try:
            signal.signal(_INTERRUPT, _interrupt)
            _say(answers, None, None)
            for line in calls:
                method, *arguments = json.loads(line)
                if method in ("make", "reset"):  # making it may have imported numpy
                    _seed_globals(seed)
                _say(answers, *instance.perform(method, *arguments))
        finally:
            signal.signal(_INTERRUPT, lambda *_: None)
    instance.perform("close")

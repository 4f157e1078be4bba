"""What the commands share: their configuration and their event loop."""

import asyncio
import signal
from argparse import Namespace
from collections.abc import Awaitable, Callable, Coroutine
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from rollbook.cli.stopping import stop_on_signals
from rollbook.schemas.config import Config
from rollbook.schemas.config_file import DEFAULT_FILE, load_config, with_pins

if TYPE_CHECKING:
    from rollbook.infra.log.base import Log

T = TypeVar("T")


def config_path(arguments: Namespace) -> Path:
    return Path(getattr(arguments, "config", DEFAULT_FILE))


def is_configured(arguments: Namespace) -> bool:
    """For commands that can do without a configuration."""
    return hasattr(arguments, "config") or config_path(arguments).exists()


def config_of(arguments: Namespace) -> Config:
    return with_pins(load_config(config_path(arguments)), getattr(arguments, "pins", None))


def config_or_default(arguments: Namespace) -> Config:
    if is_configured(arguments):
        return config_of(arguments)
    return with_pins(Config().anchored_at(config_path(arguments)), getattr(arguments, "pins", None))


def run_async(work: Coroutine[Any, Any, T]) -> T:
    """SIGTERM ends the work as tidily as Ctrl-C does, and with the same KeyboardInterrupt."""

    async def interruptible() -> T:
        stop_on_signals()
        return await work

    on_sigterm = signal.getsignal(signal.SIGTERM)
    try:
        return asyncio.run(interruptible())
    except asyncio.CancelledError:
        raise KeyboardInterrupt from None
    finally:
        signal.signal(signal.SIGTERM, on_sigterm)  # a loop that closes leaves the system's default


def on_the_log(config: Config, work: Callable[["Log"], Awaitable[T]]) -> T:
    from rollbook.infra.log.opening import open_log  # some commands have no use for a log

    async def connected() -> T:
        async with open_log(config) as log:
            return await work(log)

    return run_async(connected())

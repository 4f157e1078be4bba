"""`sampling pause`, `resume` and `release`."""

from argparse import Namespace
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from typing import TypeVar

from rollbook.cli.common import config_of, run_async
from rollbook.consumers.policies.publisher import Publisher
from rollbook.infra.log.opening import open_log

T = TypeVar("T")


def _ask(arguments: Namespace, action: Callable[[Publisher], Awaitable[T]]) -> T:
    config = config_of(arguments)

    async def connected() -> T:
        async with open_log(config) as log, aclosing(Publisher(log, config.home)) as publisher:
            return await action(publisher)

    return run_async(connected())


def pause(arguments: Namespace) -> None:
    _ask(arguments, lambda publisher: publisher.pause(None))
    print("Sampling is paused")


def resume(arguments: Namespace) -> None:
    print("Sampling is resumed" if _ask(arguments, Publisher.resume) else "Sampling was not paused")


def release(arguments: Namespace) -> None:
    _ask(arguments, lambda publisher: publisher.release(arguments.policy, arguments.restarted))
    print(f"{arguments.policy}: no longer holds the model server")

"""`sampling pause`, `resume` and `release`."""

from argparse import Namespace
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from typing import TypeVar

from rollbook.cli.common import config_of, on_the_log
from rollbook.cli.output.result import print_result
from rollbook.consumers.policies.publisher import Publisher
from rollbook.infra.log.base import Log

T = TypeVar("T")


def _ask(arguments: Namespace, action: Callable[[Publisher], Awaitable[T]]) -> T:
    config = config_of(arguments)

    async def ask(log: Log) -> T:
        async with aclosing(Publisher(log, config.home)) as publisher:
            return await action(publisher)

    return on_the_log(config, ask)


def pause(arguments: Namespace) -> None:
    _ask(arguments, lambda publisher: publisher.pause(None))
    print_result(arguments, {"paused": True}, "Sampling is paused")


def resume(arguments: Namespace) -> None:
    resumed = _ask(arguments, Publisher.resume)
    print_result(arguments, {"resumed": resumed}, "Sampling is resumed" if resumed else "Sampling was not paused")


def release(arguments: Namespace) -> None:
    policy = arguments.policy
    _ask(arguments, lambda publisher: publisher.release(policy, arguments.restarted))
    print_result(arguments, {"policy": policy, "released": True}, f"{policy}: no longer holds the model server")

"""The trainer's front door: `connect`, and its asyncio twin `connect_async`."""

import os

from rollbook.client.asynchronous import AsyncBook
from rollbook.client.blocking import Book, Subscription
from rollbook.consumers.episodes import Batch
from rollbook.consumers.trainer.subscription import AsyncSubscription
from rollbook.schemas.config_file import DEFAULT_FILE

__all__ = ["AsyncBook", "AsyncSubscription", "Batch", "Book", "Subscription", "connect", "connect_async"]


def connect(config: str | os.PathLike[str] = DEFAULT_FILE) -> Book:
    """Opens the log of the project that this `rollbook.yaml` describes."""
    return Book(config)


def connect_async(config: str | os.PathLike[str] = DEFAULT_FILE) -> AsyncBook:
    """The same for asyncio, inside `async with`."""
    return AsyncBook(config)

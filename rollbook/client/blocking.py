"""The same for ordinary code, by way of an event loop in a thread of its own."""

import os
from collections.abc import Callable, Coroutine, Mapping
from functools import wraps
from inspect import signature
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from rollbook.client.asynchronous import AsyncBook
from rollbook.client.background import Background
from rollbook.consumers.episodes import Batch
from rollbook.consumers.trainer.dataset import TorchIterable
from rollbook.consumers.trainer.subscription import AsyncSubscription
from rollbook.schemas.config_file import DEFAULT_FILE

P = ParamSpec("P")
T = TypeVar("T")


class Subscription(TorchIterable):
    """Iterate over it for batches. It ends when the run is sealed and its last group has been served."""

    def __init__(self, inner: AsyncSubscription, background: Background) -> None:
        self._inner = inner
        self._background = background

    def __next__(self) -> Batch:
        try:
            return self._background.run(self._inner.__anext__())
        except StopAsyncIteration:
            raise StopIteration from None

    def commit(self, batch: Batch, update: int | None = None, metrics: Mapping[str, float] | None = None) -> None:
        """Record that the batch was trained on, and move the group past it. Every rank may call this; rank 0 writes."""
        self._background.run(self._inner.commit(batch, update, metrics))

    def state_dict(self) -> dict[str, Any]:
        """The place after the last committed batch, as plain values for a checkpoint."""
        return self._inner.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from a checkpoint, whatever the group has committed since."""
        self._inner.load_state_dict(state)

    def close(self) -> None:
        self._background.run(self._inner.close())


def _blocking(
    method: Callable[Concatenate[AsyncBook, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate["Book", P], T]:
    """It keeps the signature and the docstring, so the twins cannot drift apart."""

    @wraps(method)
    def call(book: "Book", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return book._background.run(method(book._inner, *args, **kwargs))

    return call


def _subscribing(
    method: Callable[Concatenate[AsyncBook, P], Coroutine[Any, Any, AsyncSubscription]],
) -> Callable[Concatenate["Book", P], Subscription]:
    @wraps(method)
    def call(book: "Book", /, *args: P.args, **kwargs: P.kwargs) -> Subscription:
        return Subscription(book._background.run(method(book._inner, *args, **kwargs)), book._background)

    call.__signature__ = signature(method).replace(return_annotation=Subscription)  # type: ignore[attr-defined]
    return call


class Book:
    """A connection to a project's log. `with` closes it, and it does not survive a fork."""

    def __init__(self, config: str | os.PathLike[str] = DEFAULT_FILE) -> None:
        self._inner = AsyncBook(config)
        self._background = Background()
        try:
            self._background.run(self._inner.__aenter__())
        except BaseException:
            self._background.stop()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._background.is_running:
            self._background.run(self._inner.close())
            self._background.stop()

    submit = _blocking(AsyncBook.submit)
    seal = _blocking(AsyncBook.seal)
    resume = _blocking(AsyncBook.resume)
    cancel = _blocking(AsyncBook.cancel)
    collect = _blocking(AsyncBook.collect)
    publish_policy = _blocking(AsyncBook.publish_policy)
    pause_sampling = _blocking(AsyncBook.pause_sampling)
    resume_sampling = _blocking(AsyncBook.resume_sampling)
    sql = _blocking(AsyncBook.sql)
    subscribe = _subscribing(AsyncBook.subscribe)

"""The same for ordinary code, by way of an event loop in a thread of its own."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Self

from rollbook.client.asynchronous import TIMEOUT, AsyncBook, ResultFormat
from rollbook.client.background import Background
from rollbook.consumers.episodes import Batch, Episode
from rollbook.consumers.trainer.dataset import TorchIterable
from rollbook.consumers.trainer.subscription import AsyncSubscription
from rollbook.producers.submit import Submitted
from rollbook.producers.task_files.source import TaskSource
from rollbook.schemas.config_file import DEFAULT_FILE
from rollbook.schemas.events import OnFailure, Order


class Subscription(TorchIterable):
    """`AsyncSubscription`, for ordinary code."""

    def __init__(self, inner: AsyncSubscription, background: Background) -> None:
        self._inner = inner
        self._background = background

    def __next__(self) -> Batch:
        try:
            return self._background.run(self._inner.__anext__())
        except StopAsyncIteration:
            raise StopIteration from None

    def commit(self, batch: Batch, update: int | None = None, metrics: Mapping[str, float] | None = None) -> None:
        self._background.run(self._inner.commit(batch, update, metrics))

    def state_dict(self) -> dict[str, Any]:
        return self._inner.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._inner.load_state_dict(state)

    def close(self) -> None:
        self._background.run(self._inner.close())


class Book:
    """`AsyncBook`, for ordinary code. It is connected from the start; `with` closes it."""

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

    def submit(
        self,
        tasks: TaskSource,
        *,
        run: str,
        samples: int | None = None,
        seed: int | None = None,
        agent: str | None = None,
        max_ahead: int | None = None,
        keep_open: bool = False,
        policy: str | None = None,
        agent_map: Mapping[str, str] | None = None,
        prompt_column: str | None = None,
        answer_column: str | None = None,
        skip_invalid: bool = False,
        split: str | None = None,
        shuffle: bool = False,
        data_seed: int | None = None,
        limit: int | None = None,
        epochs: int = 1,
        max_staleness: int | None = None,
        max_replacements: int | None = None,
        max_failure_rate: float | None = None,
    ) -> Submitted:
        submitting = self._inner.submit(
            tasks,
            run=run,
            samples=samples,
            seed=seed,
            agent=agent,
            max_ahead=max_ahead,
            keep_open=keep_open,
            policy=policy,
            agent_map=agent_map,
            prompt_column=prompt_column,
            answer_column=answer_column,
            skip_invalid=skip_invalid,
            split=split,
            shuffle=shuffle,
            data_seed=data_seed,
            limit=limit,
            epochs=epochs,
            max_staleness=max_staleness,
            max_replacements=max_replacements,
            max_failure_rate=max_failure_rate,
        )
        return self._background.run(submitting)

    def seal(self, run: str) -> None:
        self._background.run(self._inner.seal(run))

    def resume(self, run: str) -> None:
        self._background.run(self._inner.resume(run))

    def cancel(self, run: str) -> None:
        self._background.run(self._inner.cancel(run))

    def collect(
        self,
        rows: TaskSource,
        *,
        run: str = "eval",
        policy: str | None = None,
        samples: int | None = None,
        key: str | int | None = None,
        seed: int | None = None,
        agent: str | None = None,
        agent_map: Mapping[str, str] | None = None,
        prompt_column: str | None = None,
        answer_column: str | None = None,
        max_failure_rate: float | None = None,
        timeout: float | None = None,
        pins: str | os.PathLike[str] | None = None,
    ) -> list[list[Episode]]:
        collecting = self._inner.collect(
            rows,
            run=run,
            policy=policy,
            samples=samples,
            key=key,
            seed=seed,
            agent=agent,
            agent_map=agent_map,
            prompt_column=prompt_column,
            answer_column=answer_column,
            max_failure_rate=max_failure_rate,
            timeout=timeout,
            pins=pins,
        )
        return self._background.run(collecting)

    def publish_policy(
        self,
        policy: str,
        version: int,
        weights: str | os.PathLike[str] | None = None,
        *,
        timeout: float | None = TIMEOUT,
    ) -> None:
        self._background.run(self._inner.publish_policy(policy, version, weights, timeout=timeout))

    def pause_sampling(self, *, timeout: float | None = TIMEOUT) -> None:
        self._background.run(self._inner.pause_sampling(timeout=timeout))

    def resume_sampling(self) -> None:
        self._background.run(self._inner.resume_sampling())

    def sql(
        self,
        query: str,
        parameters: Sequence[object] | Mapping[str, object] | None = None,
        *,
        format: ResultFormat = "arrow",
    ) -> Any:
        return self._background.run(self._inner.sql(query, parameters, format=format))

    def subscribe(
        self,
        run: str,
        *,
        group: str = "trainer",
        groups_per_batch: int = 1,
        rank: int = 0,
        world_size: int = 1,
        timeout: float | None = None,
        pins: str | os.PathLike[str] | None = None,
        order: Order = "completion",
        on_failure: OnFailure = "keep",
        drop_zero_variance: bool = False,
        max_staleness: int | None = None,
        settings: object = None,
    ) -> Subscription:
        subscribing = self._inner.subscribe(
            run,
            group=group,
            groups_per_batch=groups_per_batch,
            rank=rank,
            world_size=world_size,
            timeout=timeout,
            pins=pins,
            order=order,
            on_failure=on_failure,
            drop_zero_variance=drop_zero_variance,
            max_staleness=max_staleness,
            settings=settings,
        )
        return Subscription(self._background.run(subscribing), self._background)

"""The trainer's front door: `connect`, and its asyncio twin `connect_async`."""

import asyncio
import os
import threading
from collections.abc import Coroutine, Mapping
from contextlib import AsyncExitStack
from typing import Any, Self, TypeVar

from rollbook.consumers.collection import Collection
from rollbook.consumers.dataset import TorchIterable
from rollbook.consumers.episodes import Batch, Episode
from rollbook.consumers.judge import Judge
from rollbook.consumers.policies.publisher import Publisher, checked_timeout
from rollbook.consumers.subscribing import announce, checked_subscription
from rollbook.consumers.subscription import AsyncSubscription
from rollbook.engine.vetting import vet_submission
from rollbook.infra.log.base import Log
from rollbook.infra.log.opening import open_log
from rollbook.infra.tasks import Deadline
from rollbook.producers.checking import read_tasks
from rollbook.producers.collecting import Collector
from rollbook.producers.run_settings import RunSettings
from rollbook.producers.selection import Choice
from rollbook.producers.submit import Submitted, plan_submission, resume, seal
from rollbook.producers.task_files.source import TaskSource
from rollbook.schemas.config_file import DEFAULT_FILE, load_config, with_pins
from rollbook.schemas.errors import InputError
from rollbook.schemas.events import OnFailure, Order
from rollbook.schemas.identity import checked_number

T = TypeVar("T")

_TIMEOUT = 600.0


class AsyncBook:
    """Use it as `async with rollbook.connect_async(...) as book`."""

    def __init__(self, config: str | os.PathLike[str] = DEFAULT_FILE) -> None:
        self._config = load_config(config)
        self._open = AsyncExitStack()
        self._connected: Log | None = None
        self._own_publisher: Publisher | None = None
        self._collecting: dict[str, tuple[Collector, Collection]] = {}  # by run

    @property
    def _log(self) -> Log:
        if self._connected is None:
            raise InputError("this connection is not open; use it inside `async with`")
        return self._connected

    @property
    def _publisher(self) -> Publisher:
        if self._own_publisher is None:
            self._own_publisher = Publisher(self._log, self._config.home)
            self._open.push_async_callback(self._own_publisher.aclose)
        return self._own_publisher

    async def __aenter__(self) -> Self:
        self._connected = await self._open.enter_async_context(open_log(self._config))
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        self._connected = self._own_publisher = None
        self._collecting = {}
        await self._open.aclose()

    async def submit(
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
        """Check a task file or any iterable of rows, whole. Then publish its tasks, and seal the run."""
        choice = Choice(limit, split, epochs, shuffle, data_seed).checked()
        checked = await asyncio.to_thread(
            read_tasks,
            self._config,
            tasks,
            run,
            agent=agent,
            agent_map=agent_map,
            samples=samples,
            skip_invalid=skip_invalid,
            prompt_column=prompt_column,
            answer_column=answer_column,
        )
        settings = RunSettings(seed, policy, max_ahead, max_staleness, max_replacements, max_failure_rate)
        plan = await plan_submission(self._log, self._config, checked, choice, samples=samples, settings=settings)
        await asyncio.to_thread(vet_submission, self._config, plan.missing(), plan.config_json)
        return await plan.publish(self._log, keep_open=keep_open)

    async def seal(self, run: str) -> None:
        """Say that a run will get no more tasks, so that its subscriptions can end."""
        await seal(self._log, self._config, run)

    async def resume(self, run: str) -> None:
        """Let a run go on that has halted on failures."""
        await resume(self._log, run)

    async def collect(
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
        timeout: float | None = None,
        pins: str | os.PathLike[str] | None = None,
    ) -> list[list[Episode]]:
        """Submit these and wait: each row's episodes, in order. A call samples afresh, unless it repeats a `key`."""
        checked_timeout(timeout)
        deadline, judge = Deadline(timeout), Judge(with_pins(self._config, pins))
        tasks = await asyncio.to_thread(
            read_tasks,
            self._config,
            rows,
            run,
            agent=agent,
            agent_map=agent_map,
            samples=samples,
            prompt_column=prompt_column,
            answer_column=answer_column,
        )
        if run not in self._collecting:
            self._collecting[run] = Collector(self._log, self._config, run), Collection(self._log, run)
        collector, collection = self._collecting[run]
        request = await collector.request(tasks, key, RunSettings(seed, policy))
        await asyncio.to_thread(vet_submission, self._config, request.tasks, request.opening.config_json)
        if not collector.has_had(request):
            await collection.refuse_if_halted()
        call = await collector.publish(request)
        sizes = {task.task_id: task.samples or 1 for task in request.tasks}
        return await collection.episodes(call.record, call.epoch, sizes, judge, deadline)

    async def publish_policy(
        self,
        policy: str,
        version: int,
        weights: str | os.PathLike[str] | None = None,
        *,
        timeout: float | None = _TIMEOUT,
    ) -> None:
        """Returns once every later sample comes from this version. Without weights, the trainer has synced them."""
        await self._publisher.publish(policy, version, weights, timeout)

    async def pause_sampling(self, *, timeout: float | None = _TIMEOUT) -> None:
        """Returns once no request is at the model server. None is sent until sampling is resumed."""
        await self._publisher.pause(timeout)

    async def resume_sampling(self) -> None:
        await self._publisher.resume()

    async def subscribe(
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
    ) -> AsyncSubscription:
        """The run's batches, from after the last one that `group` committed. `timeout` bounds the wait for each.

        Every episode is judged again here, under `pins`, or else the environment's, or else the configured ones.
        """
        checked_timeout(timeout)
        world_size = checked_number("world_size", world_size, 1)
        shard = slice(checked_number("rank", rank, 0, world_size - 1), None, world_size)
        asked = checked_subscription(run, group, groups_per_batch, order, on_failure, drop_zero_variance, max_staleness)
        judge = Judge(with_pins(self._config, pins))
        subscription = AsyncSubscription(self._log, judge, await announce(self._log, asked), shard, timeout)
        self._open.push_async_callback(subscription.close)
        await subscription.start()
        return subscription


class _Background:
    """An event loop in a thread of its own. Connections stay alive through a long training step, and in notebooks."""

    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="rollbook", daemon=True)
        self._thread.start()

    @property
    def is_running(self) -> bool:
        return self._thread.is_alive()

    def run(self, work: Coroutine[Any, Any, T]) -> T:
        if not self.is_running:
            work.close()
            raise InputError("this connection is closed, or was made before a fork; connect again")
        future = asyncio.run_coroutine_threadsafe(work, self._loop)
        try:
            return future.result()
        finally:
            future.cancel()  # after Ctrl-C

    def stop(self) -> None:
        self.run(self._loop.shutdown_asyncgens())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()


class Subscription(TorchIterable):
    """`AsyncSubscription`, for ordinary code."""

    def __init__(self, inner: AsyncSubscription, background: _Background) -> None:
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
        self._background = _Background()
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
        timeout: float | None = _TIMEOUT,
    ) -> None:
        self._background.run(self._inner.publish_policy(policy, version, weights, timeout=timeout))

    def pause_sampling(self, *, timeout: float | None = _TIMEOUT) -> None:
        self._background.run(self._inner.pause_sampling(timeout=timeout))

    def resume_sampling(self) -> None:
        self._background.run(self._inner.resume_sampling())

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
        )
        return Subscription(self._background.run(subscribing), self._background)


def connect(config: str | os.PathLike[str] = DEFAULT_FILE) -> Book:
    return Book(config)


def connect_async(config: str | os.PathLike[str] = DEFAULT_FILE) -> AsyncBook:
    return AsyncBook(config)

"""A connection for asyncio. It wires producers and consumers together for a trainer."""

import asyncio
import os
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack
from importlib import import_module
from typing import TYPE_CHECKING, Any, Literal, Self

from rollbook.consumers.episodes import Episode
from rollbook.consumers.judging.judge import Judge
from rollbook.consumers.policies.publisher import Publisher, checked_timeout
from rollbook.consumers.trainer.batch_feed import BatchFeed
from rollbook.consumers.trainer.collection import Collection
from rollbook.consumers.trainer.subscribing import announce, checked_subscription, record_settings
from rollbook.consumers.trainer.subscription import AsyncSubscription
from rollbook.engine.pinning.vetting import vet_submission
from rollbook.infra.async_tools import Deadline
from rollbook.infra.blobs import blob_store
from rollbook.infra.log.base import Log
from rollbook.infra.log.opening import open_log
from rollbook.producers.checking import read_tasks
from rollbook.producers.collecting import Collector
from rollbook.producers.run_settings import RunSettings
from rollbook.producers.selection import Choice
from rollbook.producers.steering import cancel, resume, seal
from rollbook.producers.submit import Submitted, plan_submission
from rollbook.producers.task_files.source import TaskSource
from rollbook.schemas.config_file import DEFAULT_FILE, load_config, with_pins
from rollbook.schemas.dotted_settings import settings_json
from rollbook.schemas.errors import InputError, needs_extra
from rollbook.schemas.events import OnFailure, Order
from rollbook.schemas.identity import checked_number

if TYPE_CHECKING:
    from rollbook.client.querying import Querier

TIMEOUT = 600.0
_NOT_OPEN = "this connection is not open; use it inside `async with`"

ResultFormat = Literal["arrow", "pandas", "polars"]


class AsyncBook:
    """A `Book` whose methods are awaited. Use it as `async with rollbook.connect_async(...) as book`."""

    def __init__(self, config: str | os.PathLike[str] = DEFAULT_FILE) -> None:
        self._config = load_config(config)
        self._open = AsyncExitStack()
        self._connected: Log | None = None
        self._own_publisher: Publisher | None = None
        self._collecting: dict[str, tuple[Collector, Collection]] = {}  # by run
        self._feeds: list[BatchFeed] = []
        self._querier: Querier | None = None

    @property
    def _log(self) -> Log:
        if self._connected is None:
            raise InputError(_NOT_OPEN)
        return self._connected

    @property
    def _publisher(self) -> Publisher:
        if self._own_publisher is None:
            self._own_publisher = Publisher(self._log, self._config.home, blob_store(self._config))
            self._open.push_async_callback(self._own_publisher.aclose)
        return self._own_publisher

    async def __aenter__(self) -> Self:
        self._connected = await self._open.enter_async_context(open_log(self._config))
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        self._connected = self._own_publisher = self._querier = None
        self._collecting, self._feeds = {}, []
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
        case_column: str | None = None,
        dates: str | None = None,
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
            case_column=case_column,
            dates=dates,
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

    async def cancel(self, run: str) -> None:
        """Stop a run for good. Its running episodes end, and its finished ones are kept."""
        await cancel(self._log, self._config, run)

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
        case_column: str | None = None,
        dates: str | None = None,
        max_failure_rate: float | None = None,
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
            case_column=case_column,
            dates=dates,
        )
        if run not in self._collecting:
            self._collecting[run] = Collector(self._log, self._config, run), Collection(self._log, run)
        collector, collection = self._collecting[run]
        request = await collector.request(tasks, key, RunSettings(seed, policy, max_failure_rate=max_failure_rate))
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
        timeout: float | None = TIMEOUT,
    ) -> None:
        """Returns once every later sample comes from this version. Without weights, the trainer has synced them."""
        await self._publisher.publish(policy, version, weights, timeout)
        for feed in self._feeds:
            feed.ask_again()

    async def pause_sampling(self, *, timeout: float | None = TIMEOUT) -> None:
        """Returns once no request is at the model server. None is sent until sampling is resumed."""
        await self._publisher.pause(timeout)

    async def resume_sampling(self) -> None:
        """Lifts a pause."""
        await self._publisher.resume()

    async def sql(
        self,
        query: str,
        parameters: Sequence[object] | Mapping[str, object] | None = None,
        *,
        format: ResultFormat = "arrow",
    ) -> Any:
        """One SELECT over the ledger, brought up to date: a pyarrow Table, or a pandas or polars data frame.

        `parameters` fill its `?` from a list, or its `$name` from a dict.
        """
        with needs_extra("server", "`sql`"):
            querying = await asyncio.to_thread(import_module, "rollbook.client.querying")
        if self._connected is None:
            raise InputError(_NOT_OPEN)
        if self._querier is None:
            self._querier = querying.Querier(self._config)
            self._open.push_async_callback(self._querier.aclose)
        return await self._querier.answer(query, parameters, format)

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
        settings: object = None,
    ) -> AsyncSubscription:
        """The run's batches, from after the last one that `group` committed. `timeout` bounds the wait for each.

        Every episode is judged again here, under `pins`, or else the environment's, or else the configured ones.
        `settings` are the trainer's own, such as its learning rate. They are recorded for audits to compare.
        """
        checked_timeout(timeout)
        world_size = checked_number("world_size", world_size, 1)
        shard = slice(checked_number("rank", rank, 0, world_size - 1), None, world_size)
        asked = checked_subscription(run, group, groups_per_batch, order, on_failure, drop_zero_variance, max_staleness)
        judge = Judge(with_pins(self._config, pins))
        own_settings = None if settings is None else settings_json(settings)
        asked = await announce(self._log, asked)
        if own_settings is not None and shard.start == 0:
            await record_settings(self._log, asked, own_settings)
        self._feeds.append(feed := BatchFeed(self._log, asked, leads=shard.start == 0))
        subscription = AsyncSubscription(self._log, judge, asked, feed, shard, timeout)
        self._open.push_async_callback(subscription.close)
        await subscription.start()
        return subscription

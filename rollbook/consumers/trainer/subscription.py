"""A trainer group's view of a run: its recorded batches in order, and its place among them."""

import asyncio
import logging
from array import array
from collections.abc import Mapping
from typing import Any, Self

from rollbook.consumers.episodes import Batch
from rollbook.consumers.judging.judge import Judge
from rollbook.consumers.pruning import prunings
from rollbook.consumers.trainer.batch_feed import BATCHES, BatchFeed, Landmark
from rollbook.consumers.trainer.batch_reading import first_layout, read_batch
from rollbook.consumers.trainer.receipts import Receipts
from rollbook.consumers.trainer.repeats import Repeats
from rollbook.consumers.trainer.tensors import Layout
from rollbook.infra.async_tools import Deadline
from rollbook.infra.log.base import Log, Progress
from rollbook.schemas.errors import InputError, NoSuchRecord
from rollbook.schemas.events import TrainerSubscribed, Update
from rollbook.schemas.identity import checked_number

logger = logging.getLogger(__name__)

_STATE_FORMAT = 1


class _Served:
    """For each batch that was served, the offset after it and the groups so far, in 16 bytes."""

    def __init__(self) -> None:
        self._numbers = array("q")

    def add(self, index: int, next_offset: int, groups_so_far: int) -> None:
        self._numbers.extend([0] * (2 * index + 2 - len(self._numbers)))
        self._numbers[2 * index], self._numbers[2 * index + 1] = next_offset, groups_so_far

    def get(self, index: int) -> tuple[int, int] | None:
        numbers = self._numbers[2 * index : 2 * index + 2]
        return (numbers[0], numbers[1]) if any(numbers) else None


class AsyncSubscription:
    """A `Subscription` for `async for`. Its `commit` and `close` are awaited."""

    def __init__(
        self, log: Log, judge: Judge, asked: TrainerSubscribed, feed: BatchFeed, shard: slice, timeout: float | None
    ) -> None:
        self._log = log
        self._judge = judge
        self._asked = asked
        self._shard = shard
        self._timeout = timeout
        self._leads = shard.start == 0
        self._feed = feed
        self._receipts = Receipts(log, asked.run, asked.group)
        self._committing = asyncio.Lock()
        self._served = _Served()
        self._repeats = Repeats()
        self._layout: Layout | None = None
        self._next = self._after_committed = 0
        self._last_committed: Landmark | None = None
        self._is_restored = False  # until the next commit
        self._has_warned = False

    async def start(self) -> None:
        if receipt := await self._receipts.latest():
            self._next = self._after_committed = receipt.next_batch
            self._last_committed = Landmark(receipt.batch, receipt.fingerprint)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Batch:
        if (found := await self._feed.batch(self._next, Deadline(self._timeout))) is None:
            raise StopAsyncIteration
        offset, event = found
        try:
            layout = self._layout or await first_layout(self._log, await self._feed.opening(), event, self._shard)
            batch = await read_batch(self._log, self._judge, event, self._shard, layout)
        except NoSuchRecord:
            if pruned := (await prunings(self._log)).get(event.run):
                raise InputError(pruned.in_words()) from None
            raise
        self._layout = batch._layout
        self._served.add(event.batch, offset + 1, event.groups_so_far)
        self._repeats.served(event)
        self._next = event.batch + 1
        self._warn_if_ungraded(batch)
        return batch

    def _warn_if_ungraded(self, batch: Batch) -> None:
        """Once, since distillation needs no rewards."""
        is_ungraded = batch.mean_reward is None and {episode.reward for episode in batch.episodes} == {None}
        if is_ungraded and not self._has_warned:
            self._has_warned = True
            logger.warning(
                "No episode in batch %d of run %r has a reward, so its `rewards` are NaN and its `advantages` 0."
                " Give the tasks an answer or the agent a `reward`, or have Polar grade them",
                batch.index,
                batch.run,
            )

    async def commit(self, batch: Batch, update: int | None = None, metrics: Mapping[str, float] | None = None) -> None:
        """Record that the batch was trained on, and move the group past it. Every rank may call this; rank 0 writes."""
        served = self._served.get(batch.index) if isinstance(batch, Batch) and batch.run == self._asked.run else None
        if served is None:
            raise InputError(f"{batch!r:.100} did not come from this subscription")
        next_offset, groups_so_far = served
        async with self._committing:
            moves_on = batch.index >= self._after_committed  # training on an old batch again does not rewind
            receipt = Update(
                run=batch.run,
                group=self._asked.group,
                batch=batch.index,
                groups_so_far=groups_so_far,
                fingerprint=batch.fingerprint,
                update=batch.index if update is None else checked_number("update", update, 0),
                next_batch=batch.index + 1 if moves_on else self._after_committed,
                metrics={str(name): _number(name, value) for name, value in (metrics or {}).items()},
                restored=self._is_restored,
            )
            if self._leads:
                await self._receipts.write(receipt, {BATCHES: Progress(next_offset)} if moves_on else {})
                self._repeats.committed(batch.run, batch.index, receipt.update)
            self._after_committed, self._is_restored = receipt.next_batch, False
            self._last_committed = Landmark(batch.index, batch.fingerprint)

    def state_dict(self) -> dict[str, Any]:
        """The place after the last committed batch, as plain values for a checkpoint."""
        last = self._last_committed
        place = {"next_batch": self._after_committed, "last_committed": last and last._asdict()}
        return self._identity() | place

    def _identity(self) -> dict[str, Any]:
        return {"format": _STATE_FORMAT, **self._asked.model_dump(include={"run", "group", "groups_per_batch"})}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from a checkpoint, whatever the group has committed since."""
        if not isinstance(state, Mapping):
            raise InputError(f"a checkpoint's state is what `state_dict` gave, not {state!r:.60}")
        for key, value in self._identity().items():
            if state.get(key) != value:
                raise InputError(f"the checkpoint's {key} is {state.get(key)!r}, but this subscription's is {value!r}")
        next_batch = checked_number("the checkpoint's next_batch", state.get("next_batch"), 0)
        self._last_committed = _landmark(state.get("last_committed"))
        self._next = self._after_committed = next_batch
        self._is_restored = True
        self._repeats.rewound(next_batch)
        self._feed.start_over(self._last_committed)

    async def close(self) -> None:
        await self._feed.close()
        await self._receipts.close()


def _landmark(saved: object) -> Landmark | None:
    if saved is None:
        return None
    if not isinstance(saved, Mapping) or not isinstance(saved.get("fingerprint"), str):
        raise InputError(f"the checkpoint's last_committed is damaged: {saved!r:.80}")
    return Landmark(checked_number("the checkpoint's last batch", saved.get("batch"), 0), saved["fingerprint"])


def _number(name: str, value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError, RuntimeError):
        raise InputError(f"the metric {name!r} must be one number, not {value!r:.60}") from None

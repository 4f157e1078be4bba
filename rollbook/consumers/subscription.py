"""A trainer group's view of a run: its recorded batches in order, each checked again before it is handed over."""

import asyncio
import math
import time
from collections import deque
from collections.abc import Mapping
from contextlib import AsyncExitStack, suppress
from typing import Any, Self
from urllib.parse import quote

from rollbook.consumers import batcher
from rollbook.consumers.episodes import Batch, Episode
from rollbook.consumers.judge import Judge
from rollbook.consumers.obstacles import Obstacles
from rollbook.infra.log.base import Entry, Log, Progress, Reader, Record, Writer, reached
from rollbook.infra.log.events import callback_in, event_or_none, scan_events
from rollbook.pins.fingerprints import episode_fingerprint
from rollbook.schemas import events
from rollbook.schemas.errors import CheckFailed, Fenced, InputError, LogError, WaitTimeout
from rollbook.schemas.identity import checked_number
from rollbook.schemas.topics import Partition, Topic

_BATCHES = Partition(Topic.BATCHES, 0)
_CONTROL = Partition(Topic.CONTROL, 0)
_STATE_FORMAT = 1


class AsyncSubscription:
    """Iterate over it for batches. It ends when the run is sealed and its last group has been served."""

    def __init__(
        self, log: Log, judge: Judge, asked: events.TrainerSubscribed, shard: slice, timeout: float | None
    ) -> None:
        self._log = log
        self._judge = judge
        self._asked = asked
        self._shard = shard
        self._timeout = timeout
        self._consumer_group = f"{quote(asked.group, safe='')}@{quote(asked.run, safe='')}"
        self._claim, self._reading = AsyncExitStack(), AsyncExitStack()
        self._leads = shard.start == 0
        self._writer: Writer | None = None
        self._receipts_at_start: int | None = None  # until the first commit
        self._committing = asyncio.Lock()
        self._own_batcher: asyncio.Task[None] | None = None
        self._reader: Reader | None = None
        self._read: deque[tuple[int, events.Batch | events.DataEnded]] = deque()
        self._revalidations = 0  # that the reader has met
        self._obstacles = Obstacles(asked.run)
        self._served: dict[int, tuple[int, int]] = {}  # by batch: its offset, and the groups so far
        self._next = self._after_committed = 0

    async def start(self) -> None:
        await self._announce()
        receipts = await self._receipts()
        self._receipts_at_start = len(receipts)
        self._next = self._after_committed = receipts[-1].next_batch if receipts else 0

    async def _announce(self) -> None:
        asked, control = self._asked, self._log.beginning(Topic.CONTROL)
        while True:
            earlier = [each async for each in scan_events(self._log, type(asked), control, run=asked.run)]
            if first := next((each for each in earlier if each.group == asked.group), None):
                break
            await self._log.append([Entry.of(asked)])
        if first.groups_per_batch != asked.groups_per_batch:
            raise InputError(
                f"group {asked.group!r} reads run {asked.run!r} with groups_per_batch={first.groups_per_batch}. "
                "Another size needs another group name"
            )

    async def _receipts(self) -> list[events.Update]:
        """These, not the group's offset, say where it is: Kafka forgets an idle group, and shows a commit late."""
        receipts = scan_events(self._log, events.Update, self._log.beginning(Topic.UPDATES), run=self._asked.run)
        return [receipt async for receipt in receipts if receipt.group == self._asked.group]

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Batch:
        offset, event = await self._wait_for_next()
        if (event.batches if isinstance(event, events.DataEnded) else event.batch) > self._next:
            raise LogError(f"batch {self._next} of run {event.run!r} is missing from the log, or cannot be read")
        if isinstance(event, events.DataEnded):
            if event.batches < self._next:
                raise InputError(f"the checkpoint is at batch {self._next}, but the run has only {event.batches}")
            raise StopAsyncIteration
        groups = event.groups[self._shard]
        members = [member for group in groups for member in group.members]
        records = await self._log.fetch([member.callback.on(Topic.CALLBACKS) for member in members])
        episodes = iter([await self._checked(member, record) for member, record in zip(members, records, strict=True)])
        batch = Batch(event.run, event.batch, event.fingerprint, [[next(episodes) for _ in g.members] for g in groups])
        self._served[event.batch] = offset, event.groups_so_far
        self._next = event.batch + 1
        return batch

    async def _checked(self, member: events.Member, record: Record) -> Episode:
        callback = callback_in(record)
        if findings := (await self._judge(callback)).findings:
            raise CheckFailed(
                f"episode {member.episode_id} fails this trainer's gates: {', '.join(findings)}. The validator had"
                " other pins or gates. After `rollbook revalidate --all` with these, a new group gets only what passes"
            )
        if callback.outcome.split != "train" or episode_fingerprint(callback.traces) != member.fingerprint:
            raise CheckFailed(f"episode {member.episode_id} is not the training episode that its batch recorded")
        return Episode.of(callback, findings)

    async def _wait_for_next(self) -> tuple[int, events.Batch | events.DataEnded]:
        if self._reader is None:
            await self._reading.aclose()
            self._reader = await self._reading.enter_async_context(self._log.read({_BATCHES: 0, _CONTROL: 0}))
            self._revalidations = 0
        deadline = time.monotonic() + (math.inf if self._timeout is None else self._timeout)
        while True:
            while self._read:
                if await self._is_next(self._reader, self._read[0][1]):
                    self._obstacles.batch_came()
                    return self._read[0]
                self._read.popleft()
            left = deadline - time.monotonic()
            if left < 0 and reached(self._reader.offsets, await self._log.ends([_BATCHES, _CONTROL])):
                cause = self._obstacles.described() or (
                    f"It needs {self._asked.groups_per_batch} finished groups or the run's end, and a server or rank 0 "
                    "to cut it. `rollbook status` shows whether the run exists and how far it is"
                )
                raise WaitTimeout(
                    f"no batch {self._next} of run {self._asked.run!r} came within {self._timeout:g} seconds. {cause}"
                )
            await self._stand_in_for_batcher()
            if not (records := await self._reader.poll(min(max(left, 0.05), 1.0))):
                self._obstacles.warn()
            self._take_in(records)

    async def _is_next(self, reader: Reader, event: events.Batch | events.DataEnded) -> bool:
        """An end counts only if it came after every revalidation so far, which may have rescued further groups."""
        if isinstance(event, events.Batch):
            return event.batch >= self._next
        control = await self._log.ends([_CONTROL])
        while not reached(reader.offsets, control):
            self._take_in(await reader.poll(0.05))
        return event.revalidations >= self._revalidations

    def _take_in(self, records: list[Record]) -> None:
        for record in records:
            if record.position.topic == Topic.CONTROL:
                self._obstacles.note(record)
            match found := event_or_none(record, self._asked.run):
                case events.RunRevalidated():
                    self._revalidations += 1
                case events.Batch() | events.DataEnded() if found.group == self._asked.group:
                    self._read.append((record.position.offset, found))

    async def _stand_in_for_batcher(self) -> None:
        """With no server running, cut the batches here, so that a finished run can be read on its own."""

        async def write() -> None:
            with suppress(Fenced):  # a server has come, and takes over
                async with self._log.claim(batcher.claim_name(self._asked)) as writer:
                    await batcher.write_batches(self._log, self._asked, writer)

        if self._own_batcher is not None and self._own_batcher.done():
            finished, self._own_batcher = self._own_batcher, None
            finished.result()
        if self._leads and self._own_batcher is None and not await self._log.has_members(batcher.GROUP):
            self._own_batcher = asyncio.create_task(write())

    async def commit(self, batch: Batch, update: int | None = None, metrics: Mapping[str, float] | None = None) -> None:
        """Record that the batch was trained on, and move the group past it. Every rank may call this; rank 0 writes."""
        if not isinstance(batch, Batch) or batch.run != self._asked.run or batch.index not in self._served:
            raise InputError(f"{batch!r:.100} did not come from this subscription")
        offset, groups_so_far = self._served[batch.index]
        async with self._committing:
            moves_on = batch.index >= self._after_committed  # training on an old batch again does not rewind
            receipt = events.Update(
                run=batch.run,
                group=self._asked.group,
                batch=batch.index,
                groups_so_far=groups_so_far,
                fingerprint=batch.fingerprint,
                update=batch.index if update is None else checked_number("update", update, 0),
                next_batch=batch.index + 1 if moves_on else self._after_committed,
                metrics={str(name): _number(name, value) for name, value in (metrics or {}).items()},
            )
            if self._leads:
                await self._write(receipt, {_BATCHES: Progress(offset + 1)} if moves_on else {})
            self._after_committed = receipt.next_batch

    async def _write(self, receipt: events.Update, progress: dict[Partition, Progress]) -> None:
        """The claim waits for the first commit, so that a look at a run does not fence its trainer."""
        if self._receipts_at_start is not None and len(await self._receipts()) != self._receipts_at_start:
            raise Fenced(f"another process has committed for group {self._asked.group!r} since this one subscribed")
        self._receipts_at_start = None
        if self._writer is None:
            self._writer = await self._claim.enter_async_context(self._log.claim(self._consumer_group))
        try:
            await self._writer.commit([Entry.of(receipt)], progress)
        except LogError as error:
            if not isinstance(error, Fenced):  # the writer is spent, but the caller may try again
                self._writer = None
                await self._claim.aclose()
            raise

    def state_dict(self) -> dict[str, Any]:
        """The place after the last committed batch, as plain values for a checkpoint."""
        return {
            "format": _STATE_FORMAT,
            **self._asked.model_dump(include={"run", "group", "groups_per_batch"}),
            "next_batch": self._after_committed,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from a checkpoint, whatever the group has committed since."""
        for key, value in self.state_dict().items():
            if key != "next_batch" and state.get(key) != value:
                raise InputError(f"the checkpoint's {key} is {state.get(key)!r}, but this subscription's is {value!r}")
        self._next = self._after_committed = checked_number("the checkpoint's next_batch", state.get("next_batch"), 0)
        self._reader = None
        self._read.clear()

    async def close(self) -> None:
        if self._own_batcher is not None:
            self._own_batcher.cancel()
            await asyncio.gather(self._own_batcher, return_exceptions=True)
        await self._reading.aclose()
        await self._claim.aclose()


def _number(name: str, value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError, RuntimeError):
        raise InputError(f"the metric {name!r} must be one number, not {value!r:.60}") from None

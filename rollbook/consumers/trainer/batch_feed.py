"""Waits for a trainer group's recorded batches. Rank 0 also asks for them, and cuts them where no server does."""

import asyncio
import logging
from collections import deque
from contextlib import AsyncExitStack, suppress
from typing import NamedTuple

from rollbook.consumers import batcher
from rollbook.consumers.run_standing import halt_in_words
from rollbook.consumers.trainer.obstacles import Obstacles
from rollbook.infra.async_tools import Deadline
from rollbook.infra.log.base import Entry, Log, Offsets, Reader, Record, reached
from rollbook.infra.log.events import event_or_none
from rollbook.schemas.errors import Fenced, InputError, LogError, LogInterrupted, RunHalted, WaitTimeout
from rollbook.schemas.events import Batch, BatchWanted, DataEnded, RunOpened, TrainerSubscribed
from rollbook.schemas.topics import Partition, Topic

logger = logging.getLogger(__name__)

BATCHES = Partition(Topic.BATCHES, 0)
_CONTROL = Partition(Topic.CONTROL, 0)


class Landmark(NamedTuple):
    """A batch that a checkpoint was trained on. It tells its run from another of the same name."""

    batch: int
    fingerprint: str


class BatchFeed:
    def __init__(self, log: Log, subscription: TrainerSubscribed, leads: bool) -> None:
        self._log = log
        self._subscription = subscription
        self._leads = leads
        self._own_batcher: asyncio.Task[None] | None = None
        self._reading = AsyncExitStack()
        self._backlog: Offsets = {}
        self._has_asked = False
        self.start_over(None)

    def start_over(self, landmark: Landmark | None) -> None:
        self._reader: Reader | None = None
        self._undecoded = deque[Record]()  # a poll can hold hundreds of batches, each 25 times as large decoded
        self._head: tuple[int, Batch | DataEnded] | None = None  # with its offset
        self._obstacles = Obstacles(self._subscription.run, self._subscription)
        self._landmark = landmark  # until it is passed

    async def batch(self, index: int, deadline: Deadline) -> tuple[int, Batch] | None:
        """With its offset. None is the end of the data."""
        offset, event = await self._wait_for(index, deadline)
        self._obstacles.wait_ended()
        if (event.batches if isinstance(event, DataEnded) else event.batch) > index:
            raise LogError(f"batch {index} of run {event.run!r} is missing from the log, or cannot be read")
        if isinstance(event, Batch):
            return offset, event
        if event.batches < index:
            raise InputError(f"the checkpoint is at batch {index}, but the run has only {event.batches}")
        if event.failure is not None:
            raise RunHalted(halt_in_words(event.run, event.failure))
        if self._obstacles.standing.is_cancelled:
            logger.warning("Run %r was cancelled, so its data ends here, after %d batches", event.run, event.batches)
        elif not event.batches:
            logger.warning("Run %r ended without a batch. The ledger's view `left_out` says why", event.run)
        return None

    async def opening(self) -> RunOpened | None:
        """Of a run that has had a batch."""
        if self._obstacles.standing.opened is None and self._reader is not None:
            await self._catch_up_on_control(self._reader)
        return self._obstacles.standing.opened

    async def _wait_for(self, index: int, deadline: Deadline) -> tuple[int, Batch | DataEnded]:
        if self._reader is None:
            await self._reading.aclose()
            self._backlog = await self._log.ends([BATCHES, _CONTROL])
            self._reader = await self._reading.enter_async_context(self._log.read({BATCHES: 0, _CONTROL: 0}))
        reader, self._has_asked = self._reader, False
        while True:
            while head := self._peek():
                self._check_landmark(head[1])
                if await self._is_next(reader, head[1], index):
                    return head
                self._head = None
            if reached(reader.offsets, self._backlog):
                if self._landmark is not None:
                    raise self._foreign_checkpoint("is not on this log")
                await self._ask(index)
                if deadline.has_passed and reached(reader.offsets, await self._log.ends([BATCHES, _CONTROL])):
                    raise await self._timed_out(index, deadline)
                await self._stand_in_for_batcher()
            if not (records := await reader.poll(deadline.until_next_look())):
                await self._obstacles.warn(self._log)
            self._take_in(records)
            self._obstacles.standing.refuse_if_pruned()

    def _check_landmark(self, event: Batch | DataEnded) -> None:
        if self._landmark is not None and isinstance(event, Batch) and event.batch == self._landmark.batch:
            if event.fingerprint != self._landmark.fingerprint:
                raise self._foreign_checkpoint(f"has the fingerprint {event.fingerprint} here")
            self._landmark = None

    def _foreign_checkpoint(self, evidence: str) -> InputError:
        assert self._landmark is not None
        return InputError(
            f"the checkpoint is from another run named {self._subscription.run!r}: its batch {self._landmark.batch},"
            f" {self._landmark.fingerprint}, {evidence}"
        )

    async def _is_next(self, reader: Reader, event: Batch | DataEnded, index: int) -> bool:
        """An end counts only if it came after every revalidation and resumption so far."""
        if isinstance(event, Batch):
            return event.batch >= index
        await self._catch_up_on_control(reader)
        return event.revalidations >= self._obstacles.standing.reopenings

    async def _catch_up_on_control(self, reader: Reader) -> None:
        control = await self._log.ends([_CONTROL])
        while not reached(reader.offsets, control):
            self._take_in(await reader.poll(0.05))

    def _take_in(self, records: list[Record]) -> None:
        for record in records:
            if record.position.topic == Topic.CONTROL:
                self._obstacles.note(record)
            else:
                self._undecoded.append(record)

    def _peek(self) -> tuple[int, Batch | DataEnded] | None:
        run, group = self._subscription.run, self._subscription.group
        while self._undecoded and self._head is None:
            record = self._undecoded.popleft()
            if isinstance(event := event_or_none(record, run), Batch | DataEnded) and event.group == group:
                self._head = record.position.offset, event
        return self._head

    @property
    def _is_bounded(self) -> bool:
        return self._obstacles.standing.staleness_bound(self._subscription) is not None

    async def _ask(self, index: int) -> None:
        """Other ranks may get here before rank 0 has published."""
        if self._leads and self._is_bounded and not self._has_asked:
            self._has_asked = True
            wanted = BatchWanted(run=self._subscription.run, group=self._subscription.group, batch=index)
            await self._log.append([Entry.of(wanted)])

    def ask_again(self) -> None:
        """After a publish. A wait in a loader's thread would never end if its trainer went back to older weights."""
        self._has_asked = False

    async def _timed_out(self, index: int, deadline: Deadline) -> WaitTimeout:
        asked = self._subscription
        groups = f"{asked.groups_per_batch} finished groups that are not left out"
        needs = f"{'the next ' if asked.order == 'task' else ''}{groups}, or the run's end"
        if self._is_bounded and not self._leads:
            needs += ", and rank 0 to ask for it"
        elif not self._leads:
            needs += ", and a server or rank 0 to cut it"
        causes = [f"It needs {needs}", await self._obstacles.described(self._log)]
        return WaitTimeout(
            f"no batch {index} of run {asked.run!r} came within {deadline.seconds:g} seconds."
            f" {'. '.join(filter(None, causes))}. `rollbook status` shows how far the run is"
        )

    async def _stand_in_for_batcher(self) -> None:
        """With no server running, cut the batches here, so that a finished run can be read on its own."""

        async def write() -> None:
            with suppress(Fenced, LogInterrupted):  # a server has come and takes over, or the next look starts it again
                async with self._log.claim(batcher.claim_name(self._subscription)) as writer:
                    await batcher.write_batches(self._log, self._subscription, writer)

        if self._own_batcher is not None and self._own_batcher.done():
            finished, self._own_batcher = self._own_batcher, None
            finished.result()
        if self._leads and self._own_batcher is None and not await self._log.has_members(batcher.GROUP):
            self._own_batcher = asyncio.create_task(write())

    async def close(self) -> None:
        if self._own_batcher is not None:
            self._own_batcher.cancel()
            await asyncio.gather(self._own_batcher, return_exceptions=True)
        await self._reading.aclose()

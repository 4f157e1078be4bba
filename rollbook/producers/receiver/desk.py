"""The one writer of a Polar run.

Every write goes through the run's claim, and is planned on what the log held once the claim was taken. So any number of
receivers, and `seal`, may work on a run: one that is fenced claims again, reads what it missed and plans anew.
"""

import asyncio
import random
import time
from collections import OrderedDict
from collections.abc import Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass
from functools import partial
from itertools import accumulate

from rollbook.infra.log.base import Entry, Log, Writer
from rollbook.infra.log.events import event_or_none
from rollbook.producers.receiver.roll import Answer, Conflict, Delivery, Roll
from rollbook.schemas.errors import Fenced, LogError, LogInterrupted
from rollbook.schemas.events import Callback, Event, Received, RunOpened
from rollbook.schemas.identity import short_hash
from rollbook.schemas.topics import Topic

PATIENCE_SECONDS = 30.0  # Polar never delivers twice, so a broker's restart is worth waiting for

_BYTES_PER_WRITE = 16 * 2**20
_DESKS_KEPT = 64
_SLACK_SECONDS = 0.01  # or each record would set a timer


@dataclass
class _Waiting:
    delivery: Delivery
    outcome: Answer | Exception | None = None


class Desk:
    def __init__(self, log: Log, run: str) -> None:
        self._log = log
        self._roll = Roll(run)
        self._read_to = log.beginning(Topic.CONTROL, Topic.ATTEMPTS)
        self._claim = AsyncExitStack()
        self._writer: Writer | None = None
        self._turn = asyncio.Lock()
        self._waiting: list[_Waiting] = []

    @property
    def is_idle(self) -> bool:
        return not self._waiting

    async def deliver(self, delivery: Delivery) -> Answer:
        """Returns once it is durable. Whatever arrives during a write goes into the next. Raises Conflict, LogError."""
        self._waiting.append(mine := _Waiting(delivery))
        async with self._turn:
            while mine.outcome is None:
                await self._write_the_first_waiting()
        if isinstance(mine.outcome, Exception):
            raise mine.outcome
        return mine.outcome

    async def _write_the_first_waiting(self) -> None:
        sizes = accumulate(sum(arrival.size for arrival in each.delivery.arrivals) for each in self._waiting)
        taken = self._waiting[: max(1, sum(size <= _BYTES_PER_WRITE for size in sizes))]
        outcomes: list[Answer | Exception] = []
        try:
            if self._roll.opened is None:
                await self._write(lambda roll: [] if roll.opened else [roll.opening(taken[0].delivery)])
            await self._write(partial(_take, taken, outcomes))
        except Exception as error:
            outcomes = [error] * len(taken)
        for waiting, outcome in zip(taken, outcomes, strict=True):
            waiting.outcome = outcome
        del self._waiting[: len(taken)]

    async def seal(self) -> int:
        """Ends the run's data, and gives the number of placeholders that this took."""
        placeholders = 0
        while events := await self._write(Roll.toward_the_end):
            placeholders += sum(isinstance(event, Callback) for event in events)
        return placeholders

    async def cancel(self) -> None:
        await self._write(Roll.cancellation)
        await self.seal()

    async def _write(self, plan: Callable[[Roll], list[Event]]) -> list[Event]:
        deadline, pause = time.monotonic() + PATIENCE_SECONDS, 0.05
        while True:
            try:
                async with asyncio.timeout(PATIENCE_SECONDS) as patience:
                    return await self._try_to_write(plan, patience)
            except Exception as error:
                await self.aclose()  # it may have been written after all, which only a new claim can tell
                if isinstance(error, TimeoutError):
                    raise LogError("the log gives no answer in time") from None
                if not isinstance(error, Fenced | LogInterrupted) or time.monotonic() > deadline:
                    raise
            await asyncio.sleep(random.uniform(0, pause))  # or two writers could fence each other for ever
            pause = min(2 * pause, 2.0)

    async def _try_to_write(self, plan: Callable[[Roll], list[Event]], patience: asyncio.Timeout) -> list[Event]:
        if self._writer is None:
            claim = self._log.claim(f"receiver.{short_hash(self._roll.run)}")
            self._writer = await self._claim.enter_async_context(claim)
            await self._catch_up(patience)
        if events := plan(self._roll.draft()):
            await self._writer.commit([*map(self._entry, events)])
            if isinstance(events[0], RunOpened):
                await self._catch_up(patience)  # `submit` takes no claim, and the first opening counts
            for event in events:
                self._roll.apply(event)
        return events

    async def _catch_up(self, patience: asyncio.Timeout) -> None:
        """A long log may take any time to read, as long as it moves."""
        ends = await self._log.ends(self._read_to)
        async for record in self._log.scan(self._read_to, ends):
            if event := event_or_none(record, self._roll.run):
                self._roll.apply(event)
            if (due := asyncio.get_running_loop().time() + PATIENCE_SECONDS) > (patience.when() or 0) + _SLACK_SECONDS:
                patience.reschedule(due)
        self._read_to = ends

    def _entry(self, event: Event) -> Entry:
        if not isinstance(event, Received | Callback):
            return Entry.of(event)
        task_index = event.task_index if isinstance(event, Received) else event.outcome.task_index
        return Entry.of(event, task_index % self._log.partition_counts[event.topic])

    async def aclose(self) -> None:
        self._writer = None
        await self._claim.aclose()


def _take(taken: list[_Waiting], outcomes: list[Answer | Exception], roll: Roll) -> list[Event]:
    outcomes.clear()
    events: list[Event] = []
    for waiting in taken:
        try:
            more, answer = roll.take(waiting.delivery)
        except Conflict as conflict:
            outcomes.append(conflict)
        else:
            events += more
            outcomes.append(answer)
    return events


class Desks:
    """Those of the runs that were delivered to last. On Kafka, each holds a connection."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self._desks: OrderedDict[str, Desk] = OrderedDict()

    async def deliver(self, run: str, delivery: Delivery) -> Answer:
        while len(self._desks) >= _DESKS_KEPT and run not in self._desks:
            if (oldest := next((name for name, desk in self._desks.items() if desk.is_idle), None)) is None:
                break
            await self._desks.pop(oldest).aclose()
        if run not in self._desks:
            self._desks[run] = Desk(self._log, run)
        self._desks.move_to_end(run)
        return await self._desks[run].deliver(delivery)

    async def aclose(self) -> None:
        await asyncio.gather(*(desk.aclose() for desk in self._desks.values()))

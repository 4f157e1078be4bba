"""The batcher: the single writer of each subscription's batches. A batch is on the log before anyone is served it."""

import asyncio
from collections import Counter, defaultdict
from functools import partial

from rollbook.consumers.batching.plan import BatchPlan, Planned
from rollbook.consumers.ownership import hold, lead
from rollbook.consumers.peeking import is_plainly_a_first_verdict
from rollbook.consumers.policies.state import PolicyState
from rollbook.consumers.run_standing import Reopening
from rollbook.infra.async_tools import task_group
from rollbook.infra.log.base import Entry, Log, Offsets, Record, Writer, reached
from rollbook.infra.log.events import event_or_none, scan_events
from rollbook.schemas.events import (
    DataEnded,
    Halted,
    RunCancelled,
    RunEvent,
    RunPruned,
    RunRevalidated,
    TrainerSubscribed,
    Verdict,
)
from rollbook.schemas.identity import short_hash
from rollbook.schemas.topics import Topic

GROUP = "batcher"


def claim_name(subscription: TrainerSubscribed) -> str:
    return f"{GROUP}.{short_hash(subscription.run, subscription.group)}"


async def batch(log: Log) -> None:
    await lead(log, GROUP, lambda _: _serve_subscriptions(log))


async def _serve_subscriptions(log: Log) -> None:
    ends = scan_events(log, DataEnded, log.beginning(Topic.BATCHES))
    ended_after = {(end.run, end.group): end.revalidations async for end in ends}
    revalidations = Counter[str]()
    has_work: dict[str, dict[str, asyncio.Event]] = defaultdict(dict)  # by run, and then by trainer group
    async with log.read(log.beginning(Topic.CONTROL)) as reader, task_group() as tasks:
        while True:
            for event in map(event_or_none, await reader.poll()):
                if isinstance(event, TrainerSubscribed) and event.group not in has_work[event.run]:
                    has_work[event.run][event.group] = wanted = asyncio.Event()
                    tasks.create_task(_serve(log, event, wanted))
                elif isinstance(event, Reopening):
                    revalidations[event.run] += 1
                elif isinstance(event, RunPruned):  # its data's end may be gone, which would look like work
                    for wanted in has_work.pop(event.run, {}).values():
                        wanted.clear()
                    continue
                else:
                    continue
                for group, wanted in has_work[event.run].items():
                    if revalidations[event.run] > ended_after.get((event.run, group), -1):
                        wanted.set()


async def _serve(log: Log, subscription: TrainerSubscribed, wanted: asyncio.Event) -> None:
    while await wanted.wait():
        wanted.clear()
        await hold(log, claim_name(subscription), 0, partial(write_batches, log, subscription))


async def write_batches(log: Log, subscription: TrainerSubscribed, writer: Writer) -> None:
    """Returns when the run's data has ended, or the run has halted."""
    while not await _Batcher(log, subscription, writer).run():
        pass


class _Batcher:
    def __init__(self, log: Log, subscription: TrainerSubscribed, writer: Writer) -> None:
        self._log = log
        self._subscription = subscription
        self._writer = writer
        self._plan = BatchPlan(subscription)
        self._policies = PolicyState()
        self._revised_before: Offsets = {}
        self._has_forgotten_too_much = False

    async def run(self) -> bool:
        """False if it must start again, as when the run was opened only meanwhile and its settings shape the groups."""
        log, plan = self._log, self._plan
        backlog = await log.ends(log.partitions(Topic.VERDICTS))  # first, so that control is read at least as far
        control = await self._recall()
        was_open, starts = plan.standing.opened is not None, {**log.beginning(Topic.VERDICTS), **control}
        if plan.ended:
            return True
        await self._take_in_revisions(backlog)
        is_catching_up = True
        async with log.read(starts) as reader:
            while not plan.ended:
                records = await reader.poll()
                if any([*map(self._take_in, records)]) or (records and not was_open):
                    backlog, is_catching_up = await log.ends(starts), False
                if (plan.standing.opened is not None and not was_open) or self._has_forgotten_too_much:
                    return False
                if reached(reader.offsets, backlog):
                    is_catching_up = False
                    await self._write(plan.cut())
                elif is_catching_up:
                    await self._write(plan.cut_settled())
        return True

    async def _recall(self) -> Offsets:
        """Gives how far `control` has been read."""
        log, subscription, group = self._log, self._subscription, self._subscription.group
        ends = await log.ends(log.partitions(Topic.CONTROL, Topic.BATCHES, Topic.UPDATES))
        async for record in log.scan(dict.fromkeys(ends, 0), ends):
            if record.position.topic == Topic.CONTROL:
                self._take_in(record)
            elif isinstance(past := event_or_none(record, subscription.run), Planned) and past.group == group:
                self._plan.recall(past)
        return {at: ends[at] for at in log.partitions(Topic.CONTROL)}

    async def _take_in_revisions(self, ends: Offsets) -> None:
        """Ahead of the verdicts that they supersede, so that a long backlog can be cut as it is read."""
        async for record in self._log.scan(dict.fromkeys(ends, 0), ends):
            if not is_plainly_a_first_verdict(record.value):
                verdict = event_or_none(record, self._subscription.run)
                if isinstance(verdict, Verdict) and verdict.revision:
                    self._plan.add(verdict)
        self._revised_before = ends

    def _take_in(self, record: Record) -> bool:
        """Whether records of other partitions belong with it, and must be read before the next cut."""
        run = self._subscription.run
        if record.position.topic == Topic.VERDICTS:
            if not isinstance(verdict := event_or_none(record, run), Verdict):
                return False
            self._plan.add(verdict)
            is_new_revision = verdict.revision > 0 and record.position.offset >= self._revised_before[record.partition]
            if is_new_revision and verdict.outcome.regraded_json and self._subscription.drop_zero_variance:
                self._has_forgotten_too_much = True  # a group that it has passed over may have unequal rewards now
            return is_new_revision
        self._policies.apply(event := event_or_none(record))
        self._plan.pace.serve(self._policies.version_for(run))
        if not isinstance(event, RunEvent) or event.run != run:
            return False
        self._plan.note(event)
        return isinstance(event, RunRevalidated | Halted | RunCancelled)

    async def _write(self, events: list[Planned]) -> None:
        if events:
            await self._writer.commit([Entry.of(event) for event in events])

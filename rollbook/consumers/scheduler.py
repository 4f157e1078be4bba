"""The scheduler: admits what arrives on `tasks`, and releases it to the engine workers as each run's queue allows.

All of its state is rebuilt from the log when it takes over, so a task is released exactly once. Only its watch on
failures begins afresh.
"""

import asyncio
import logging
import math
from collections import defaultdict
from collections.abc import Callable
from typing import Protocol

from rollbook.consumers.batching.failures import FailureWatch
from rollbook.consumers.ownership import lead
from rollbook.consumers.run_standing import RunStanding, halt_in_words
from rollbook.consumers.scheduling.dealing import Dealer
from rollbook.consumers.scheduling.run_queue import RunQueue, lies_before
from rollbook.infra.log.base import Entry, Log, Offsets, Progress, Record, Writer, reached
from rollbook.infra.log.events import dead_letter, dead_lettered, event_in, event_or_none
from rollbook.schemas.config import Config
from rollbook.schemas.errors import InputError, UnreadableRecord
from rollbook.schemas.events import (
    Event,
    Halted,
    Pointer,
    Release,
    Resumed,
    RunEvent,
    RunOpened,
    RunReleased,
    RunSealed,
    Task,
    TasksWanted,
    Update,
    Verdict,
    WorkerJoined,
    offsets_on,
    pointers,
)
from rollbook.schemas.rows.records import task_from_record
from rollbook.schemas.topics import Position, Topic

logger = logging.getLogger(__name__)

GROUP = "scheduler"

_Dealt = tuple[Release, int]  # with its partition


class Router(Protocol):
    def route(self, task: Task) -> Task: ...

    def corpus_hash(self) -> str | None: ...

    def with_corpus_hash(self, task: Task) -> Task: ...

    def held_out_if_eval(self, task: Task) -> Task: ...


async def schedule(log: Log, config: Config, router: Router) -> None:
    await lead(log, GROUP, lambda writer: _Scheduler(log, writer, config, router).run())


def _run_of(record: Record) -> str:
    return (record.key or b"").decode(errors="replace")


class _Scheduler:
    def __init__(self, log: Log, writer: Writer, config: Config, router: Router) -> None:
        self._log = log
        self._writer = writer
        self._config = config
        self._router = router
        self._route: Callable[[Task], Task] = lambda task: task if task.routed else router.route(task)
        self._partitions = log.partition_counts[Topic.RELEASES]
        self._dealer = Dealer(self._partitions)
        self._queues: dict[str, RunQueue] = {}
        self._finished: dict[str, list[Pointer]] = {}  # by run: where its part of the tasks topic ends
        self._from_polar: set[str] = set()  # the receiver writes all that there is of these runs
        self._refused: set[Position] = set()
        self._control = log.beginning(Topic.CONTROL)
        self._standings: dict[str, RunStanding] = defaultdict(RunStanding)
        self._watches: dict[str, FailureWatch] = {}
        self._watched_from: Offsets = {}
        self._halts: list[Halted] = []

    async def run(self) -> None:
        await self._read_control()
        self._refused = await dead_lettered(self._log)
        async for record in self._log.scan(self._log.beginning(Topic.RELEASES)):
            if (queue := self._queues.get(_run_of(record))) and isinstance(release := event_or_none(record), Release):
                queue.recall(release)
                queue.dealt(release, record.position.partition)
                queue.placed(release, record.position)
        self._watched_from = await self._log.ends(self._log.partitions(Topic.VERDICTS))
        starts = {**self._log.beginning(Topic.TASKS, Topic.VERDICTS, Topic.UPDATES), **self._control}
        committed = self._log.beginning(Topic.TASKS)
        async with self._log.read(starts) as reader:
            while True:
                entries = []
                for record in await reader.poll():
                    if record.position.topic == Topic.TASKS:
                        entries += await self._admit(record)
                        continue
                    if record.position.topic == Topic.UPDATES and not self._knows(_run_of(record)):
                        await self._read_control()  # its opening is written, and merely not read yet
                    self._observe(record)
                read = {partition: reader.offsets[partition] for partition in committed}
                releases = await self._release_due()
                entries += [*map(Entry.of, self._halts), *self._finish_runs(read)]
                if releases or entries or read != committed:  # the offsets are only for lag tools
                    await self._commit(releases, entries, read)
                    committed, self._halts = read, []

    async def _commit(self, releases: list[_Dealt], others: list[Entry], read: Offsets) -> None:
        entries = [Entry.of(release, partition) for release, partition in releases]
        positions = await self._writer.commit(entries + others, {at: Progress(offset) for at, offset in read.items()})
        for (release, _), position in zip(releases, positions, strict=False):
            if queue := self._queues.get(release.run):
                queue.placed(release, position)

    async def _read_control(self) -> None:
        ends = await self._log.ends(self._control)
        async for record in self._log.scan(self._control, ends):
            self._observe(record)
        self._control = ends

    def _observe(self, record: Record) -> None:
        if record.position.topic == Topic.CONTROL:
            if record.position.offset >= self._control[record.partition]:  # else it was read ahead of its turn
                self._control[record.partition] = record.position.offset + 1
                self._note_control(event_or_none(record))
            return
        is_watched = record.position.offset >= self._watched_from.get(record.partition, math.inf)
        if is_watched or _run_of(record) in self._queues:
            self._apply(event := event_or_none(record))
            if is_watched and isinstance(event, Verdict):
                self._watch(event)

    def _note_control(self, event: Event | None) -> None:
        if isinstance(event, RunEvent):
            self._standings[event.run].note(event)
        if isinstance(event, RunOpened):
            self._watches.setdefault(event.run, FailureWatch(event.max_failure_rate))
        elif isinstance(event, Resumed) and event.run in self._watches:
            self._watches[event.run].forget()
        elif isinstance(event, WorkerJoined):
            self._dealer.owned(event.partition, event.worker)
        self._apply(event)

    def _watch(self, verdict: Verdict) -> None:
        standing, watch = self._standings[verdict.run], self._watches.get(verdict.run)
        if watch is None or standing.halt is not None or standing.is_cancelled or standing.pruned:
            return
        if cause := watch.add(verdict, standing.is_paced):
            logger.warning("The %s", halt_in_words(verdict.run, cause))
            self._halts.append(Halted(run=verdict.run, cause=cause))
            standing.note(self._halts[-1])

    def _apply(self, event: Event | None) -> None:
        if not isinstance(event, RunEvent) or event.run in self._finished or event.run in self._from_polar:
            return
        if isinstance(event, RunOpened) and event.run not in self._queues:
            if event.source == "polar":
                self._from_polar.add(event.run)
                return
            # There can be a worker for each partition, and each needs its next episodes at hand.
            window = 2 * self._config.concurrency * self._partitions
            self._queues[event.run] = RunQueue(event, window, self._standings[event.run])
        if (queue := self._queues.get(event.run)) is None:
            return
        match event:
            case RunSealed() if queue.sealed_at is None:
                queue.sealed_at = event.task_ends
            case RunReleased():
                del self._queues[event.run]
                self._finished[event.run] = event.task_ends
            case Verdict():
                queue.judged(event)
            case Update():
                queue.trained(event.group, event.groups_so_far)
            case TasksWanted():
                queue.wanted(event)

    async def _admit(self, record: Record) -> list[Entry]:
        """Queues the task, or gives its dead letter."""
        if record.position in self._refused:
            return []
        try:
            task = task_from_record(record.value, record.position)
        except UnreadableRecord as error:
            return [] if self._was_pruned(error.run, record) else [dead_letter(record, error, error.run)]
        if self._was_pruned(task.run, record):
            return []
        try:
            if not self._knows(task.run):
                self._route(task)
                await self._open(task.run)
            self._standings[task.run].refuse_if_pruned()
            if task.run in self._from_polar:
                raise InputError(f"run {task.run!r} takes Polar's results, and no tasks")
            if self._standings[task.run].is_cancelled:
                return []
            if task.run in self._finished:
                if not lies_before(record.position, self._finished[task.run]):
                    raise InputError(f"run {task.run!r} is sealed")
            elif not self._queues[task.run].was_released(task):
                self._queues[task.run].admit(self._route(task), record.position)
        except InputError as error:
            return [dead_letter(record, error, task.run)]
        return []

    def _was_pruned(self, run: str | None, record: Record) -> bool:
        """On Kafka a task can outlast its dead letter."""
        pruned = self._standings[run].pruned if run in self._standings else None
        return pruned is not None and pruned.covers(record.position)

    def _knows(self, run: str) -> bool:
        return run in self._queues or run in self._finished or run in self._from_polar

    async def _open(self, run: str) -> None:
        await self._read_control()  # its opening may be written, and merely not read yet
        if not self._knows(run):
            corpus_hash = await asyncio.to_thread(self._router.corpus_hash)
            await self._writer.commit([Entry.of(RunOpened.of(run, self._config, corpus_hash))])
            await self._read_control()

    async def _release_due(self) -> list[_Dealt]:
        releases = []
        for queue in self._queues.values():
            if replacements := queue.take_replacements():
                firsts = map(event_in, await self._log.fetch([position for position, _ in replacements]))
                for first, (position, sample) in zip(firsts, replacements, strict=True):
                    assert isinstance(first, Release)
                    releases.append((first.model_copy(update={"replacement": sample}), position.partition))
            if due := queue.take_due():
                for record in await self._log.fetch(due):
                    task = self._route(sent := task_from_record(record.value, record.position))
                    if task.case_id is not None and not sent.routed:
                        task = await asyncio.to_thread(self._router.with_corpus_hash, task)
                    release = queue.release(self._router.held_out_if_eval(task))
                    partition = self._dealer.partition_for(release.task_index, queue.unjudged_in)
                    queue.dealt(release, partition)
                    releases.append((release, partition))
        return releases

    def _finish_runs(self, read: Offsets) -> list[Entry]:
        finished = [
            RunReleased(run=run, tasks=queue.released_tasks, episodes=queue.released_episodes, task_ends=pointers(read))
            for run, queue in self._queues.items()
            if queue.is_cancelled
            or (
                queue.is_empty
                and queue.sealed_at is not None
                and reached(read, offsets_on(Topic.TASKS, queue.sealed_at))
            )
        ]
        for event in finished:
            self._apply(event)
        return [Entry.of(event) for event in finished]

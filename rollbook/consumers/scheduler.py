"""The scheduler: admits what arrives on `tasks`, and releases it to the engine workers as each run's queue allows.

All of its state is rebuilt from the log when it takes over, so a task is released exactly once.
"""

import asyncio
from collections.abc import Callable
from typing import Protocol

from rollbook.consumers.ownership import lead
from rollbook.consumers.run_queue import RunQueue, lies_before
from rollbook.infra.log.base import Entry, Log, Offsets, Progress, Record, Writer, reached
from rollbook.infra.log.events import dead_letter, dead_lettered, event_or_none, scan_events
from rollbook.schemas.config import Config
from rollbook.schemas.errors import InputError, UnreadableRecord
from rollbook.schemas.events import (
    Event,
    Pointer,
    Release,
    RunEvent,
    RunOpened,
    RunReleased,
    RunSealed,
    Task,
    TrainerSubscribed,
    Update,
    Verdict,
    pointers,
)
from rollbook.schemas.task_records import task_from_record
from rollbook.schemas.topics import Partition, Position, Topic

GROUP = "scheduler"


class Router(Protocol):
    def route(self, task: Task) -> Task: ...

    def corpus_hash(self) -> str | None: ...

    def with_corpus_hash(self, task: Task) -> Task: ...


async def schedule(log: Log, config: Config, router: Router) -> None:
    await lead(log, GROUP, lambda writer: _Scheduler(log, writer, config, router).run())


class _Scheduler:
    def __init__(self, log: Log, writer: Writer, config: Config, router: Router) -> None:
        self._log = log
        self._writer = writer
        self._config = config
        self._router = router
        self._route: Callable[[Task], Task] = lambda task: task if task.routed else router.route(task)
        self._partitions = log.partition_counts[Topic.RELEASES]
        self._queues: dict[str, RunQueue] = {}
        self._finished: dict[str, list[Pointer]] = {}  # by run: where its part of the tasks topic ends
        self._from_polar: set[str] = set()  # the receiver writes all that there is of these runs
        self._refused: set[Position] = set()
        self._control = log.beginning(Topic.CONTROL)

    async def run(self) -> None:
        await self._read_control()
        self._refused = await dead_lettered(self._log)
        async for record in self._log.scan(self._log.beginning(Topic.RELEASES)):
            self._observe(record)
        starts = {**self._log.beginning(Topic.TASKS, Topic.VERDICTS, Topic.UPDATES), **self._control}
        committed = self._log.beginning(Topic.TASKS)
        async with self._log.read(starts) as reader:
            while True:
                entries = []
                for record in await reader.poll():
                    if record.position.topic == Topic.TASKS:
                        entries += await self._admit(record)
                    else:
                        self._observe(record)
                read = {partition: reader.offsets[partition] for partition in committed}
                entries += await self._release_due()
                entries += self._finish_runs(read)
                if entries or read != committed:  # the offsets are only for lag tools
                    await self._writer.commit(entries, {at: Progress(offset) for at, offset in read.items()})
                    committed = read

    async def _read_control(self) -> None:
        ends = await self._log.ends(self._control)
        async for event in scan_events(self._log, Event, self._control, ends=ends):
            self._apply(event)
        self._control = ends

    def _observe(self, record: Record) -> None:
        run = (record.key or b"").decode(errors="replace")
        if record.position.topic == Topic.CONTROL or run in self._queues:
            self._apply(event_or_none(record))

    def _apply(self, event: Event | None) -> None:
        """Control events may be met twice."""
        if not isinstance(event, RunEvent) or event.run in self._finished or event.run in self._from_polar:
            return
        if isinstance(event, RunOpened) and event.run not in self._queues:
            if event.source == "polar":
                self._from_polar.add(event.run)
                return
            # There can be a worker for each partition, and each needs its next episodes at hand.
            self._queues[event.run] = RunQueue(event, window=2 * self._config.concurrency * self._partitions)
        if (queue := self._queues.get(event.run)) is None:
            return
        match event:
            case RunSealed() if queue.sealed_at is None:
                queue.sealed_at = event.task_ends
            case RunReleased():
                del self._queues[event.run]
                self._finished[event.run] = event.task_ends
            case TrainerSubscribed():
                queue.subscribed(event.groups_per_batch)
            case Release():
                queue.recall(event)
            case Verdict():
                queue.judged(event)
            case Update():
                queue.trained(event.groups_so_far)

    async def _admit(self, record: Record) -> list[Entry]:
        """Queues the task, or gives its dead letter."""
        if record.position in self._refused:
            return []
        try:
            task = task_from_record(record.value, record.position)
        except UnreadableRecord as error:
            return [dead_letter(record, error, error.run)]
        try:
            if not self._knows(task.run):
                self._route(task)
                await self._open(task.run)
            if task.run in self._from_polar:
                raise InputError(f"run {task.run!r} takes Polar's results, and no tasks")
            if task.run in self._finished:
                if not lies_before(record.position, self._finished[task.run]):
                    raise InputError(f"run {task.run!r} is sealed")
            elif not self._queues[task.run].was_released(task):
                self._queues[task.run].admit(self._route(task), record.position)
        except InputError as error:
            return [dead_letter(record, error, task.run)]
        return []

    def _knows(self, run: str) -> bool:
        return run in self._queues or run in self._finished or run in self._from_polar

    async def _open(self, run: str) -> None:
        await self._read_control()  # its opening may be written, and merely not read yet
        if not self._knows(run):
            corpus_hash = await asyncio.to_thread(self._router.corpus_hash)
            await self._writer.commit([Entry.of(RunOpened.of(run, self._config, corpus_hash))])
            await self._read_control()

    async def _release_due(self) -> list[Entry]:
        entries = []
        for queue in self._queues.values():
            if due := queue.take_due():
                for record in await self._log.fetch(due):
                    task = self._route(sent := task_from_record(record.value, record.position))
                    if task.case_id is not None and not sent.routed:
                        task = await asyncio.to_thread(self._router.with_corpus_hash, task)
                    release = queue.release(task)
                    entries.append(Entry.of(release, release.task_index % self._partitions))
        return entries

    def _finish_runs(self, read: Offsets) -> list[Entry]:
        finished = [
            RunReleased(run=run, tasks=queue.released_tasks, episodes=queue.released_episodes, task_ends=pointers(read))
            for run, queue in self._queues.items()
            if queue.is_empty
            and queue.sealed_at is not None
            and reached(read, {Partition(Topic.TASKS, end.partition): end.offset for end in queue.sealed_at})
        ]
        for event in finished:
            self._apply(event)
        return [Entry.of(event) for event in finished]

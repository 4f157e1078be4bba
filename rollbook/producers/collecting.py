"""Publishes the tasks of `collect` calls. Each call is an epoch of its run, so it has ids and seeds of its own."""

import asyncio
import secrets
from typing import NamedTuple

from rollbook.infra.log.base import Entry, Log, Record
from rollbook.infra.log.events import event_or_none, scan_events
from rollbook.infra.log.tail import Tail
from rollbook.producers.routing import Router
from rollbook.producers.run_settings import RunSettings, refuse_other_settings
from rollbook.producers.submit import in_batches
from rollbook.producers.task_set import TaskSet
from rollbook.schemas.config import Config
from rollbook.schemas.errors import InputError, RunCancelledError
from rollbook.schemas.events import (
    Collecting,
    RunCancelled,
    RunEvent,
    RunOpened,
    RunPruned,
    RunSealed,
    Task,
    offsets_on,
    pointers,
)
from rollbook.schemas.identity import checked_name, checked_number
from rollbook.schemas.topics import Topic


class Call(NamedTuple):
    epoch: int
    record: Collecting


class Request(NamedTuple):
    """Checked against the log, and not yet on it."""

    call: str
    tasks: list[Task]
    digest: str
    opening: RunOpened
    given: dict[str, object]  # the run's settings that the caller stated


class Collector:
    """One run's calls. It reads each record of `control` once, however many calls there are."""

    def __init__(self, log: Log, config: Config, run: str) -> None:
        self._log = log
        self._config = config
        self._run = run
        self._control = Tail(log, self._note, Topic.CONTROL)
        self._opened: RunOpened | None = None
        self._is_sealed = self._is_cancelled = False
        self._pruned: RunPruned | None = None
        self._calls: dict[str, Call] = {}

    async def request(self, tasks: TaskSet, key: str | int | None, settings: RunSettings) -> Request:
        if tasks.has_epochs:
            raise InputError(f"{tasks.origin.name}: its rows give an `epoch`, but `collect` numbers its calls itself")
        given = settings.given()
        call = secrets.token_hex(16) if key is None else _checked_key(key)
        await self._control.catch_up()
        has_cases = any(placement.snapshot for placement in tasks.placements)
        needs_hash = has_cases or self._opened is None
        corpus_hash = await asyncio.to_thread(Router(self._config).corpus_hash) if needs_hash else None
        opening = self._opened or RunOpened.of(self._run, self._config, corpus_hash, collects=True, **given)
        listed = [task.model_copy(update={"corpus_hash": corpus_hash}) if task.case_id else task for task in tasks]
        request = Request(call, listed, tasks.digest(), opening, given)
        self._check(request)
        return request

    def has_had(self, request: Request) -> bool:
        return request.call in self._calls

    async def publish(self, request: Request) -> Call:
        if self._opened is None:
            await self._say(request.opening)
            self._check(request)
        is_repeat = self.has_had(request)
        if not is_repeat:
            await self._say(await self._record_of(request))
            self._check(request)
        call, missing = self._calls[request.call], {task.task_id: task for task in request.tasks}
        if is_repeat:  # its caller may have died before it had published them all
            starts = offsets_on(Topic.TASKS, call.record.task_starts)
            async for task in scan_events(self._log, Task, starts, run=self._run):
                if task.epoch == call.epoch:
                    missing.pop(task.task_id, None)
        for entries in in_batches(task.model_copy(update={"epoch": call.epoch}) for task in missing.values()):
            await self._log.append(entries)
        if missing:
            await self._control.catch_up()
            self._refuse_if_closed()
        return call

    async def _record_of(self, request: Request) -> Collecting:
        ends = await self._log.ends(self._log.partitions(Topic.TASKS, Topic.VERDICTS))
        return Collecting(
            run=self._run,
            call=request.call,
            digest=request.digest,
            episodes=sum(task.samples or 1 for task in request.tasks),
            task_starts=pointers({at: end for at, end in ends.items() if at.topic == Topic.TASKS}),
            verdict_starts=pointers({at: end for at, end in ends.items() if at.topic == Topic.VERDICTS}),
        )

    def _check(self, request: Request) -> None:
        if self._opened is None:
            return
        if self._pruned is not None:
            raise InputError(f"{self._pruned.in_words()}. Collect into a run of another name")
        if not self._opened.collects:
            raise InputError(f"run {self._run!r} was not opened by `collect`. Collect into a run of another name")
        if (earlier := self._calls.get(request.call)) is None:
            self._refuse_if_closed()
        elif earlier.record.digest != request.digest:
            raise InputError(f"run {self._run!r} has had the key {request.call!r} with other rows or samples")
        refuse_other_settings(self._opened, request.given, self._config, {task.agent_name for task in request.tasks})

    def _refuse_if_closed(self) -> None:
        if self._is_cancelled:
            raise RunCancelledError(f"run {self._run!r} was cancelled. Collect into a run of another name")
        if self._is_sealed:
            raise InputError(f"run {self._run!r} is sealed. Collect into a run of another name")

    async def _say(self, event: RunEvent) -> None:
        await self._log.append([Entry.of(event)])
        await self._control.catch_up()

    def _note(self, record: Record) -> None:
        match event := event_or_none(record, self._run):
            case RunOpened():
                self._opened = self._opened or event
            case Collecting():
                self._calls.setdefault(event.call, Call(len(self._calls), event))
            case RunSealed():
                self._is_sealed = True
            case RunCancelled():
                self._is_cancelled = True
            case RunPruned():
                self._pruned = event


def _checked_key(key: object) -> str:
    return checked_name("key", key) if isinstance(key, str) else str(checked_number("a key that is no text", key, 0))

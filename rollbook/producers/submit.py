"""Opens a run, publishes its tasks and seals it. Done again, it publishes only what is missing."""

import asyncio
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import PurePath

from rollbook.infra.log.base import Entry, Log
from rollbook.producers.progress import Progress
from rollbook.producers.resubmitting import Present, find_present
from rollbook.producers.routing import Router
from rollbook.producers.run_settings import RunSettings, refuse_other_settings, refuse_replacements_in_groups
from rollbook.producers.selection import Choice, Selection, Slot
from rollbook.producers.steering import RunState, append_seal, state_of
from rollbook.producers.task_set import TaskSet
from rollbook.schemas.config import Config
from rollbook.schemas.errors import InputError
from rollbook.schemas.events import (
    Event,
    RowsSkipped,
    RunOpened,
    SkippedRow,
    Task,
    TasksSubmitted,
)
from rollbook.schemas.files.text import without_controls
from rollbook.schemas.identity import short_hash

_TASKS_PER_APPEND = 2000
_BYTES_PER_APPEND = 4 * 2**20
_SKIPS_PER_EVENT = 500


@dataclass(frozen=True)
class Submitted:
    """What `submit` gives."""

    run: str
    tasks: int  # over all epochs
    episodes: int
    published: int  # fewer than `tasks` where some were on the log already
    skipped: int = 0  # invalid rows


@dataclass(frozen=True)
class Plan:
    """What is left to do, once a submission has been checked against the log."""

    opening: RunOpened | None
    sealed_already: bool
    summary: Submitted
    config_json: str  # the run's record
    selection: Selection
    present: Present
    record: TasksSubmitted | None  # None if there is nothing new to record
    corpus_hash: str | None  # today's, for a run that was opened earlier

    def missing(self) -> Iterator[Task]:
        return (self._task(slot) for slot in self.selection.slots() if slot not in self.present)

    def tasks(self) -> Iterator[Task]:
        return map(self._task, self.selection.slots())

    def _task(self, slot: Slot) -> Task:
        """As it is on the log, or will be."""
        task = self.selection.tasks.task(*slot)
        corpus_hash = self.present.corpus_hash(slot) if slot in self.present else self.corpus_hash
        return task.model_copy(update={"corpus_hash": corpus_hash}) if corpus_hash and task.case_id else task

    async def publish(self, log: Log, *, keep_open: bool = False) -> Submitted:
        if keep_open and self.sealed_already:
            raise InputError(f"run {self.summary.run!r} is sealed, and cannot be opened again. Choose a new --run")
        if self.opening is not None:
            await log.append([Entry.of(self.opening)])
            _refuse_if_closed_to_tasks(await state_of(log, self.summary.run))  # another may have come first
        if self.record is not None:
            for entries in in_batches(_skips(self.record, self.selection.tasks.skipped)):
                await log.append(entries)
            await log.append([Entry.of(self.record)])
        progress, count = Progress("Published {} tasks"), 0
        for entries in in_batches(self.missing()):
            await log.append(entries)
            progress.reached(count := count + len(entries), count / self.summary.published)
        if not keep_open and not self.sealed_already:
            await append_seal(log, self.summary.run)
        return self.summary


def in_batches(events: Iterable[Event]) -> Iterator[list[Entry]]:
    entries, size = [], 0
    for event in events:
        entries.append(entry := Entry.of(event))
        size += len(entry.value)
        if len(entries) >= _TASKS_PER_APPEND or size >= _BYTES_PER_APPEND:
            yield entries
            entries, size = [], 0
    if entries:
        yield entries


def _skips(record: TasksSubmitted, skipped: Sequence[tuple[int, str]]) -> Iterator[RowsSkipped]:
    for start in range(0, len(skipped), _SKIPS_PER_EVENT):
        rows = [SkippedRow(number=number, cause=cause) for number, cause in skipped[start : start + _SKIPS_PER_EVENT]]
        yield RowsSkipped(run=record.run, submission_id=record.submission_id, rows=rows)


async def plan_submission(
    log: Log,
    config: Config,
    tasks: TaskSet,
    choice: Choice = Choice(),  # noqa: B008 (it is frozen)
    *,
    samples: int | None = None,
    settings: RunSettings = RunSettings(),  # noqa: B008
) -> Plan:
    run, given = tasks.run, settings.given()
    _refuse_if_closed_to_tasks(state := await state_of(log, run))
    opened, sealed = state.opened, state.is_sealed
    selection = Selection(tasks, choice, choice.seed_in(opened.data_seed if opened else None))
    given |= {} if selection.data_seed is None else {"data_seed": selection.data_seed}
    corpus_hash = None if opened else await asyncio.to_thread(Router(config).corpus_hash)
    asked = RunOpened.of(run, config, corpus_hash, samples=samples or 1, **given)
    agents = {placement.agent for placement in selection.placements}
    if opened is not None:
        refuse_other_settings(opened, given, config, agents)
    refuse_replacements_in_groups(opened or asked, config, agents)
    present = await find_present(log, config, selection, (opened or asked).samples)
    missing = len(selection) - present.count
    if sealed and missing:
        raise InputError(f"run {run!r} is sealed, and {missing} of these tasks are not in it. Choose a new --run")
    has_cases = any(placement.snapshot for placement in selection.placements)
    today = await asyncio.to_thread(Router(config).corpus_hash) if opened and missing and has_cases else None
    record = await asyncio.to_thread(_record_of, selection) if missing or tasks.skipped else None
    return Plan(
        opening=None if opened else asked,
        sealed_already=sealed,
        summary=Submitted(
            run, len(selection), selection.episodes((opened or asked).samples), missing, len(tasks.skipped)
        ),
        config_json=(opened or asked).config_json,
        selection=selection,
        present=present,
        record=None if record and record.submission_id in state.submissions else record,
        corpus_hash=today,
    )


def _record_of(selection: Selection) -> TasksSubmitted:
    tasks, choice = selection.tasks, selection.choice
    return TasksSubmitted(
        run=tasks.run,
        submission_id=short_hash(tasks.digest(), choice.limit, choice.split, choice.epochs, selection.data_seed),
        source=without_controls(PurePath(tasks.origin.name).name),
        format=tasks.origin.format,
        rows=len(tasks) + len(tasks.skipped),
        skipped=len(tasks.skipped),
        tasks=len(selection),
        limit=choice.limit,
        split=choice.split,
        epochs=choice.epochs,
        data_seed=selection.data_seed,
        agent_map=tasks.origin.agent_map,
    )


def _refuse_if_closed_to_tasks(state: RunState) -> None:
    opened = state.opened
    if opened is not None and state.is_cancelled:
        raise InputError(f"run {opened.run!r} was cancelled, and takes no more tasks. Choose a new --run")
    if opened is not None and opened.source == "polar":
        raise InputError(f"run {opened.run!r} takes Polar's results, and no tasks. Choose a new --run")
    if opened is not None and opened.collects:
        raise InputError(f"run {opened.run!r} gets its tasks from `collect`. Choose a new --run")

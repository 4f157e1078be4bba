"""Opens a run, publishes its tasks and seals it. Done again, it publishes only what is missing."""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import aclosing
from dataclasses import dataclass

from rollbook.infra.log.base import Entry, Log
from rollbook.infra.log.events import dead_lettered, event_or_none, scan_events
from rollbook.producers.receiver.desk import Desk
from rollbook.producers.routing import Router
from rollbook.schemas.config import Config
from rollbook.schemas.errors import InputError
from rollbook.schemas.events import RunEvent, RunOpened, RunSealed, Task, pointers
from rollbook.schemas.experiment import changes_since, differences
from rollbook.schemas.identity import checked_name, checked_number
from rollbook.schemas.topics import Topic

logger = logging.getLogger(__name__)

_TASKS_PER_APPEND = 2000


@dataclass(frozen=True)
class Submitted:
    run: str
    tasks: int
    episodes: int
    published: int  # fewer than `tasks` where some were on the log already


@dataclass(frozen=True)
class Plan:
    """What is left to do, once a submission has been checked against the log."""

    opening: RunOpened | None
    missing: Sequence[Task]
    sealed_already: bool
    summary: Submitted
    tasks: Sequence[Task]  # as they are on the log, or will be
    config_json: str  # the run's record

    async def publish(self, log: Log, *, keep_open: bool = False) -> Submitted:
        if keep_open and self.sealed_already:
            raise InputError(f"run {self.summary.run!r} is sealed, and cannot be opened again. Choose a new --run")
        if self.opening is not None:
            await log.append([Entry.of(self.opening)])
            _refuse_polars((await _state(log, self.summary.run))[0])  # a receiver may have opened it meanwhile
        for start in range(0, len(self.missing), _TASKS_PER_APPEND):
            await log.append([Entry.of(task) for task in self.missing[start : start + _TASKS_PER_APPEND]])
        if not keep_open and not self.sealed_already:
            await _append_seal(log, self.summary.run)
        return self.summary


async def plan_submission(
    log: Log,
    config: Config,
    tasks: Sequence[Task],
    *,
    samples: int | None = None,
    seed: int | None = None,
    max_ahead: int | None = None,
    policy: str | None = None,
) -> Plan:
    """Settings that are left out are the run's own, or for a new run the defaults."""
    run = tasks[0].run
    opened, sealed = await _state(log, run)
    _refuse_polars(opened)
    asked = RunOpened.of(
        run,
        config,
        None if opened else await asyncio.to_thread(Router(config).corpus_hash),
        seed=checked_number("the seed", seed or 0, 0),
        samples=samples or 1,
        max_ahead=None if max_ahead is None else checked_number("max_ahead", max_ahead, 1),
        policy=None if policy is None else checked_name("policy", policy),
    )
    if opened is not None:
        settings = {"seed": seed, "max_ahead": max_ahead, "policy": policy}
        given = {name: value for name, value in settings.items() if value is not None}
        recorded = dict(opened) | {"policy": opened.policy or run}
        changes = changes_since(opened.config_json, config, {task.agent for task in tasks if task.agent})
        _refuse_changes(f"run {run!r} was opened with other settings", [*differences(recorded, given), *changes])
    default_samples = (opened or asked).samples
    published = await _published(log, run)
    for task in tasks:
        if earlier := published.get(task.task_id):
            filled_in = {"split": earlier.split or task.split, "samples": earlier.samples or default_samples}
            now = {**dict(task), "samples": task.samples or default_samples, "routed": earlier.routed}
            del now["corpus_hash"]  # its own pages are compared, by its snapshot
            if earlier.snapshot is None:  # as from a foreign producer, or from a release that recorded neither
                filled_in |= {"snapshot": task.snapshot, "image": earlier.image or task.image}
            changes = list(differences({**dict(earlier), **filled_in}, now))
            if len(changes) == 1 and earlier.snapshot not in (None, task.snapshot):
                raise InputError(
                    f"run {run!r} was given case {task.case_id!r} at timestep {task.timestep} with other pages or"
                    " instructions. Put them back, or choose a new --run"
                )
            _refuse_changes(f"run {run!r} already has another task with the id {task.task_id!r}", changes)
    missing = [task for task in tasks if task.task_id not in published]
    if sealed and missing:
        raise InputError(f"run {run!r} is sealed, and {len(missing)} of these tasks are not in it. Choose a new --run")
    if opened is not None and any(task.case_id is not None for task in missing):
        today = {"corpus_hash": await asyncio.to_thread(Router(config).corpus_hash)}
        missing = [task if task.case_id is None else task.model_copy(update=today) for task in missing]
    episodes = sum(task.samples or default_samples for task in tasks)
    summary = Submitted(run, len(tasks), episodes, len(missing))
    whole = [*(published[task.task_id] for task in tasks if task.task_id in published), *missing]
    return Plan(None if opened else asked, missing, sealed, summary, whole, (opened or asked).config_json)


async def seal(log: Log, config: Config, run: str) -> None:
    opened, sealed = await _state(log, checked_name("run", run))
    if opened is not None and opened.source == "polar":
        return await _seal_polars(log, run)
    if opened is None:
        if not await _published(log, run):
            raise InputError(f"there is no run {run!r}")
        await log.append([Entry.of(RunOpened.of(run, config, await asyncio.to_thread(Router(config).corpus_hash)))])
    if not sealed:
        await _append_seal(log, run)


async def _seal_polars(log: Log, run: str) -> None:
    async with aclosing(Desk(log, run)) as desk:
        if missing := await desk.seal():
            logger.warning(
                "Run %r: %d episodes were never delivered, and are recorded as failed."
                " Their groups are served once a validator has seen that",
                run,
                missing,
            )


def _refuse_polars(opened: RunOpened | None) -> None:
    if opened is not None and opened.source == "polar":
        raise InputError(f"run {opened.run!r} takes Polar's results, and no tasks. Choose a new --run")


async def _append_seal(log: Log, run: str) -> None:
    ends = await log.ends(log.partitions(Topic.TASKS))
    await log.append([Entry.of(RunSealed(run=run, task_ends=pointers(ends)))])


async def _state(log: Log, run: str) -> tuple[RunOpened | None, bool]:
    events = [event async for event in scan_events(log, RunEvent, log.beginning(Topic.CONTROL), run=run)]
    opened = next((event for event in events if isinstance(event, RunOpened)), None)
    return opened, any(isinstance(event, RunSealed) for event in events)


async def _published(log: Log, run: str) -> dict[str, Task]:
    refused = await dead_lettered(log)
    tasks: dict[str, Task] = {}
    async for record in log.scan(log.beginning(Topic.TASKS)):
        if record.position not in refused and isinstance(task := event_or_none(record, run), Task):
            tasks.setdefault(task.task_id, task)
    return tasks


def _refuse_changes(subject: str, changes: list[str]) -> None:
    if changes:
        raise InputError(f"{subject}: {'; '.join(changes)}. Choose a new --run")

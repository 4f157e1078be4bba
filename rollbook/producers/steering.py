"""Seals, cancels and resumes a run, according to its state on the log."""

import asyncio
import logging
from contextlib import aclosing
from typing import NamedTuple

from rollbook.infra.log.base import Entry, Log
from rollbook.infra.log.events import scan_events
from rollbook.producers.receiver.desk import Desk
from rollbook.producers.resubmitting import published
from rollbook.producers.routing import Router
from rollbook.schemas.config import Config
from rollbook.schemas.errors import InputError, no_such_run
from rollbook.schemas.events import (
    Resumed,
    RunCancelled,
    RunEvent,
    RunOpened,
    RunPruned,
    RunReleased,
    RunSealed,
    TasksSubmitted,
    Verdict,
    pointers,
)
from rollbook.schemas.identity import checked_name
from rollbook.schemas.topics import Topic

logger = logging.getLogger(__name__)


class RunState(NamedTuple):
    opened: RunOpened | None
    is_sealed: bool
    is_cancelled: bool
    submissions: set[str]
    total: int | None  # of episodes, once they have all been released


async def seal(log: Log, config: Config, run: str) -> None:
    state = await state_of(log, checked_name("run", run))
    if state.opened is None:
        await _open_for_its_tasks(log, config, run)
    elif state.opened.source == "polar":
        return await _seal_polars(log, run)
    if not state.is_sealed:
        await append_seal(log, run)


async def cancel(log: Log, config: Config, run: str) -> bool:
    """False if it had finished, and stays as it is."""
    state = await state_of(log, checked_name("run", run))
    if state.opened is None:
        await _open_for_its_tasks(log, config, run)
    if not state.is_cancelled and state.total is not None:
        verdicts = scan_events(log, Verdict, log.beginning(Topic.VERDICTS), run=run)
        if len({verdict.outcome.episode_id async for verdict in verdicts}) >= state.total:
            return False
    if state.opened is not None and state.opened.source == "polar":
        async with aclosing(Desk(log, run)) as desk:
            await desk.cancel()
    elif not state.is_cancelled:
        await log.append([Entry.of(RunCancelled(run=run))])
    return True


async def _open_for_its_tasks(log: Log, config: Config, run: str) -> None:
    """A foreign producer's run has no opening until a scheduler has seen it."""
    if not {task.run async for task in published(log, run)}:
        raise no_such_run(run, await _runs(log))
    await log.append([Entry.of(RunOpened.of(run, config, await asyncio.to_thread(Router(config).corpus_hash)))])


async def _runs(log: Log) -> set[str]:
    return {each.run async for each in scan_events(log, RunOpened, log.beginning(Topic.CONTROL))}


async def resume(log: Log, run: str) -> None:
    state = await state_of(log, checked_name("run", run))
    if state.opened is None:
        raise no_such_run(run, await _runs(log))
    if state.is_cancelled:
        raise InputError(f"run {run!r} was cancelled, and cannot be resumed")
    await log.append([Entry.of(Resumed(run=run))])


async def _seal_polars(log: Log, run: str) -> None:
    async with aclosing(Desk(log, run)) as desk:
        if missing := await desk.seal():
            logger.warning(
                "Run %r: %d episodes were never delivered, and are recorded as failed."
                " Their groups are served once a validator has seen that",
                run,
                missing,
            )


async def append_seal(log: Log, run: str) -> None:
    ends = await log.ends(log.partitions(Topic.TASKS))
    await log.append([Entry.of(RunSealed(run=run, task_ends=pointers(ends)))])


async def state_of(log: Log, run: str) -> RunState:
    events = [event async for event in scan_events(log, RunEvent, log.beginning(Topic.CONTROL), run=run)]
    if pruned := next((event for event in events if isinstance(event, RunPruned)), None):
        raise InputError(f"{pruned.in_words()}. Its name cannot be used again")
    return RunState(
        opened=next((event for event in events if isinstance(event, RunOpened)), None),
        is_sealed=any(isinstance(event, RunSealed) for event in events),
        is_cancelled=any(isinstance(event, RunCancelled) for event in events),
        total=next((event.episodes for event in events if isinstance(event, RunReleased)), None),
        submissions={event.submission_id for event in events if isinstance(event, TasksSubmitted)},
    )

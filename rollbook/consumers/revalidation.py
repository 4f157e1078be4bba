"""Judges a run's quarantined episodes again, or all of them, and supersedes the verdicts that have changed.

All that changes for one task is one transaction, under a claim on the run. So a batcher never finds half of a group
rescued, a kill leaves only work that the next revalidation does, and two at once never write the same revision.
"""

import asyncio
import logging
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from rollbook.consumers.judge import Judge
from rollbook.consumers.ownership import RECLAIM_SECONDS
from rollbook.consumers.step_evidence import with_logged_steps
from rollbook.infra.log.base import Entry, Log, Writer
from rollbook.infra.log.events import callback_in, event_in, event_or_none, scan_events
from rollbook.pins.findings import code_of
from rollbook.schemas.errors import Fenced, InputError, PinsConfigurationError, no_such_run
from rollbook.schemas.events import Batch, RunEvent, RunOpened, RunReleased, RunRevalidated, TaskKey, Verdict
from rollbook.schemas.identity import short_hash
from rollbook.schemas.topics import Position, Topic
from rollbook.schemas.upkeep_events import RunPruned

logger = logging.getLogger(__name__)

_EPISODES_PER_FETCH = 64
_VERDICTS_PER_COMMIT = 2048  # many, since each commit can cost a trainer that has run dry one short batch


@dataclass
class Report:
    accepted: int = 0
    quarantined: int = 0
    superseded: int = 0
    codes: Counter[str] = field(default_factory=Counter)  # of the episodes that stay quarantined
    left_out: Counter[str] = field(default_factory=Counter)  # by trainer group: accepted too late for their batch


class _Standing(NamedTuple):
    """What is kept of each episode's verdict. As in the ledger, the one that sorts first counts."""

    minus_revision: int
    position: Position
    task_key: TaskKey
    is_quarantined: bool
    pins_hash: str | None
    is_from_polar: bool


class _Revision(NamedTuple):
    before: Verdict
    now: Verdict


async def revalidate(log: Log, judge: Judge, run: str, *, accepted_too: bool = False) -> Report:
    control = [event async for event in scan_events(log, RunEvent, log.beginning(Topic.CONTROL))]
    runs = {event.run: event for event in reversed(control) if isinstance(event, RunOpened)}
    if run not in runs:
        raise no_such_run(run, runs)
    if pruned := next((event for event in control if isinstance(event, RunPruned) and event.run == run), None):
        raise InputError(pruned.in_words())
    is_released = any(isinstance(event, RunReleased) and event.run == run for event in control)
    if accepted_too and runs[run].max_ahead is not None and not is_released:
        raise InputError(
            f"run {run!r} is paced by its trainer, and would wait for ever for a group that --all withdrew"
        )
    revalidation, pause = _Revalidation(log, judge, run, accepted_too), RECLAIM_SECONDS
    while True:
        try:
            async with log.claim(f"revalidate.{short_hash(run)}") as writer:
                return await revalidation.finish(writer)
        except Fenced:
            logger.info("Another process is revalidating this run. This one goes on in %g seconds", pause)
            await asyncio.sleep(pause)
            pause *= 2  # until it is long enough for the other to finish


class _Revalidation:
    def __init__(self, log: Log, judge: Judge, run: str, accepted_too: bool) -> None:
        self._log = log
        self._judge = judge
        self._run = run
        self._accepted_too = accepted_too
        self._report = Report()
        self._rescued: dict[TaskKey, set[str]] = defaultdict(set)  # training episodes, by task

    async def finish(self, writer: Writer) -> Report:
        standings = await self._standings()
        self._check_pins(standings)
        codes, remaining, revised = Counter[str](), 0, list[_Revision]()
        for positions in _in_whole_tasks(standings):
            for start in range(0, len(positions), _EPISODES_PER_FETCH):
                for before, verdict in await self._judged_again(positions[start : start + _EPISODES_PER_FETCH]):
                    revised += [_Revision(before, verdict)] if verdict.revision > before.revision else []
                    remaining += not verdict.accepted
                    codes.update({*map(code_of, verdict.findings)})
            if len(revised) >= _VERDICTS_PER_COMMIT:
                await self._commit(writer, revised)
                revised = []
        await self._commit(writer, revised)
        self._report.codes, self._report.quarantined, self._report.left_out = codes, remaining, await self._too_late()
        return self._report

    async def _standings(self) -> list[_Standing]:
        effective: dict[str, _Standing] = {}
        async for record in self._log.scan(self._log.beginning(Topic.VERDICTS)):
            if isinstance(verdict := event_or_none(record, self._run), Verdict):
                outcome = verdict.outcome
                facts = not verdict.accepted, verdict.pins_hash, outcome.source == "polar"
                standing = _Standing(-verdict.revision, record.position, outcome.task_key, *facts)
                effective[outcome.episode_id] = min(standing, effective.get(outcome.episode_id, standing))
        if self._accepted_too:
            return [*effective.values()]
        pins, accepted = self._judge.pins(), (each for each in effective.values() if not each.is_quarantined)
        if pins and (others := sum(each.pins_hash != pins.hash for each in accepted)):
            logger.info("%d that were accepted unpinned or under other pins stay so. --all judges them", others)
        return [standing for standing in effective.values() if standing.is_quarantined]

    def _check_pins(self, standings: list[_Standing]) -> None:
        if self._judge.pins() is None and (pinned := sum(bool(each.pins_hash) for each in standings)):
            raise PinsConfigurationError(
                f"run {self._run!r} has episodes that were judged under pins ({pinned}), and no pins are named. "
                "Name them with --pins, ROLLBOOK_PINS_PATH or the configuration's `pins`"
            )
        if any(each.is_from_polar for each in standings):
            self._judge.require_pins_for_polar()

    async def _judged_again(self, positions: list[Position]) -> list[_Revision]:
        verdicts = [each for each in map(event_in, await self._log.fetch(positions)) if isinstance(each, Verdict)]
        records = await self._log.fetch([verdict.callback.on(Topic.CALLBACKS) for verdict in verdicts])
        callbacks = await with_logged_steps(self._log, {record.position: callback_in(record) for record in records})
        judged = []
        for verdict, record in zip(verdicts, records, strict=True):
            now = await self._judge(callbacks[record.position])
            has_changed = now != (verdict.findings, verdict.pins_hash, verdict.skipped)
            changes = now._asdict() | {"revision": verdict.revision + has_changed}
            judged.append(_Revision(verdict, verdict.model_copy(update=changes)))
        return judged

    async def _commit(self, writer: Writer, revised: list[_Revision]) -> None:
        entries = [Entry.of(verdict, verdict.callback.partition) for _, verdict in revised]
        rescued = [verdict for before, verdict in revised if verdict.accepted and not before.accepted]
        if accepted := len(rescued):
            entries.append(Entry.of(RunRevalidated(run=self._run, accepted=accepted)))
        if entries:
            await writer.commit(entries)
        self._report.accepted += accepted
        self._report.superseded += len(revised)
        for verdict in rescued:
            if verdict.trainable:
                self._rescued[verdict.outcome.task_key].add(verdict.outcome.episode_id)

    async def _too_late(self) -> Counter[str]:
        counts = Counter[str]()
        async for batch in scan_events(self._log, Batch, self._log.beginning(Topic.BATCHES), run=self._run):
            for group in batch.groups:
                members = {member.episode_id for member in group.members}
                counts[batch.group] += len(self._rescued.get(group.task_key, members) - members)
        return +counts


def _in_whole_tasks(standings: list[_Standing]) -> Iterator[list[Position]]:
    """Mostly in the order of the log, which is the quickest to fetch."""
    tasks = defaultdict(list)
    for standing in sorted(standings, key=lambda each: each.position):
        tasks[standing.task_key].append(standing.position)
    together: list[Position] = []
    for positions in tasks.values():
        if len(together) + len(positions) > _EPISODES_PER_FETCH:
            yield together
            together = []
        together += positions
    yield together

"""What `revalidate` and `regrade` share: the verdicts that count, and the one claim under which they are superseded.

All that changes for one task is one transaction, under a claim on the run. So a batcher never finds half of a group
revised, a kill leaves only work that the next command does, and two at once never write the same revision.
"""

import asyncio
import logging
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Iterable, Iterator
from typing import NamedTuple, TypeVar

from rollbook.consumers.judging.judge import Judge
from rollbook.consumers.ownership import RECLAIM_SECONDS
from rollbook.infra.log.base import Entry, Log, Writer
from rollbook.infra.log.events import event_in, event_or_none, scan_events
from rollbook.schemas.errors import Fenced, InputError, PinsConfigurationError, no_such_run
from rollbook.schemas.events import (
    Batch,
    RunCancelled,
    RunEvent,
    RunOpened,
    RunPruned,
    RunReleased,
    RunRevalidated,
    TaskKey,
    Verdict,
)
from rollbook.schemas.identity import short_hash
from rollbook.schemas.topics import Position, Topic

logger = logging.getLogger(__name__)

T = TypeVar("T")

EPISODES_PER_FETCH = 64
_VERDICTS_PER_COMMIT = 2048  # many, since each commit can cost a trainer that has run dry one short batch


class RevisableRun(NamedTuple):
    opened: RunOpened
    waits_for_its_groups: bool  # it is paced by its trainer, and would wait for ever for one that was withdrawn
    is_cancelled: bool


class Standing(NamedTuple):
    """What is kept of each episode's verdict. As in the ledger, the one that sorts first counts."""

    minus_revision: int
    position: Position
    task_key: TaskKey
    is_quarantined: bool
    pins_hash: str | None
    is_from_polar: bool
    reward: float | None


class Revision(NamedTuple):
    before: Verdict
    now: Verdict

    @property
    def is_a_rescue(self) -> bool:
        return self.now.accepted and not self.before.accepted


async def revisable(log: Log, run: str) -> RevisableRun:
    """Raises InputError."""
    control = [event async for event in scan_events(log, RunEvent, log.beginning(Topic.CONTROL))]
    runs = {event.run: event for event in reversed(control) if isinstance(event, RunOpened)}
    if run not in runs:
        raise no_such_run(run, runs)
    its_own = [event for event in control if event.run == run]
    if pruned := next((event for event in its_own if isinstance(event, RunPruned)), None):
        raise InputError(pruned.in_words())
    kinds = {*map(type, its_own)}
    return RevisableRun(runs[run], runs[run].max_ahead is not None and RunReleased not in kinds, RunCancelled in kinds)


async def under_the_claim(log: Log, run: str, work: Callable[[Writer], Awaitable[T]]) -> T:
    """`work` is begun again whenever another process has taken the claim."""
    pause = RECLAIM_SECONDS
    while True:
        try:
            async with log.claim(f"revalidate.{short_hash(run)}") as writer:
                return await work(writer)
        except Fenced:
            logger.info("Another process is revising this run's verdicts. This one goes on in %g seconds", pause)
            await asyncio.sleep(pause)
            pause *= 2  # until it is long enough for the other to finish


async def standings_of(
    log: Log, run: str, note: Callable[[Verdict, Position], None] = lambda *_: None
) -> dict[str, Standing]:
    """By episode. `note` is shown every verdict."""
    effective: dict[str, Standing] = {}
    async for record in log.scan(log.beginning(Topic.VERDICTS)):
        if isinstance(verdict := event_or_none(record, run), Verdict):
            note(verdict, record.position)
            outcome = verdict.outcome
            facts = not verdict.accepted, verdict.pins_hash, outcome.source == "polar", outcome.reward
            standing = Standing(-verdict.revision, record.position, outcome.task_key, *facts)
            effective[outcome.episode_id] = min(standing, effective.get(outcome.episode_id, standing))
    return effective


def check_pins(judge: Judge, run: str, standings: list[Standing]) -> None:
    if judge.pins() is None and (pinned := sum(bool(each.pins_hash) for each in standings)):
        raise PinsConfigurationError(
            f"run {run!r} has episodes that were judged under pins ({pinned}), and no pins are named. "
            "Name them with --pins, ROLLBOOK_PINS_PATH or the configuration's `pins`"
        )
    if any(each.is_from_polar for each in standings):
        judge.require_pins_for_polar()


def in_whole_tasks(standings: Iterable[Standing]) -> Iterator[list[Position]]:
    """Mostly in the order of the log, which is the quickest to fetch."""
    tasks = defaultdict(list)
    for standing in sorted(standings, key=lambda each: each.position):
        tasks[standing.task_key].append(standing.position)
    together: list[Position] = []
    for positions in tasks.values():
        if len(together) + len(positions) > EPISODES_PER_FETCH:
            yield together
            together = []
        together += positions
    yield together


async def verdicts_at(log: Log, positions: list[Position]) -> list[Verdict]:
    return [each for each in map(event_in, await log.fetch(positions)) if isinstance(each, Verdict)]


class Revisions:
    """Gathers them into transactions, and counts those that are written."""

    def __init__(self, log: Log, run: str) -> None:
        self.superseded = self.rescued = 0
        self.pending: list[Revision] = []
        self._log = log
        self._run = run
        self._rescued: dict[TaskKey, set[str]] = defaultdict(set)  # training episodes, by task

    @property
    def are_many(self) -> bool:
        return len(self.pending) >= _VERDICTS_PER_COMMIT

    async def commit(self, writer: Writer | None, *, reopens: bool = False) -> None:
        """Data that has ended goes on after a rescue, or if it `reopens`. Without a writer, they are only counted."""
        revised, self.pending = self.pending, []
        rescued = [each.now for each in revised if each.is_a_rescue]
        if revised and writer:
            entries = [Entry.of(verdict, verdict.callback.partition) for _, verdict in revised]
            if rescued or reopens:
                entries.append(Entry.of(RunRevalidated(run=self._run, accepted=len(rescued))))
            await writer.commit(entries)
        self.rescued += len(rescued)
        self.superseded += len(revised)
        for verdict in rescued:
            if verdict.trainable:
                self._rescued[verdict.outcome.task_key].add(verdict.outcome.episode_id)

    async def too_late(self) -> Counter[str]:
        """By trainer group: the rescued episodes whose tasks are in its batches without them."""
        counts = Counter[str]()
        async for batch in scan_events(self._log, Batch, self._log.beginning(Topic.BATCHES), run=self._run):
            for group in batch.groups:
                members = {member.episode_id for member in group.members}
                counts[batch.group] += len(self._rescued.get(group.task_key, members) - members)
        return +counts

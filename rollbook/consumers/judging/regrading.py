"""Applies the configuration's present rewards to a run's stored episodes, and supersedes the verdicts that change.

An episode that changes gets a new callback, and then a verdict that points to it. Batches point at callbacks, so those
that were cut earlier replay as they were. A callback counts for nothing until a verdict cites it, so only the verdicts
need to be one transaction.
"""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from rollbook.consumers.batching.groups import replacement_for
from rollbook.consumers.judging import revising
from rollbook.consumers.judging.judge import Judge
from rollbook.consumers.judging.revising import RevisableRun, Revision, Revisions, Standing
from rollbook.consumers.judging.step_evidence import with_logged_steps
from rollbook.consumers.judging.stored_episodes import StoredEpisodes
from rollbook.engine.regrading.regrader import Regraded, Regrader, was_graded
from rollbook.engine.regrading.stored import StoredEpisode, with_recorded_template
from rollbook.infra.async_tools import task_group
from rollbook.infra.log.base import Entry, Log, Writer
from rollbook.infra.log.events import scan_events
from rollbook.schemas.config import Config
from rollbook.schemas.errors import InputError
from rollbook.schemas.events import Callback, Pointer, TaskKey, TrainerSubscribed, Verdict
from rollbook.schemas.topics import Position, Topic

_WITHDRAWN = "the gates would now quarantine it, and its run is paced by a trainer that may be waiting for it"


@dataclass
class Report:
    episodes: int = 0  # that have a verdict
    changed: int = 0
    rescued: int = 0  # of those, were quarantined and are accepted
    quarantined: int = 0  # the other way round
    unfinished: int = 0  # were left for later, since their groups are not all judged
    mean_before: float | None = None  # of the accepted episodes that are graded
    mean_after: float | None = None
    failed: dict[str, str] = field(default_factory=dict)  # causes, by episode
    left_out: Counter[str] = field(default_factory=Counter)  # by trainer group: rescued too late for their batch


async def regrade(log: Log, config: Config, judge: Judge, run: str, *, dry_run: bool = False) -> Report:
    """Raises InputError or ConfigurationError before it writes anything."""
    if (facts := await revising.revisable(log, run)).opened.source == "polar":
        raise InputError(f"run {run!r} holds Polar's results, which come with their rewards and without their tasks")
    regrading = _Regrading(log, config, judge, facts)
    return await (regrading.finish(None) if dry_run else revising.under_the_claim(log, run, regrading.finish))


class _Regrading:
    def __init__(self, log: Log, config: Config, judge: Judge, facts: RevisableRun) -> None:
        self._log = log
        self._config = with_recorded_template(config, facts.opened.config_json)
        self._judge = judge
        self._facts = facts
        self._run = facts.opened.run
        self._slots = asyncio.Semaphore(config.concurrency)
        self._regraders: dict[str, Regrader] = {}
        self._stored = StoredEpisodes(log, self._run)
        self._revisions = Revisions(log, self._run)
        self._firsts: dict[str, Position] = {}  # of the first verdicts of episodes that were graded
        self._seats: dict[TaskKey, int] = {}  # a bit for each sample that the task has or is due to get
        self._judged = Counter[TaskKey]()  # a bit for each that has a verdict
        self._report: Report | None = None

    async def finish(self, writer: Writer | None) -> Report:
        standings, revisions = await revising.standings_of(self._log, self._run, self._note), self._revisions
        report = self._report = self._report or Report(mean_before=_mean(standings.values()))
        report.episodes, report.failed, revisions.pending = len(standings), {}, []
        due = {episode: standings[episode] for episode in self._firsts if self._is_whole(standings[episode].task_key)}
        report.unfinished = len(self._firsts) - len(due)
        revising.check_pins(self._judge, self._run, [*due.values()])
        await self._stored.find(due)
        for positions in revising.in_whole_tasks(due.values()):
            for revision in await self._revised(await revising.verdicts_at(self._log, positions), report, writer):
                episode, now = revision.now.outcome.episode_id, revision.now
                standings[episode] = due[episode]._replace(is_quarantined=not now.accepted, reward=now.outcome.reward)
                revisions.pending.append(revision)
            if revisions.are_many:
                await self._commit(report, writer)
        await self._commit(report, writer)
        report.changed, report.rescued = revisions.superseded, revisions.rescued
        report.mean_after, report.left_out = _mean(standings.values()), await revisions.too_late()
        return report

    def _note(self, verdict: Verdict, position: Position) -> None:
        outcome, opened = verdict.outcome, self._facts.opened
        if verdict.revision:
            return
        seats = self._seats.get(outcome.task_key, (1 << outcome.samples) - 1)
        replacement = replacement_for(verdict, opened.max_replacements)
        self._seats[outcome.task_key] = seats if replacement is None else seats | 1 << replacement
        self._judged[outcome.task_key] |= 1 << outcome.sample
        if was_graded(outcome):
            self._regrader(outcome.agent).check(outcome, opened.config_json)
            self._firsts.setdefault(outcome.episode_id, position)

    def _is_whole(self, task: TaskKey) -> bool:
        """Half of a group under one reward and half under another would teach a trainer the difference."""
        return self._facts.is_cancelled or not self._seats[task] & ~self._judged[task]

    def _regrader(self, agent: str) -> Regrader:
        if agent not in self._config.agents:
            raise InputError(f"{self._config.file}: there is no agent {agent!r}, which run {self._run!r} has used")
        if agent not in self._regraders:
            self._regraders[agent] = Regrader(self._config, agent, self._slots)
        return self._regraders[agent]

    async def _revised(self, verdicts: list[Verdict], report: Report, writer: Writer | None) -> list[Revision]:
        """For whole tasks. Their new callbacks and steps are written."""
        before = {verdict.outcome.episode_id: verdict for verdict in verdicts}
        revised: list[tuple[Revision, Callback]] = []
        steps = []
        for result in await self._regraded(verdicts):
            report.failed |= result.failures
            steps += [Entry.of(step, before[step.episode_id].callback.partition) for step in result.steps]
            judged = await self._judged_again([(before[episode], now) for episode, now in result.changed.items()])
            if self._facts.waits_for_its_groups and any(_is_withdrawn(revision) for revision, _ in judged):
                report.failed |= dict.fromkeys(result.changed, _WITHDRAWN)
            else:
                revised += judged
        if writer is None or not (revised or steps):
            return [revision for revision, _ in revised]
        callbacks = [Entry.of(callback, revision.before.callback.partition) for revision, callback in revised]
        places = await writer.commit([*callbacks, *steps])
        return [
            revision._replace(now=revision.now.model_copy(update={"callback": Pointer.to(place)}))
            for (revision, _), place in zip(revised, places, strict=False)
        ]

    async def _regraded(self, verdicts: list[Verdict]) -> list[Regraded]:
        firsts = await revising.verdicts_at(self._log, [self._firsts[each.outcome.episode_id] for each in verdicts])
        episodes = await self._stored.fetch(verdicts, [first.outcome for first in firsts])
        groups: dict[TaskKey, list[StoredEpisode]] = defaultdict(list)
        for episode in sorted(episodes, key=lambda each: each.first.sample):
            groups[episode.first.task_key].append(episode)
        async with task_group() as tasks:
            work = [tasks.create_task(self._regrader(each[0].first.agent).regraded(each)) for each in groups.values()]
        return [task.result() for task in work]

    async def _judged_again(self, changed: list[tuple[Verdict, Callback]]) -> list[tuple[Revision, Callback]]:
        by_place = {before.callback.on(Topic.CALLBACKS): callback for before, callback in changed}
        logged, judged = await with_logged_steps(self._log, by_place), []
        for before, callback in changed:
            judgement = await self._judge(logged[before.callback.on(Topic.CALLBACKS)])
            changes = judgement._asdict() | {"outcome": callback.outcome, "revision": before.revision + 1}
            judged.append((Revision(before, before.model_copy(update=changes)), callback))
        return judged

    async def _commit(self, report: Report, writer: Writer | None) -> None:
        """A group that a trainer has passed over for its equal rewards may have others now."""
        trainers = scan_events(self._log, TrainerSubscribed, self._log.beginning(Topic.CONTROL), run=self._run)
        withdrawn = sum(map(_is_withdrawn, self._revisions.pending))
        await self._revisions.commit(writer, reopens=any([each.drop_zero_variance async for each in trainers]))
        report.quarantined += withdrawn


def _is_withdrawn(revision: Revision) -> bool:
    return revision.before.accepted and not revision.now.accepted


def _mean(standings: Iterable[Standing]) -> float | None:
    rewards = [each.reward for each in standings if each.reward is not None and not each.is_quarantined]
    return sum(rewards) / len(rewards) if rewards else None

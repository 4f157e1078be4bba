"""The engine worker: runs the episodes of released tasks, and writes their attempts, steps and callbacks.

Attempts and callbacks go through the partition's claim, so an episode gets one callback whoever runs it and however
often. Steps carry their attempt's number, so they can take the cheaper, unfenced way.
"""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Hashable

from rollbook.consumers.ownership import share
from rollbook.consumers.policies.control import ENGINE_GROUP
from rollbook.consumers.policies.steward import Steward
from rollbook.consumers.slots import FairSlots
from rollbook.consumers.step_evidence import AttemptSteps, StepWriter
from rollbook.consumers.text_keeper import TextKeeper
from rollbook.consumers.watermark import Watermark, bookmark_in
from rollbook.engine.engine import Engine
from rollbook.infra.log.base import Entry, Log, Progress, Writer
from rollbook.infra.log.events import event_or_none, scan_events
from rollbook.infra.tasks import GroupCommit, alongside, task_group
from rollbook.schemas.config import Config
from rollbook.schemas.events import Attempt, Callback, Event, Release, RunHeld
from rollbook.schemas.identity import episode_id
from rollbook.schemas.topics import Partition, Topic

logger = logging.getLogger(__name__)

GROUP = ENGINE_GROUP
_FIRST_RECHECK_SECONDS, _LONGEST_RECHECK_SECONDS = 1.0, 30.0


async def work(log: Log, engine: Engine, config: Config) -> None:
    slots = FairSlots(config.concurrency)
    steps, texts = StepWriter(log), TextKeeper(log)
    steward = Steward(log, config, engine.backend)
    async with alongside(steps.run(), texts.run(), steward.run()):
        await share(
            log,
            GROUP,
            Topic.RELEASES,
            lambda number, writer: _PartitionWorker(log, writer, number, engine, steward, slots, steps, texts).run(),
        )


class _PartitionWorker:
    _watermark: Watermark

    def __init__(
        self,
        log: Log,
        writer: Writer,
        number: int,
        engine: Engine,
        steward: Steward,
        slots: FairSlots,
        steps: StepWriter,
        texts: TextKeeper,
    ) -> None:
        self._log = log
        self._writer = writer
        self._number = number
        self._releases = Partition(Topic.RELEASES, number)
        self._engine = engine
        self._steward = steward
        self._slots = slots
        self._steps = steps
        self._texts = texts
        self._fenced = GroupCommit(self._commit)
        self._held: set[str] = set()
        self._held_for_weights: dict[str, str] = {}  # by run: the cause last reported
        self._turns_to_recheck: dict[Hashable, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._earlier_attempts: dict[str, int] = {}
        self._finished_earlier: set[str] = set()

    async def run(self) -> None:
        await self._take_over()
        starts = {self._releases: self._watermark.read_up_to}
        async with (
            self._steward.owning(self._number, self._writer),
            self._log.read(starts) as reader,
            task_group() as tasks,
        ):
            tasks.create_task(self._fenced.run())
            while True:
                for record in await reader.poll():
                    if isinstance(release := event_or_none(record), Release):
                        self._watermark.started(record.position.offset)
                        tasks.create_task(self._run_task(release, record.position.offset))
                self._watermark.read_up_to = reader.offsets[self._releases]

    async def _take_over(self) -> None:
        """Learn what former owners did beyond their committed offset."""
        progress = (await self._log.progress(GROUP, [self._releases])).get(self._releases, Progress(0))
        outputs = {Partition(topic, self._number): offset for topic, offset in bookmark_in(progress).items()}
        ends = await self._log.ends([self._releases, *outputs])
        async for event in scan_events(self._log, Event, outputs, ends=ends):
            if isinstance(event, Attempt):
                self._earlier_attempts[event.episode_id] = event.attempt
            elif isinstance(event, Callback):
                self._finished_earlier.add(event.outcome.episode_id)
        self._watermark = Watermark(progress, ends[self._releases], {at.topic: ends[at] for at in outputs})

    async def _commit(self, entries: list[Entry]) -> None:
        self._watermark.wrote(await self._writer.commit(entries, {self._releases: self._watermark.progress()}))

    async def _run_task(self, release: Release, offset: int) -> None:
        async with task_group() as episodes:
            for sample in release.sample_numbers:
                episode = episode_id(release.run, release.task.task_id, sample, release.task.epoch)
                if episode not in self._finished_earlier:
                    episodes.create_task(self._run_episode(release, sample, episode))
        self._watermark.finished(offset)
        await self._fenced.put()

    async def _run_episode(self, release: Release, sample: int, episode: str) -> None:
        policy, number, callback = release.policy or release.run, self._earlier_attempts.pop(episode, 0), None
        while callback is None:
            await self._steward.until_it_may_go_on(release.run)
            async with self._slots.taken(release.run, release.task_index):
                objection = await self._engine.objection(release)
                if objection is None and self._steward.may_sample(policy) and self._steward.may_go_on(release.run):
                    self._held_for_weights.pop(release.run, None)
                    number += 1
                    attempt = Attempt(run=release.run, episode_id=episode, attempt=number)
                    await self._fenced.put(Entry.of(attempt, self._number))
                    steps = AttemptSteps(self._steps, self._number)
                    async with self._steward.unless_displaced(policy, release.run):
                        callback = await self._engine.run(release, sample, attempt, steps.write, self._texts.keep)
            if objection is not None:
                await self._hold(release, objection)
            elif callback is None and self._steward.may_go_on(release.run):
                await self._wait_for_weights(release.run, policy)
        await self._fenced.put(Entry.of(await steps.cited_by(callback), self._number))

    async def _hold(self, release: Release, objection: str) -> None:
        """The task stays unfinished, until its pages are back, or a worker with its settings finds it."""
        if release.run not in self._held:
            self._held.add(release.run)
            await self._report_hold(release.run, objection)
        task, pause = release.task, _FIRST_RECHECK_SECONDS
        async with self._turns_to_recheck[release.run, task.agent, task.case_id, task.timestep]:
            while await self._engine.objection(release):
                await asyncio.sleep(pause)
                pause = min(2 * pause, _LONGEST_RECHECK_SECONDS)

    async def _wait_for_weights(self, run: str, policy: str) -> None:
        """Without a slot, since a load can take minutes in which other policies could be sampled."""
        while objection := await self._steward.objection(policy):
            if self._held_for_weights.get(run) != objection:
                self._held_for_weights[run] = objection
                await self._report_hold(run, objection)
            await self._steward.until_objection_changes(policy, objection)

    async def _report_hold(self, run: str, cause: str) -> None:
        logger.warning("Run %r is held back in partition %d, because %s", run, self._number, cause)
        await self._log.append([Entry.of(RunHeld(run=run, cause=cause))])

"""One partition of `releases`, for as long as this worker has its claim."""

import asyncio
import logging
from contextlib import ExitStack

from rollbook.consumers.attempts.claim import SharedClaim
from rollbook.consumers.attempts.crew import Crew
from rollbook.consumers.attempts.held_group import HeldGroup
from rollbook.consumers.attempts.holds import Holds
from rollbook.consumers.attempts.inheritance import Inheritance
from rollbook.consumers.attempts.past import Past
from rollbook.consumers.attempts.running import RunningAttempt
from rollbook.consumers.attempts.steps import AttemptSteps
from rollbook.consumers.attempts.watermark import Watermark, bookmark_in
from rollbook.consumers.policies.control import ENGINE_GROUP
from rollbook.engine.rewards.group import Finished
from rollbook.infra import guardian
from rollbook.infra.async_tools import task_group
from rollbook.infra.log.base import Progress, Writer
from rollbook.infra.log.events import event_or_none
from rollbook.infra.structured_logs import about
from rollbook.schemas.errors import EpisodeFailure
from rollbook.schemas.events import CANCELLED, Attempt, Release
from rollbook.schemas.identity import episode_id
from rollbook.schemas.topics import Partition, Topic

logger = logging.getLogger(__name__)


class PartitionWorker:
    _watermark: Watermark
    _claim: SharedClaim

    def __init__(self, crew: Crew, number: int, writer: Writer) -> None:
        self._crew = crew
        self._number = number
        self._writer = writer
        self._releases = Partition(Topic.RELEASES, number)
        self._inheritance = Inheritance(crew.log, number)
        self._holds = Holds(crew.log, crew.engine, crew.steward, number)

    async def run(self) -> None:
        crew = self._crew
        await self._take_over()
        async with (
            crew.steward.owning(self._number, self._writer),
            crew.log.read({self._releases: self._watermark.read_up_to}) as reader,
            task_group() as tasks,
        ):
            tasks.create_task(self._claim.run())
            tasks.create_task(self._inheritance.read_steps(crew.config.drain_seconds))
            while True:
                for record in await reader.poll():
                    release, offset = event_or_none(record), record.position.offset
                    if isinstance(release, Release) and not self._watermark.has_passed(release):
                        self._watermark.started(offset, release)
                        tasks.create_task(self._run_task(release, offset))
                has_moved = self._watermark.read_up_to != reader.offsets[self._releases]
                self._watermark.read_up_to = reader.offsets[self._releases]
                if has_moved and self._watermark.is_idle:  # or a lag tool would count a transaction's marker for ever
                    await self._claim.put()

    async def _take_over(self) -> None:
        """Learn what former owners did beyond their committed offset."""
        log, steps = self._crew.log, Partition(Topic.STEPS, self._number)
        progress = (await log.progress(ENGINE_GROUP, [self._releases])).get(self._releases, Progress(0))
        outputs = {Partition(topic, self._number): offset for topic, offset in bookmark_in(progress).items()}
        ends = await log.ends([self._releases, steps, *outputs])
        await self._inheritance.read_outcomes(outputs, ends)
        self._crew.steps.ends[self._number] = ends[steps]
        self._watermark = Watermark(progress, ends[self._releases], {at.topic: ends[at] for at in outputs})
        self._claim = SharedClaim(self._writer, self._releases, self._watermark)

    async def _run_task(self, release: Release, offset: int) -> None:
        task, done = release.task, self._inheritance.finished
        ids = {sample: episode_id(release.run, task.task_id, sample, task.epoch) for sample in release.sample_numbers}
        left = {sample: episode for sample, episode in ids.items() if episode not in done}
        reward = self._crew.engine.group_reward(release)
        is_whole = release.replacement is None and len(left) == release.samples
        group = HeldGroup(release, reward, self._claim, self._inheritance) if reward and is_whole else None
        async with task_group() as episodes:
            for sample, episode in left.items():
                episodes.create_task(self._run_episode(release, sample, episode, group))
        self._watermark.finished(offset)
        await self._claim.put()

    async def _run_episode(self, release: Release, sample: int, episode: str, group: HeldGroup | None) -> None:
        crew, finished = self._crew, None
        with about(run=release.run, episode=episode), ExitStack() as on_floor:
            past = await self._inheritance.past_of(episode)
            if not crew.steward.is_cancelled(release.run):
                async with crew.cancellations.unless_cancelled(release.run):
                    while (finished := await self._try(release, sample, episode, past, on_floor, group)) is None:
                        on_floor.close()
            finished = finished or Finished(
                crew.engine.given_up(release, sample, past.last_number, CANCELLED, "its run was cancelled")
            )
            if group is None:
                await self._claim.write(finished.callback)
            elif group.add(finished):
                with crew.floor.finishing_a_group():
                    on_floor.close()
                    await group.write()
            else:
                return
            guardian.note_progress()

    async def _try(
        self, release: Release, sample: int, episode: str, past: Past, on_floor: ExitStack, group: HeldGroup | None
    ) -> Finished | None:
        """One attempt, or else one wait for what stands in its way."""
        crew, policy = self._crew, release.policy_name
        await crew.steward.until_it_may_go_on(release.run)
        async with crew.slots.taken(release.run, release.task_index):
            objection = await crew.engine.objection(release)
            if objection is None and group is None and crew.engine.group_reward(release):
                cause = "its agent has a `group_reward`, and the rest of its group has been graded without it"
                return Finished(crew.engine.given_up(release, sample, past.last_number, "setup_error", cause))
            if objection is None and crew.steward.may_sample(policy) and crew.steward.may_go_on(release.run):
                self._holds.lift(release.run)
                return await self._attempt(release, sample, episode, past, on_floor)
        if objection is not None:
            await self._holds.wait_for_settings(release, objection)
        elif crew.steward.may_go_on(release.run):
            await self._holds.wait_for_weights(release.run, policy)
        return None

    async def _attempt(
        self, release: Release, sample: int, episode: str, past: Past, on_floor: ExitStack
    ) -> Finished | None:
        crew = self._crew
        setting = crew.config.agents[release.task.agent_name].on_interruption
        rollbacks = crew.steward.rollbacks(release.policy_name)
        try:
            course = past.course(setting, rollbacks, crew.engine.samples_in_process)
        except EpisodeFailure as failure:
            logger.warning("Episode %s of run %r is given up: %s", episode, release.run, failure)
            return Finished(crew.engine.given_up(release, sample, past.last_number, failure.end_reason, str(failure)))
        async with crew.floor.turn(alone=course.trial_steps is not None):
            event = Attempt(
                run=release.run,
                episode_id=episode,
                attempt=past.last_number + 1,
                worker=crew.name,
                steps_from=crew.steps.ends[self._number],
                resumes=course.recording is not None,
                alone=course.trial_steps is not None,
                rollbacks=rollbacks,
            )
            steps = AttemptSteps(crew.steps, self._number)
            attempt = RunningAttempt(event, past, course, steps, self._claim, crew.config.drain_seconds)
            on_floor.callback(crew.floor.hold(attempt))
            task = crew.start(release, sample, attempt)
            on_floor.push(lambda failure, *_: crew.abandon(attempt, task) if failure else None)
            if event.alone:
                logger.warning("Episode %s of run %r runs alone, to see if it kills workers", episode, release.run)
                guardian.note_progress()
            try:
                callback = await asyncio.shield(task)
                return None if callback is None else Finished(callback, attempt.submission)
            finally:
                if crew.steward.is_cancelled(release.run):
                    attempt.suspend(at_once=True)

"""What all of a worker's partitions share. Attempts run here, so that they can wind down after a partition has gone."""

import asyncio
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from rollbook.consumers.attempts.cancelling import Cancellations
from rollbook.consumers.attempts.floor import Floor
from rollbook.consumers.attempts.running import RunningAttempt
from rollbook.consumers.attempts.slots import FairSlots
from rollbook.consumers.attempts.steps import StepWriter
from rollbook.consumers.attempts.text_keeper import TextKeeper
from rollbook.consumers.policies.steward import Steward
from rollbook.engine.engine import Engine
from rollbook.infra import metrics
from rollbook.infra.async_tools import alongside, task_group
from rollbook.infra.log.base import Entry, Log
from rollbook.schemas.config import Config
from rollbook.schemas.errors import LogError
from rollbook.schemas.events import Callback, Release

_LAST_WORDS_SECONDS = 1.0

StoppedAttempts = dict[RunningAttempt, Entry]  # each with the record that will say that it killed no worker


class Crew:
    _tasks: asyncio.TaskGroup

    def __init__(self, log: Log, engine: Engine, config: Config, floor: Floor, stopped: StoppedAttempts) -> None:
        """`stopped` outlives the crew, so that the next one can speak for the attempts that its failure ended."""
        self.name = secrets.token_hex(8)
        self.log = log
        self.engine = engine
        self.config = config
        self.floor = floor
        self.slots = FairSlots(config.concurrency)
        self.steps = StepWriter(log)
        self.steward = Steward(log, config, engine.backend)
        self.cancellations = Cancellations(self.steward.until_cancelled)
        self._texts = TextKeeper(log)
        self._stopped = stopped

    @asynccontextmanager
    async def at_work(self) -> AsyncIterator[None]:
        await self._sign_off_the_stopped()
        try:
            async with alongside(self.steps.run(), self._texts.run(), self.steward.run()), task_group() as self._tasks:
                yield
        finally:
            with suppress(TimeoutError, LogError):
                await asyncio.wait_for(self._sign_off_the_stopped(), _LAST_WORDS_SECONDS)

    async def _sign_off_the_stopped(self) -> None:
        if self._stopped:
            await self.log.append([*self._stopped.values()])
            self._stopped.clear()

    def start(self, release: Release, sample: int, attempt: RunningAttempt) -> "asyncio.Task[Callback | None]":
        """The task gives None if the attempt was suspended."""
        task, let_go = self._tasks.create_task(self._run(release, sample, attempt)), self.floor.hold(attempt)
        task.add_done_callback(lambda _: let_go())
        return task

    async def _run(self, release: Release, sample: int, attempt: RunningAttempt) -> Callback | None:
        callback, policy = None, release.policy_name
        try:
            with suppress(TimeoutError), metrics.episode_in_flight(release.run):
                async with attempt.until_suspended():
                    await attempt.begin()
                    async with self.steward.unless_displaced(policy, release.run):
                        event, keep = attempt.event, self._texts.keep
                        callback = await self.engine.run(release, sample, event, attempt.write, keep, attempt)
            if callback is not None:
                callback = await attempt.steps.cited_by(callback)
            if callback is None or self.engine.group_reward(release):  # a death while it waits is none of its doing
                await self._sign_off(attempt)
        except asyncio.CancelledError:
            self._stopped[attempt] = attempt.suspension()
            raise
        return callback

    def abandon(self, attempt: RunningAttempt, task: "asyncio.Task[Callback | None]") -> None:
        """Its callback can no longer be written, so the next attempt must hear that this one is over."""

        def sign_off_if_finished(_: object) -> None:
            if not task.cancelled() and not task.exception() and task.result() is not None:
                self._stopped[attempt] = attempt.suspension()
                work = self._sign_off(attempt)
                try:
                    self._tasks.create_task(work)
                except RuntimeError:  # the crew itself is stopping
                    work.close()

        attempt.suspend(has_claim=False)
        task.add_done_callback(sign_off_if_finished)

    async def _sign_off(self, attempt: RunningAttempt) -> None:
        await self.steps.put((attempt.suspension(), []))
        self._stopped.pop(attempt, None)

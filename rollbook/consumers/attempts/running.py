"""One attempt as it runs. It can be suspended between two calls, so that the next attempt repeats none."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from rollbook.consumers.attempts.claim import SharedClaim
from rollbook.consumers.attempts.past import Course, Past
from rollbook.consumers.attempts.steps import AttemptSteps
from rollbook.engine.journal import Oversight
from rollbook.infra import metrics
from rollbook.infra.log.base import Entry
from rollbook.schemas.events import Attempt, AttemptSuspended, EffectBegun, Step


class RunningAttempt(Oversight):
    def __init__(
        self, event: Attempt, past: Past, course: Course, steps: AttemptSteps, claim: SharedClaim, grace: float
    ) -> None:
        """Once it is suspended, a call in flight gets `grace` seconds to end."""
        super().__init__(course.recording)
        self.event = event
        self.steps = steps
        self.can_resume = course.can_resume
        self._grace = grace
        self._past = past
        self._course = course
        self._claim = claim
        self._steps_taken = 0
        self._calls_in_flight = 0
        self._awaiting_claim = self._effects_in_flight = 0  # of those
        self._is_urgent = False
        self._has_claim = True
        self._stop_by: float | None = None
        self._scope: asyncio.Timeout | None = None
        self._named = event.model_dump(include={"run", "episode_id", "attempt"})
        past.note(event)

    async def begin(self) -> None:
        await self._claim.write(self.event)

    @asynccontextmanager
    async def until_suspended(self) -> AsyncIterator[None]:
        """Raises TimeoutError then."""
        try:
            async with asyncio.timeout(None) as self._scope:
                self._reconsider()
                yield
        finally:
            self._scope = None

    def suspension(self) -> Entry:
        """The record for when it has stopped without a callback."""
        event = AttemptSuspended(**self._named, worker=self.event.worker, steps_from=self.event.steps_from)
        self._past.note(event)
        return Entry.of(event, self.steps.partition)

    def suspend(self, *, at_once: bool = False, has_claim: bool = True) -> None:
        """No call begins from now on."""
        stop_by = asyncio.get_running_loop().time() + (0 if at_once else self._grace)
        self._stop_by = stop_by if self._stop_by is None else min(self._stop_by, stop_by)
        self._has_claim &= has_claim
        self._is_urgent |= at_once
        self._reconsider()

    def _reconsider(self) -> None:
        if self._stop_by is not None and self._scope is not None and not self._scope.expired():
            can_still_end = self._calls_in_flight - (0 if self._has_claim else self._awaiting_claim)
            if self._effects_in_flight and not self._is_urgent:  # cutting one would lose its episode
                self._scope.reschedule(None)
            else:
                self._scope.reschedule(self._stop_by if can_still_end else 0)

    async def write(self, step: Step) -> None:
        self._steps_taken += 1
        self._past.note(step)
        metrics.step_recorded(step)
        await self.steps.write(step)

    @asynccontextmanager
    async def sampling(self) -> AsyncIterator[None]:
        trial_steps = self._course.trial_steps
        if trial_steps is not None and self._steps_taken >= trial_steps and self.can_resume:
            self.suspend()
        await self._claim.confirm()
        async with self._in_flight():
            yield

    @asynccontextmanager
    async def taking_effect(self, call_id: str, tool: str) -> AsyncIterator[None]:
        effect = EffectBegun(**self._named, call_id=call_id, tool=tool)
        async with self._in_flight():
            self._past.note(effect)
            self._awaiting_claim += 1
            try:
                await self._claim.write(effect)
            finally:
                self._awaiting_claim -= 1
            self._effects_in_flight += 1
            try:
                self._reconsider()
                yield
            finally:
                self._effects_in_flight -= 1

    async def note_change(self) -> None:
        if self._course.starts_over_on_change:
            self._past.discard_steps()
            self.suspend(at_once=True)
            await _for_ever()

    @asynccontextmanager
    async def _in_flight(self) -> AsyncIterator[None]:
        if self._stop_by is not None:
            await _for_ever()
        self._calls_in_flight += 1
        try:
            yield
        finally:
            self._calls_in_flight -= 1
            self._reconsider()


async def _for_ever() -> None:
    await asyncio.Event().wait()

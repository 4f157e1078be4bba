"""What an unfinished episode's attempts so far mean for its next one. Pure.

A worker's death does not say which of its episodes caused it. So one that has been through two, with no step gained,
goes on trial: it runs alone until it needs the model again, and only a death there is held against it.
"""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from rollbook.engine.gateway.recording import Recording
from rollbook.schemas.errors import EpisodeFailure, Interrupted, KilledWorkers
from rollbook.schemas.events import Attempt, AttemptSuspended, EffectBegun, Step

DEATHS_BEFORE_TRIAL = 2
DEATHS_BEFORE_THE_MODEL_IS_SUSPECT = 6

OnInterruption = Literal["resume", "resume_if_same", "restart", "fail"]


@dataclass
class PastAttempt:
    event: Attempt
    steps: list[Step] = field(default_factory=list)
    was_suspended: bool = False


class Course(NamedTuple):
    """How the next attempt is to run."""

    recording: Recording | None  # None to start from nothing
    trial_steps: int | None  # on trial, how many steps it must have before a call to the model clears it
    starts_over_on_change: bool
    can_resume: bool  # whether suspending it loses nothing


class Past:
    def __init__(self) -> None:
        self.attempts: dict[int, PastAttempt] = {}
        self._effects: dict[str, str] = {}  # tools, by their calls' ids
        self._is_discarded = False

    @property
    def last_number(self) -> int:
        return max(self.attempts, default=0)

    @property
    def last(self) -> PastAttempt:
        return self.attempts[self.last_number]

    @property
    def effects_begun(self) -> int:
        return len(self._effects)

    def note(self, event: Attempt | EffectBegun | Step | AttemptSuspended) -> None:
        """In the log's order. A copy of an earlier record changes nothing."""
        attempt = self.attempts.get(event.attempt)
        if isinstance(event, Attempt) and event.attempt > self.last_number:
            self.attempts[event.attempt] = PastAttempt(event, was_suspended=event.steps_from is None)
            self._is_discarded = False
        elif isinstance(event, EffectBegun):
            self._effects[event.call_id] = event.tool
        elif attempt and isinstance(event, AttemptSuspended) and event.is_of(attempt.event):
            attempt.was_suspended = True
        elif attempt and isinstance(event, Step) and event.step == len(attempt.steps):
            attempt.steps.append(event)

    def discard_steps(self) -> None:
        self._is_discarded = True

    def course(self, setting: OnInterruption, rollbacks: int, samples_in_process: bool) -> Course:
        """Raises EpisodeFailure if there is to be no further attempt."""
        can_resume = setting in ("resume", "resume_if_same")
        if not self.attempts:
            return Course(None, None, False, can_resume)
        if setting == "fail":
            raise Interrupted("it was interrupted, and its agent has `on_interruption: fail`")
        trial_steps = self._trial_steps(samples_in_process)
        # After a rollback, a version's number may name other weights than those that sampled the steps.
        resumes = can_resume and not self._is_discarded and self.last.event.rollbacks == rollbacks
        if self._effects and not resumes:
            raise self._cannot_start_over()
        starts_over_on_change = setting == "resume_if_same" and not self._effects
        if starts_over_on_change and trial_steps is not None:  # or a change would end each trial before it had begun
            resumes = False
        recording = Recording(self._standing_steps(), self._effects) if resumes else None
        return Course(recording, trial_steps, starts_over_on_change, can_resume)

    def _standing_steps(self) -> list[list[Step]]:
        standing = []
        for attempt in reversed(self.attempts.values()):
            standing.append(attempt.steps)
            if not attempt.event.resumes:
                break
        return standing

    def _trial_steps(self, samples_in_process: bool) -> int | None:
        furthest = deaths = deaths_alone = 0
        for attempt in self.attempts.values():
            if len(attempt.steps) > furthest:
                furthest, deaths, deaths_alone = len(attempt.steps), 0, 0
            deaths += not attempt.was_suspended
            if attempt.event.alone:
                deaths_alone = 0 if attempt.was_suspended else deaths_alone + 1
        if deaths_alone >= 2:
            raise KilledWorkers(f"its worker died {deaths} times at its step {furthest}, twice when it ran alone")
        if self.last.was_suspended or (deaths < DEATHS_BEFORE_TRIAL and not deaths_alone):
            return None
        return furthest + (samples_in_process or deaths >= DEATHS_BEFORE_THE_MODEL_IS_SUSPECT)

    def _cannot_start_over(self) -> EpisodeFailure:
        tools = ", ".join(sorted({*self._effects.values()}))
        return Interrupted(f"it would have to start over, and has called {tools}, which is unsafe to repeat")

"""What `control` says may be keeping a trainer from its next batch: a pause, or a worker that holds the run back."""

import logging

from rollbook.infra.log.base import Record
from rollbook.infra.log.events import event_or_none
from rollbook.schemas.events import RunHeld
from rollbook.schemas.policy_events import SamplingPaused, SamplingResumed
from rollbook.schemas.text import without_controls

logger = logging.getLogger(__name__)


class Obstacles:
    def __init__(self, run: str) -> None:
        self._run = run
        self._pause: str | None = None
        self._hold: str | None = None
        self._told: set[str] = set()

    def note(self, record: Record) -> None:
        match event_or_none(record):
            case SamplingPaused(by=by) if self._pause is None:
                self._pause = f"Sampling is paused, by {by!r}. `rollbook sampling resume` lifts that"
            case SamplingResumed():
                self._pause = None
            case RunHeld(run=run, cause=cause) if run == self._run:
                self._hold = f"A worker has held the run back, because {without_controls(cause)}"

    def described(self) -> str:
        return ". ".join(filter(None, (self._pause, self._hold)))

    def warn(self) -> None:
        """For when the trainer has to wait. Each is told once a batch."""
        for obstacle in filter(None, (self._pause, self._hold)):
            if obstacle not in self._told:
                self._told.add(obstacle)
                logger.warning("Waiting for a batch of run %r. %s", self._run, obstacle)

    def batch_came(self) -> None:
        """No record ends a hold. A batch that comes after waiting shows that it is over."""
        if self._hold in self._told:
            self._hold = None
        self._told.clear()

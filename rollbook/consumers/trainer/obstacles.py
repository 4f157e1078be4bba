"""What may be keeping a trainer from its episodes, in words for its warnings and time-outs."""

import logging
import time

from rollbook.consumers.policies.control import ENGINE_GROUP
from rollbook.consumers.run_standing import RunStanding
from rollbook.infra.log.base import Log, Record
from rollbook.infra.log.events import event_or_none
from rollbook.schemas.events import (
    BatchWanted,
    PolicyPublished,
    RunHeld,
    SamplingPaused,
    SamplingResumed,
    TrainerSubscribed,
)
from rollbook.schemas.files.text import without_controls

logger = logging.getLogger(__name__)

_NO_WORKER = "No engine worker is running; `rollbook serve` starts one"
_PATIENCE_SECONDS = 20.0  # for a server that was started beside the trainer, and is loading its model


class Obstacles:
    def __init__(self, run: str, subscription: TrainerSubscribed | None = None) -> None:
        self.standing = RunStanding()
        self._run = run
        self._subscription = subscription
        self._version = self._asked_under = 0
        self._pause: str | None = None
        self._hold: str | None = None
        self._told: set[str] = set()
        self._next_roll_call: float | None = None

    def note(self, record: Record) -> None:
        """Take in a record of `control`, once."""
        match event := event_or_none(record, None if record.key is None else self._run):
            case SamplingPaused(by=by) if self._pause is None:
                self._pause = f"Sampling is paused, by {by!r}. `rollbook sampling resume` lifts that"
            case SamplingResumed():
                self._pause = None
            case RunHeld(cause=cause):
                self._hold = f"A worker has held the run back, because {without_controls(cause)}"
            case PolicyPublished() if event.policy == (self.standing.policy or self._run):
                self._version = event.version
            case BatchWanted():
                self._asked_under = self._version
        self.standing.note(event)

    async def described(self, log: Log) -> str:
        return ". ".join(filter(None, (self._pause, self._hold, self._pacing(), await self._lack(log))))

    async def warn(self, log: Log) -> None:
        """For when the trainer has to wait. Each is told once in a wait."""
        now, lasting = time.monotonic(), []
        if self._next_roll_call is None or now >= self._next_roll_call:
            lasting = [] if self._next_roll_call is None else [self._pacing(), await self._lack(log)]
            self._next_roll_call = now + _PATIENCE_SECONDS
        for obstacle in filter(None, (self._pause, self._hold, *lasting)):
            if obstacle not in self._told:
                self._told.add(obstacle)
                awaited = "a batch" if self._subscription else "episodes"
                logger.warning("Waiting for %s of run %r. %s", awaited, self._run, obstacle)

    def wait_ended(self) -> None:
        """No record ends a hold. What comes after waiting shows that it is over."""
        if self._hold in self._told:
            self._hold = None
        self._told.clear()
        self._next_roll_call = None

    def _pacing(self) -> str | None:
        if self._version < self._asked_under:
            awaited = f"{self._asked_under}, or for its trainer to ask again"
            return f"Its policy has gone back to version {self._version}, so it waits for {awaited}"
        if self._subscription and self.standing.pacer and self.standing.staleness_bound(self._subscription) is None:
            return f"The run keeps step with group {self.standing.pacer!r}, and with any that gives `max_staleness`"
        return None

    async def _lack(self, log: Log) -> str | None:
        if (opened := self.standing.opened) is None:
            return "No run of that name has been opened"
        return None if opened.source == "polar" or await log.has_members(ENGINE_GROUP) else _NO_WORKER

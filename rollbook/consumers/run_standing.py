"""What `control` says of one run. A pure fold, so the batcher, the scheduler and every trainer agree."""

import shlex

from rollbook.schemas.errors import InputError
from rollbook.schemas.events import (
    Event,
    Halted,
    Resumed,
    RunCancelled,
    RunOpened,
    RunPruned,
    RunRevalidated,
    TrainerSubscribed,
)
from rollbook.schemas.files.text import without_controls

Reopening = RunRevalidated | Resumed | RunCancelled  # a cancellation gives a halted run's data another end


class RunStanding:
    def __init__(self) -> None:
        self.opened: RunOpened | None = None
        self.first_subscription: TrainerSubscribed | None = None
        self.largest_batch = 0
        self.halt: str | None = None  # its cause
        self.is_cancelled = False
        self.pruned: RunPruned | None = None
        self.reopenings = 0  # after each, data that had ended may go on

    def note(self, event: Event | None) -> None:
        match event:
            case RunOpened():
                self.opened = self.opened or event
            case TrainerSubscribed():
                self.first_subscription = self.first_subscription or event
                self.largest_batch = max(self.largest_batch, event.groups_per_batch)
            case Halted() if not self.is_cancelled:
                self.halt = self.halt or event.cause
            case Resumed():
                self.halt = None
            case RunCancelled():
                self.is_cancelled, self.halt = True, None
            case RunPruned():
                self.pruned = self.pruned or event
        self.reopenings += isinstance(event, Reopening)

    def refuse_if_pruned(self) -> None:
        if self.pruned is not None:
            raise InputError(self.pruned.in_words())

    def staleness_bound(self, subscription: TrainerSubscribed) -> int | None:
        """Only the first group has the run's. A second reader would otherwise pull the run ahead of its trainer."""
        if subscription.max_staleness is None and self.opened and subscription == self.first_subscription:
            return self.opened.max_staleness
        return subscription.max_staleness

    @property
    def policy(self) -> str | None:
        return None if self.opened is None else self.opened.policy or self.opened.run

    @property
    def pacer(self) -> str | None:
        """The run's first group, if the run waits for trainers to ask."""
        first = self.first_subscription
        return first.group if first and self.staleness_bound(first) is not None else None

    @property
    def is_paced(self) -> bool:
        return self.pacer is not None or (self.opened is not None and self.opened.max_staleness is not None)


def halt_in_words(run: str, cause: str) -> str:
    command = shlex.join(["rollbook", "resume", *(["--"] if run.startswith("-") else []), run])
    return f"run {run!r} has halted: {without_controls(cause)}. Once that is mended, `{command}` goes on"

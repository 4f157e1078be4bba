"""Follows one run on the log until every episode has a verdict."""

import time
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from rollbook.infra.log.base import Log, Record
from rollbook.infra.log.events import event_or_none
from rollbook.infra.log.tail import Tail
from rollbook.schemas.errors import RunCancelledError
from rollbook.schemas.events import (
    CANCELLED,
    Halted,
    Resumed,
    RunCancelled,
    RunHeld,
    RunOpened,
    RunReleased,
    SamplingPaused,
    SamplingResumed,
    Verdict,
)
from rollbook.schemas.phrases import counted
from rollbook.schemas.topics import Topic

_PAUSED = "Sampling is paused. If no trainer is going to resume it, `rollbook sampling resume` does."
UNPINNED = "unpinned (prompts, tools and settings needed no approval, which is the default)"

_QUIET_SECONDS = 3.0  # after a halt or a cancellation, for the episodes in flight


class _Standing(NamedTuple):
    """What is kept of an episode's effective verdict."""

    revision: int
    cause: str | None  # of its quarantine
    reward: float | None
    pins_hash: str | None


def under_pins(pins_hash: str | None) -> str:
    return "unpinned" if pins_hash is None else f"under pins {pins_hash}"


class RunProgress:
    def __init__(self, log: Log, run: str) -> None:
        self._log = log
        self._run = run
        self._tail = Tail(log, self._note, Topic.CONTROL, Topic.VERDICTS)
        self._total: int | None = None
        self._is_cancelled = False
        self._cut_short = 0  # episodes
        self.halt: str | None = None  # its cause
        self.judged: dict[str, _Standing] = {}
        self.quarantined: Counter[str] = Counter()  # by cause
        self.notices: set[str] = set()  # reasons why it may stand still

    @property
    def rewards(self) -> list[float]:
        return [each.reward for each in self.judged.values() if each.cause is None and each.reward is not None]

    def pins_in_words(self) -> str:
        counts = Counter(under_pins(each.pins_hash) for each in self.judged.values())
        return ", ".join(f"{count} {words}" if len(counts) > 1 else words for words, count in counts.most_common())

    @property
    def finished(self) -> bool:
        return self._total is not None and len(self.judged) >= self._total

    async def catch_up(self) -> None:
        await self._tail.catch_up()

    async def until_finished(self, on_poll: Callable[[], object]) -> None:
        """Or until it has halted. Raises RunCancelledError, once the episodes in flight have ended."""
        last_news = time.monotonic()
        async with self._log.read(self._tail.offsets) as reader:
            while not self.finished and (not self._is_stopped or time.monotonic() < last_news + _QUIET_SECONDS):
                before = len(self.judged), self._is_stopped
                for record in await reader.poll():
                    self._note(record)
                if (len(self.judged), self._is_stopped) != before:
                    last_news = time.monotonic()
                on_poll()
        if self._is_cancelled or self._cut_short:
            finished = len(self.judged) - self._cut_short
            raise RunCancelledError(f"run {self._run!r} was cancelled. Its {finished} finished episodes are kept")

    @property
    def _is_stopped(self) -> bool:
        return self._is_cancelled or self.halt is not None

    def _note(self, record: Record) -> None:
        is_for_all_runs = record.key is None and record.position.topic == Topic.CONTROL
        match event_or_none(record, None if is_for_all_runs else self._run):
            case SamplingPaused():
                self.notices.add(_PAUSED)
            case SamplingResumed():
                self.notices.discard(_PAUSED)
            case Halted(cause=cause):
                self.halt = cause
            case RunCancelled():
                self._is_cancelled = True
            case Resumed():
                self.halt = None
            case RunOpened(max_staleness=int()):
                self.notices.add("It keeps step with its trainer, and waits for one to ask for a batch.")
            case RunOpened(max_ahead=int(tasks)):
                ahead = counted(tasks, "task")
                self.notices.add(f"It goes at most {ahead} ahead of its trainer, and waits for one to commit.")
            case RunHeld(cause=cause):
                self.notices.add(f"A worker has held it back, because {cause}. It goes on once that has changed.")
            case RunReleased(episodes=total):
                self._total = total
            case Verdict() as verdict:
                self._note_verdict(verdict)

    def _note_verdict(self, verdict: Verdict) -> None:
        outcome, cause = verdict.outcome, None
        if earlier := self.judged.get(outcome.episode_id):
            if earlier.revision >= verdict.revision:
                return
            if earlier.cause is not None:
                self.quarantined[earlier.cause] -= 1
                if not self.quarantined[earlier.cause]:
                    del self.quarantined[earlier.cause]
        if outcome.end_reason == CANCELLED:
            self._cut_short += earlier is None
        elif verdict.findings:
            cause = f"{outcome.end_reason}: {outcome.error}" if outcome.error else verdict.findings[0]
            self.quarantined[cause] += 1
        self.judged[outcome.episode_id] = _Standing(verdict.revision, cause, outcome.reward, verdict.pins_hash)

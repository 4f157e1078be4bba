"""Follows one run on the log until every episode has a verdict."""

from collections import Counter
from collections.abc import Callable

from rollbook.infra.log.base import Log, Record
from rollbook.infra.log.events import event_or_none
from rollbook.schemas.events import RunHeld, RunOpened, RunReleased, Verdict
from rollbook.schemas.policy_events import SamplingPaused, SamplingResumed
from rollbook.schemas.topics import Topic

_PAUSED = "Sampling is paused. If no trainer is going to resume it, `rollbook sampling resume` does."


class RunProgress:
    def __init__(self, log: Log, run: str) -> None:
        self._log = log
        self._run = run
        self._offsets = log.beginning(Topic.CONTROL, Topic.VERDICTS)
        self._total: int | None = None
        self.judged: set[str] = set()
        self.quarantined: Counter[str] = Counter()  # by cause
        self.notices: set[str] = set()  # reasons why it may stand still
        self.rewards: list[float] = []

    @property
    def finished(self) -> bool:
        return self._total is not None and len(self.judged) >= self._total

    async def catch_up(self) -> None:
        ends = await self._log.ends(self._offsets)
        async for record in self._log.scan(self._offsets, ends):
            self._note(record)
        self._offsets = ends

    async def until_finished(self, on_poll: Callable[[], object]) -> None:
        async with self._log.read(self._offsets) as reader:
            while not self.finished:
                for record in await reader.poll():
                    self._note(record)
                on_poll()

    def _note(self, record: Record) -> None:
        is_for_all_runs = record.key is None and record.position.topic == Topic.CONTROL
        match event_or_none(record, None if is_for_all_runs else self._run):
            case SamplingPaused():
                self.notices.add(_PAUSED)
            case SamplingResumed():
                self.notices.discard(_PAUSED)
            case RunOpened(max_ahead=int(tasks)):
                self.notices.add(f"It goes at most {tasks} tasks ahead of its trainer, and waits for one to commit.")
            case RunHeld(cause=cause):
                self.notices.add(f"A worker has held it back, because {cause}. It goes on once that has changed.")
            case RunReleased(episodes=total):
                self._total = total
            case Verdict(outcome=outcome, findings=findings) if outcome.episode_id not in self.judged:
                self.judged.add(outcome.episode_id)
                if findings:
                    self.quarantined[f"{outcome.end_reason}: {outcome.error}" if outcome.error else findings[0]] += 1
                elif outcome.reward is not None:
                    self.rewards.append(outcome.reward)

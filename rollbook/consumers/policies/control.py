"""Keeps a `PolicyState` up with `control`, for a trainer or an engine worker."""

import asyncio
from collections import Counter
from collections.abc import Callable

from rollbook.consumers.peeking import is_plainly_a_first_verdict
from rollbook.consumers.policies.state import PolicyState
from rollbook.infra.log.base import Entry, Log, Record, reached
from rollbook.infra.log.events import event_or_none
from rollbook.schemas.events import Event, PolicyPublished, PolicySettled, PolicyWanted, RunFinished, Verdict
from rollbook.schemas.topics import Partition, Position, Topic

ENGINE_GROUP = "engine"
_CONTROL = Partition(Topic.CONTROL, 0)


class Control:
    """Its waits need `follow` to be running."""

    def __init__(self, log: Log, on_news: Callable[[], None] = lambda: None) -> None:
        self.state = PolicyState()
        self._log = log
        self._on_news = on_news
        self._read_up_to = {_CONTROL: 0}
        self._news = asyncio.Event()
        self._counting = asyncio.Lock()
        self._verdicts: Counter[bytes | None] = Counter()  # by key, which is the run
        self._verdicts_up_to = log.beginning(Topic.VERDICTS)

    async def follow(self) -> None:
        async with self._log.read(self._read_up_to) as reader:
            while True:
                for record in await reader.poll():
                    self.state.apply(event_or_none(record))
                if reader.offsets != self._read_up_to:
                    self._read_up_to = dict(reader.offsets)
                    self.announce()

    def announce(self) -> None:
        self._on_news()
        self._news.set()
        self._news = asyncio.Event()

    async def until(self, condition: Callable[[], object]) -> None:
        while not condition():
            await self._news.wait()

    async def catch_up(self) -> None:
        ends = await self._log.ends([_CONTROL])
        await self.until(lambda: reached(self._read_up_to, ends))

    async def pass_over(self, position: Position) -> None:
        await self.until(lambda: self._read_up_to[_CONTROL] > position.offset)

    async def say(self, *events: Event) -> None:
        """Returns once the state has taken them in."""
        if events:
            await self.pass_over((await self._log.append([Entry.of(event) for event in events]))[-1])

    async def record_outcomes(self) -> None:
        state = self.state
        await self.say(*(PolicySettled(label=label, error=state.outcomes[label]) for label in sorted(state.unrecorded)))

    async def refusal(self, asked: PolicyPublished | PolicyWanted) -> str | None:
        """As the state's, once it has been told which runs have finished."""
        async with self._counting:
            if self.state.refusal(asked) and self.state.final_counts:
                ends = await self._log.ends(self._verdicts_up_to)
                records = self._log.scan(self._verdicts_up_to, ends)
                self._verdicts += Counter([record.key async for record in records if _is_a_first_verdict(record)])
                self._verdicts_up_to = ends
                counts = self.state.final_counts.items()
                await self.say(
                    *(RunFinished(run=run) for run, total in counts if self._verdicts[run.encode()] >= total)
                )
        return self.state.refusal(asked)


def _is_a_first_verdict(record: Record) -> bool:
    """A later revision is no further episode."""
    if is_plainly_a_first_verdict(record.value):
        return True
    return isinstance(verdict := event_or_none(record), Verdict) and not verdict.revision

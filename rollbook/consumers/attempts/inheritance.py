"""What a partition's former owners have left: the episodes that they finished, and the pasts of the others.

A former owner that is still alive lets its calls in flight end, and then says so. Its episodes wait for that, so a
worker that joins costs no model call. Nothing else waits.
"""

import asyncio
import time
from collections import defaultdict

from rollbook.consumers.attempts.past import Past
from rollbook.consumers.peeking import episode_in
from rollbook.consumers.policies.control import ENGINE_GROUP
from rollbook.infra.log.base import Log, Offsets, Record, reached
from rollbook.infra.log.events import event_or_none, scan_events
from rollbook.schemas.events import Attempt, AttemptSuspended, Callback, EffectBegun, Event, Step
from rollbook.schemas.topics import Partition, Topic

_ROLL_CALL_SECONDS = 1.0
_LATE_SECONDS = 2.0  # for the former owner to hear that it is one, and to write its last records


class Inheritance:
    def __init__(self, log: Log, number: int) -> None:
        self.finished: set[str] = set()
        self._log = log
        self._steps = Partition(Topic.STEPS, number)
        self._pasts: dict[str, Past] = defaultdict(Past)
        self._unread: dict[str, asyncio.Event] = {}  # set once no more of the episode's steps are awaited

    async def read_outcomes(self, starts: Offsets, ends: Offsets) -> None:
        async for event in scan_events(self._log, Event, starts, ends=ends):
            if isinstance(event, Callback):
                self.finished.add(event.outcome.episode_id)
                self._pasts.pop(event.outcome.episode_id, None)
            elif isinstance(event, Attempt | EffectBegun) and event.episode_id not in self.finished:
                self._pasts[event.episode_id].note(event)
        self._unread = {episode: asyncio.Event() for episode, past in self._pasts.items() if past.attempts}

    async def past_of(self, episode: str) -> Past:
        """It needs `read_steps` to be running."""
        if is_read := self._unread.get(episode):
            await is_read.wait()
        return self._pasts.pop(episode, None) or Past()

    async def read_steps(self, handover_seconds: float) -> None:
        attempts = (each.event for episode in self._unread for each in self._pasts[episode].attempts.values())
        if (start := min((each.steps_from for each in attempts if each.steps_from is not None), default=None)) is None:
            return self._release(set())
        deadline = time.monotonic() + handover_seconds + _LATE_SECONDS
        async with self._log.read({self._steps: start}) as reader:
            while self._unread:
                alive = await self._log.members(ENGINE_GROUP) if time.monotonic() < deadline else set()
                ends, roll_call = await self._log.ends([self._steps]), time.monotonic() + _ROLL_CALL_SECONDS
                while self._unread and (time.monotonic() < roll_call or not reached(reader.offsets, ends)):
                    if reached(reader.offsets, ends):
                        self._release(alive)
                    if self._unread:
                        self._take_in(await reader.poll(_ROLL_CALL_SECONDS))
                self._release(alive)

    def _take_in(self, records: list[Record]) -> None:
        for record in records:
            event = event_or_none(record) if episode_in(record) in self._unread else None
            if isinstance(event, Step | AttemptSuspended):
                self._pasts[event.episode_id].note(event)

    def _release(self, alive: set[str]) -> None:
        for episode in [*self._unread]:
            last = self._pasts[episode].last
            if last.was_suspended or last.event.worker not in alive:
                self._unread.pop(episode).set()

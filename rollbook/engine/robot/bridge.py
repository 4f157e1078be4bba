"""The evaluator's side of a robot's episodes. It lives on the engine's loop.

A chunk has one action or none. The chunks of a batch are equally long, also where its environments ask one by one.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from rollbook.engine.robot.arms import Arms
from rollbook.engine.robot.channel import Channel, EpisodeOver
from rollbook.engine.robot.observation import Observation
from rollbook.engine.robot.shield import Action, Refused, Shield
from rollbook.engine.services.hosting import ServiceRefusal
from rollbook.schemas.errors import EpisodeFailure, InputError, ToolCrashed

logger = logging.getLogger(__name__)

Chunk = list[Action]


class EvaluatorSilent(EpisodeFailure):
    end_reason = "observation_timeout"


@dataclass
class _Round:
    """Requests that come one by one, until an environment asks again. The first one's answer binds the others."""

    asked: dict[int, Channel] = field(default_factory=dict)
    moves: bool = False


class Bridge:
    def __init__(self, arms: Arms, poll_seconds: float, observation_timeout: float) -> None:
        self.arms = arms
        self.started: asyncio.Queue[Channel] = asyncio.Queue()  # each needs an episode
        self._poll_seconds = poll_seconds
        self._observation_timeout = observation_timeout
        self._current: dict[int, Channel] = {}  # by environment
        self._driven: dict[str, Channel] = {}  # by name, until their programs are over
        self._latest: Channel | None = None
        self._round = _Round()
        self._episode = 0
        self._is_closed = False
        self._changed = asyncio.Event()
        self._going_home: set[asyncio.Task[None]] = set()
        self._last_heard = time.monotonic()
        self._waiting_requests = 0

    def reset(self) -> None:
        self._episode += bool(self._current)  # it may come twice
        for channel in self._current.values():
            channel.end()
        self._current, self._latest, self._round = {}, None, _Round()

    def close(self) -> None:
        self._is_closed = True
        self.reset()

    def observe(self, environment: int, observation: Observation) -> None:
        """An environment's first observation starts its episode."""
        if self._is_closed:
            return
        if (channel := self._current.get(environment)) is None:
            name = f"episode-{self._episode}-env-{environment}"
            channel = Channel(name, environment, observation, Shield(self.arms.rules), self._changed.set)
            self._current[environment] = self._driven[name] = channel
            self.started.put_nowait(channel)
        channel.observe(observation)
        self._latest, self._last_heard = channel, time.monotonic()

    def environments(self) -> list[int]:
        """Those whose episodes are still going."""
        return sorted(environment for environment, channel in self._current.items() if not channel.ended.is_set())

    def end_episodes(self, scores: Mapping[int, float | None]) -> None:
        for environment in scores.keys() & self._current.keys():
            self._current[environment].end(scores[environment])

    async def next_chunk(self) -> Chunk:
        """For the environment of the latest observation."""
        if (channel := self._latest) is None:
            return []
        if self._round.asked and channel.environment not in self._round.asked:
            (current := self._round).asked[channel.environment] = channel
            if current.moves:
                await self._until(lambda: channel.is_ready)
        else:
            others = [other for other in self._round.asked.values() if other is not channel]

            def moves() -> bool:
                everyone_holds = all(each.only_holds for each in (channel, *others))
                return channel.has_action or everyone_holds or any(other.is_moving for other in others)

            self._round = current = _Round({channel.environment: channel})
            await self._until(lambda: channel.is_ready and moves())
            current.moves = moves()
        return [channel.take_action()] if current.moves and self._is_current(channel) else []

    async def next_chunks(self, environments: Sequence[int]) -> list[Chunk]:
        if self._is_closed or not self._current:
            return [[] for _ in environments]
        if unknown := [each for each in environments if each not in self._current]:
            raise InputError(f"an action is asked for environment {unknown[0]}, which has sent no observation")
        channels = [self._current[each] for each in environments]
        await self._until(lambda: all(each.is_ready for each in channels))
        moves = any(each.has_action for each in channels) or all(each.only_holds for each in channels)
        return [[each.take_action()] if moves and self._is_current(each) else [] for each in channels]

    def _is_current(self, channel: Channel) -> bool:
        return self._current.get(channel.environment) is channel

    async def _until(self, condition: Callable[[], bool]) -> None:
        """Or for `poll_seconds`."""
        self._waiting_requests += 1
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(self._poll_seconds):
                    while not condition():
                        self._changed.clear()
                        await self._changed.wait()
        finally:
            self._waiting_requests -= 1
            self._last_heard = time.monotonic()

    async def while_evaluator_speaks(self, wait: Awaitable[object]) -> None:
        """Raises what the wait does, or EvaluatorSilent. Requests for other environments count as speaking."""
        loop, seconds = asyncio.get_running_loop(), self._observation_timeout
        timer: asyncio.TimerHandle

        def look() -> None:
            nonlocal timer
            silence = 0 if self._waiting_requests else time.monotonic() - self._last_heard
            if silence < seconds:
                timer = loop.call_later(seconds - silence, look)
            else:
                deadline.reschedule(0)

        timer = loop.call_later(seconds, look)
        try:
            async with asyncio.timeout(None) as deadline:
                await wait
        except TimeoutError:
            raise EvaluatorSilent(f"the evaluator sent no observation for {seconds:g} seconds") from None
        finally:
            timer.cancel()

    def channel_of(self, name: str) -> Channel | None:
        return self._driven.get(name)

    def program_over(self, name: str) -> None:
        """Its arms go home and are then held, if its episode is still going."""
        if (channel := self._driven.pop(name, None)) is not None and not channel.ended.is_set():
            self._going_home.add(task := asyncio.create_task(self._go_home(channel)))
            task.add_done_callback(self._going_home.discard)

    async def _go_home(self, channel: Channel) -> None:
        try:
            await self.arms.go_home(channel)
        except EpisodeOver:
            pass
        except (Refused, ServiceRefusal, ToolCrashed) as error:
            if not channel.ended.is_set():
                logger.warning("%s: the arms cannot go home, and are held where they are: %s", channel.name, error)
        finally:
            channel.hold()

"""One environment's episode, where a tick meets the evaluator. It lives on the engine's loop.

A reset ends a channel for good, with its shield, so a driver that has outlived its episode reaches nothing.
"""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass

from rollbook.engine.robot.observation import Observation
from rollbook.engine.robot.shield import Action, Command, Refused, Shield
from rollbook.schemas.errors import InputError

TICKS_KEPT = 5000


class EpisodeOver(Exception):
    """The evaluator has ended the episode."""


@dataclass
class _Tick:
    change: Command
    checked: Command
    checked_at: Observation
    observed: "asyncio.Future[None]"
    has_left: bool = False


class Channel:
    def __init__(
        self, name: str, environment: int, observation: Observation, shield: Shield, on_change: Callable[[], object]
    ) -> None:
        self.name = name
        self.environment = environment
        self.prompt = observation.prompt
        self.observation = observation
        self.shield = shield
        self.ended = asyncio.Event()
        self.score: float | None = None  # the evaluator's, if it gave one
        self.only_holds = False  # its program is over, and its arms are home
        self.ticks = 0  # whose actions have left
        self.history: list[tuple[Action, Action]] = []  # the first ones' states and actions
        self._tick: _Tick | None = None
        self._on_change = on_change

    @property
    def has_action(self) -> bool:
        return self._tick is not None and not self._tick.has_left and not self._tick.observed.done()

    @property
    def is_moving(self) -> bool:
        """It has an action, or waits to see what its last one did."""
        return self._tick is not None

    @property
    def is_ready(self) -> bool:
        return self.has_action or self.only_holds

    async def tick(self, change: Command) -> None:
        """Returns with the observation that follows the action. One at a time. Raises Refused or EpisodeOver."""
        if self.ended.is_set() or self.only_holds:
            raise EpisodeOver
        checked = self.shield.checked(change, self.observation.state)
        self._tick = tick = _Tick(change, checked, self.observation, asyncio.get_running_loop().create_future())
        self._on_change()
        try:
            await tick.observed
        finally:
            if self._tick is tick:
                self._tick = None

    def take_action(self) -> Action:
        """The tick's, or else a hold. Raises InputError if the observed state cannot even be held."""
        state = self.observation.state
        if (tick := self._tick) is not None and self.has_action:
            try:
                is_fresh = tick.checked_at is self.observation
                action = self.shield.let_through(tick.checked) if is_fresh else self.shield.admit(tick.change, state)
            except Refused as refusal:  # the robot has moved by itself since the tick was checked
                tick.observed.set_exception(refusal)
            else:
                tick.has_left, self.ticks = True, self.ticks + 1
                if self.ticks <= TICKS_KEPT:
                    self.history.append((state, {key: values.copy() for key, values in action.items()}))
                return action
        if self.ended.is_set():  # the evaluator may have put the robot anywhere since
            self.shield.last = {}
        try:
            return self.shield.admit({}, state)
        except Refused as refusal:
            raise InputError(f"environment {self.environment} cannot be held safely: {refusal}") from None

    def observe(self, observation: Observation) -> None:
        self.observation = observation
        if self._tick is not None and self._tick.has_left and not self._tick.observed.done():
            self._tick.observed.set_result(None)

    def hold(self) -> None:
        self.only_holds = True
        self._on_change()

    def end(self, score: float | None = None) -> None:
        if self.ended.is_set():
            return
        self.score = score
        self.ended.set()
        if self._tick is not None and not self._tick.observed.done():
            self._tick.observed.set_exception(EpisodeOver())
        self.hold()

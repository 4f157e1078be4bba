"""Checks every action before it leaves, for shape, finite values, limits and step size. Pure.

It works on plain floats, since at seven numbers numpy's overhead would be much of a tick.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from rollbook.engine.robot.observation import GRIPPER, JOINTS, POSE, Values
from rollbook.schemas.embodiment import Embodiment

ActionType = Literal["joint", "ee"]
Action = dict[str, Values]  # by XPolicyLab's keys, as the evaluator takes it
Command = dict[str, list[float]]  # the same, checked. Beside a pose it has the joints that reach it
Unchecked = Mapping[str, Any]

_ROUNDING = 1e-6
_LARGEST = float(np.finfo(np.float32).max)
_QUATERNION_SLACK = 0.01


class Refused(Exception):
    """An action that may not leave. Nothing has moved."""


def _numbers(key: str, given: object, size: int) -> list[float]:
    if isinstance(given, np.ndarray | np.generic):
        if given.ndim > 1:
            raise Refused(f"{key} should be {size} numbers, not an array of shape {given.shape}")
        given = given.tolist()
    values: Any = given if isinstance(given, list | tuple) else [given]
    if len(values) != size or not all(isinstance(value, int | float | np.floating) for value in values):
        raise Refused(f"{key} should be {size} numbers, not {given!r:.100}")
    if not all(-_LARGEST <= value <= _LARGEST for value in values):
        raise Refused(f"{key} is not finite: {given!r:.200}")
    return list(map(float, values))


@dataclass(frozen=True)
class _Joints:
    low: list[float]
    high: list[float]
    max_step: float | None

    @classmethod
    def of(cls, limits: ArrayLike, max_step: float | None) -> Self:
        """Rounded inwards, since actions leave as float32."""
        exact_low, exact_high = np.asarray(limits, float).reshape(-1, 2).T
        low, high = exact_low.astype(np.float32), exact_high.astype(np.float32)
        low = np.where(low < exact_low, np.nextafter(low, high), low)
        return cls(low.tolist(), np.where(high > exact_high, np.nextafter(high, low), high).tolist(), max_step)

    def valid(self, key: str, given: object) -> list[float]:
        values = _numbers(key, given, len(self.low))
        for at, (value, low, high) in enumerate(zip(values, self.low, self.high, strict=True)):
            if not low - _ROUNDING <= value <= high + _ROUNDING:
                raise Refused(f"{key}[{at}] is {value:.6g}, outside its limits, {low:.6g} to {high:.6g}")
        return self._within(values)

    def nearest(self, key: str, observed: object) -> list[float]:
        return self._within(_numbers(key, observed, len(self.low)))

    def observed(self, key: str, observed: object) -> list[float]:
        return _numbers(key, observed, len(self.low)) if self.max_step else []

    def check_step(self, key: str, before: Sequence[float], after: Sequence[float]) -> None:
        if self.max_step is None:
            return
        for at, (start, end) in enumerate(zip(before, after, strict=True)):
            if (step := abs(end - start)) > self.max_step + _ROUNDING:
                raise Refused(f"{key}[{at}] would jump by {step:.4g} in one tick, and the limit is {self.max_step:g}")

    def _within(self, values: list[float]) -> list[float]:
        return list(map(min, map(max, values, self.low), self.high))


@dataclass(frozen=True)
class _Pose:
    max_move: float
    max_turn: float

    def valid(self, key: str, given: object) -> list[float]:
        values = _numbers(key, given, 7)
        if abs((length := math.hypot(*values[3:])) - 1) > _QUATERNION_SLACK:
            raise Refused(f"{key} should end in a unit quaternion, w first, and its length is {length:.4g}")
        return _normalised(values, length)

    def nearest(self, key: str, observed: object) -> list[float]:
        values = _numbers(key, observed, 7)
        if (length := math.hypot(*values[3:])) < _ROUNDING:
            raise Refused(f"{key} has no orientation: its quaternion is zero")
        return _normalised(values, length)

    observed = nearest

    def check_step(self, key: str, before: Sequence[float], after: Sequence[float]) -> None:
        if (move := math.dist(before[:3], after[:3])) > self.max_move + _ROUNDING:
            raise Refused(f"{key} would jump by {move:.4g} m in one tick, and the limit is {self.max_move:g}")
        chord = min(math.dist(before[3:], after[3:]), math.dist(before[3:], [-part for part in after[3:]]))
        if (turn := 4 * math.asin(chord / 2)) > self.max_turn + 10 * _ROUNDING:
            raise Refused(f"{key} would turn by {turn:.4g} rad in one tick, and the limit is {self.max_turn:g}")


def _normalised(pose: list[float], length: float) -> list[float]:
    """A pose that is held must not creep, so one that is right stays as it is."""
    return pose if abs(length - 1) <= _ROUNDING else [*pose[:3], *(part / length for part in pose[3:])]


class Rules:
    """One embodiment's, for one type of action."""

    def __init__(self, embodiment: Embodiment, joint_limits: Mapping[str, Any], action_type: ActionType) -> None:
        limits = embodiment.shield
        self.by_key: dict[str, _Joints | _Pose] = {}
        self.sent: list[str] = []
        self.resting: Command = {}  # for a gripper of which the evaluator says nothing
        for name, arm in embodiment.arms.items():
            prefix = embodiment.prefix(name)
            self.by_key[prefix + JOINTS] = _Joints.of(joint_limits[name], limits.max_joint_step)
            self.by_key[prefix + POSE] = _Pose(limits.max_move, limits.max_turn)
            self.by_key[prefix + GRIPPER] = _Joints.of(arm.gripper.limits, limits.max_gripper_step)
            self.sent += [prefix + (JOINTS if action_type == "joint" else POSE), prefix + GRIPPER]
            self.resting[prefix + GRIPPER] = arm.gripper.home

    def valid(self, action: object) -> Command:
        """All that can be told without knowing where the robot is."""
        if not isinstance(action, dict):
            raise Refused(f"an action is a dict with some of {', '.join(self.by_key)}, not {action!r:.60}")
        for key in action:
            if key not in self.by_key:
                raise Refused(f"an action has no key {key!r:.60}; its keys are {', '.join(self.by_key)}")
        return {key: self.by_key[key].valid(key, given) for key, given in action.items()}


class Shield:
    """One episode's. A step is measured from the last command, or before the first from what is observed."""

    def __init__(self, rules: Rules) -> None:
        self._rules = rules
        self.last: Command = {}

    def checked(self, change: Unchecked, state: Unchecked) -> Command:
        """The whole command: what `change` leaves out is held. Raises Refused."""
        rules, last = self._rules, self.last
        held = last or {key: rules.by_key[key].nearest(*self._observed(key, state)) for key in rules.sent}
        command = rules.valid({**{key: held[key] for key in rules.sent}, **change})
        for key, values in command.items():
            if key in last or key in state or key in rules.resting:  # an evaluator of poses need not report joints
                rule = rules.by_key[key]
                rule.check_step(key, last[key] if key in last else rule.observed(*self._observed(key, state)), values)
        return command

    def admit(self, change: Unchecked, state: Unchecked) -> Action:
        """No change is a hold. Raises Refused."""
        return self.let_through(self.checked(change, state))

    def let_through(self, command: Command) -> Action:
        """One that `checked` has given, with no other command or state since."""
        self.last = self.last | command
        return {key: np.array(command[key], np.float32) for key in self._rules.sent}

    def _observed(self, key: str, state: Unchecked) -> tuple[str, object]:
        if (values := state.get(key, self._rules.resting.get(key))) is None:
            raise Refused(f"the observation's state has no {key}, so no step can be measured")
        return f"the observed {key}", values

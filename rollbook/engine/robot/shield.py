"""Checks every action before it leaves, for shape, finite values, limits and step size. Pure."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from rollbook.engine.robot.observation import GRIPPER, JOINTS, POSE, Values
from rollbook.schemas.embodiment import Embodiment

ActionType = Literal["joint", "ee"]
Command = dict[str, Values]  # by XPolicyLab's keys. Beside a pose it has the joints that reach it, which are not sent

_ROUNDING = 1e-6
_QUATERNION_SLACK = 0.01


class Refused(Exception):
    """An action that may not leave. Nothing has moved."""


def _checked_values(key: str, given: object, size: int) -> Values:
    array = None
    with suppress(ValueError, TypeError):
        array = np.asarray(given)
    if array is None or array.dtype.kind not in "biuf":
        raise Refused(f"{key} should be {size} numbers, not {given!r:.60}")
    if array.shape != (size,) and (array.shape, size) != ((), 1):
        raise Refused(f"{key} should be {size} numbers, not an array of shape {array.shape}")
    with np.errstate(over="ignore"):
        values = array.astype(np.float32).reshape(size)
    if not np.isfinite(values).all():
        raise Refused(f"{key} is not finite: {values.tolist()}")
    return values


@dataclass(frozen=True)
class _Joints:
    low: Values
    high: Values
    max_step: float | None

    @classmethod
    def of(cls, limits: ArrayLike, max_step: float | None) -> Self:
        """Rounded inwards, since actions leave as float32."""
        exact_low, exact_high = np.asarray(limits, float).reshape(-1, 2).T
        low, high = exact_low.astype(np.float32), exact_high.astype(np.float32)
        low = np.where(low < exact_low, np.nextafter(low, high), low)
        return cls(low, np.where(high > exact_high, np.nextafter(high, low), high), max_step)

    def valid(self, key: str, given: object) -> Values:
        values = _checked_values(key, given, len(self.low))
        if (beyond := np.abs((within := self._within(values)) - values) > _ROUNDING).any():
            at = int(beyond.argmax())
            raise Refused(
                f"{key}[{at}] is {values[at]:.6g}, outside its limits, {self.low[at]:.6g} to {self.high[at]:.6g}"
            )
        return within

    def nearest(self, key: str, observed: Values) -> Values:
        return self._within(_checked_values(key, observed, len(self.low)))

    def check_step(self, key: str, before: Values, after: Values) -> None:
        if self.max_step is None:
            return
        steps = np.abs(after - _checked_values(f"the observed {key}", before, len(after)))
        if len(steps) and steps[at := int(steps.argmax())] > self.max_step + _ROUNDING:
            raise Refused(f"{key}[{at}] would jump by {steps[at]:.4g} in one tick, and the limit is {self.max_step:g}")

    def _within(self, values: Values) -> Values:
        return np.minimum(np.maximum(values, self.low), self.high)


@dataclass(frozen=True)
class _Pose:
    max_move: float
    max_turn: float

    def valid(self, key: str, given: object) -> Values:
        values = _checked_values(key, given, 7)
        if abs((length := math.hypot(*values[3:])) - 1) > _QUATERNION_SLACK:
            raise Refused(f"{key} should end in a unit quaternion, w first, and its length is {length:.4g}")
        return self.nearest(key, values)

    def nearest(self, key: str, observed: Values) -> Values:
        values = _checked_values(key, observed, 7)
        if (length := math.hypot(*values[3:])) < _ROUNDING:
            raise Refused(f"{key} has no orientation: its quaternion is zero")
        if abs(length - 1) > _ROUNDING:  # so that a pose that is held does not creep
            values[3:] /= length
        return values

    def check_step(self, key: str, before: Values, after: Values) -> None:
        start, end = self.nearest(f"the observed {key}", before).astype(float), after.astype(float)
        if (move := math.dist(start[:3], end[:3])) > self.max_move + _ROUNDING:
            raise Refused(f"{key} would jump by {move:.4g} m in one tick, and the limit is {self.max_move:g}")
        chord = min(math.dist(start[3:], end[3:]), math.dist(start[3:], -end[3:]))
        if (turn := 4 * math.asin(chord / 2)) > self.max_turn + 10 * _ROUNDING:
            raise Refused(f"{key} would turn by {turn:.4g} rad in one tick, and the limit is {self.max_turn:g}")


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
            self.resting[prefix + GRIPPER] = np.array(arm.gripper.home, np.float32)

    def valid(self, action: object) -> Command:
        """All that can be told without knowing where the robot is."""
        if not isinstance(action, Mapping):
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

    def checked(self, change: Command, state: Command) -> Command:
        """The whole command: what `change` leaves out is held. Raises Refused."""
        rules, known = self._rules, self._rules.resting | state | self.last
        if missing := [key for key in rules.sent if key not in known]:
            raise Refused(f"the observation's state has no {missing[0]}, so no step can be measured")
        held = {
            key: self.last[key] if key in self.last else rules.by_key[key].nearest(f"the observed {key}", known[key])
            for key in rules.sent
            if key not in change
        }
        command = rules.valid(held | change)
        for key in command.keys() & known.keys():
            rules.by_key[key].check_step(key, known[key], command[key])
        return command

    def admit(self, change: Command, state: Command) -> Command:
        """The action for the evaluator. No change is a hold. Raises Refused."""
        return self.let_through(self.checked(change, state))

    def let_through(self, command: Command) -> Command:
        """One that `checked` has given, with no other command or state since."""
        self.last = self.last | command
        return {key: self.last[key].copy() for key in self._rules.sent}

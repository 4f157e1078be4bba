"""The service behind a robot's `fk`, `ik` and `plan`. A pose is x, y, z and then a quaternion with w first.

Arguments come from a model's programs, so each is checked, and every refusal is a ValueError.
"""

import math
import reprlib
import threading
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from .chain import Array, Chain, rotation_between
from .inverse import follow, solve
from .robot_model import load_model

MAX_WAYPOINTS = 10_000
START_TOLERANCE = 0.05  # a real arm that rests on a limit reports a little more

_LARGEST = 1e6
_FLOAT32 = float(np.finfo(np.float32).eps)
_SHARE = 0.98  # of each step's limit that a plan uses


class Kinematics:
    def __init__(self, model: str, arms: dict[str, dict[str, Any]]) -> None:
        compiled, couplings = load_model(Path(model))
        self._lock = threading.Lock()  # a chain computes in place
        self._chains: dict[str, Chain] = {}
        for name, arm in arms.items():
            try:
                self._chains[name] = Chain(compiled, couplings, arm)
            except ValueError as error:
                raise ValueError(f"{model}: arms.{name}: {error}") from None

    def limits(self) -> dict[str, list[list[float]]]:
        return {name: np.column_stack([chain.low, chain.high]).tolist() for name, chain in self._chains.items()}

    def fk(self, arm: str, joints: object) -> list[float]:
        chain = self._chain(arm)
        with self._lock:
            pose: list[float] = chain.pose(_numbers("joints", joints, len(chain.names))).tolist()
        return pose

    def poses(self, joints_by_arm: dict[str, object]) -> dict[str, list[float]]:
        if not isinstance(joints_by_arm, dict):
            raise ValueError(f"should be a dict of each arm's joints, not {reprlib.repr(joints_by_arm)}")
        return {arm: self.fk(arm, joints) for arm, joints in joints_by_arm.items()}

    def ik(self, arm: str, pose: object, near: object) -> list[float]:
        """A `pose` of three numbers leaves the orientation free."""
        chain, target = self._chain(arm), _numbers("pose", pose, 3, 7)
        if len(target) == 7:
            if (length := math.hypot(*target[3:])) < 1e-6:
                raise ValueError("pose has a quaternion of zeros; give only x, y, z to leave the orientation free")
            target[3:] /= length
        with self._lock:
            joints: list[float] = solve(chain, target, _numbers("near", near, len(chain.names))).tolist()
        return joints

    def follow(self, arm: str, pose: list[float], near: object) -> Array | None:
        """`ik` for a checked pose that is a tick away. It is quick, and gives None sooner than search."""
        chain = self._chain(arm)
        start = _numbers("near", near, len(chain.names))
        with self._lock:
            return follow(chain, np.array(pose, float), start)

    def plan(
        self,
        arm: str,
        start: object,
        goal: object,
        max_joint_step: float,
        max_move: float | None = None,
        max_turn: float | None = None,
    ) -> Array:
        """A straight line in joint space, a row for each tick, from after `start` to `goal`. It avoids nothing."""
        chain = self._chain(arm)
        first, last = _numbers("start", start, len(chain.names)), _numbers("goal", goal, len(chain.names))
        allowed = [_limit("max_joint_step", max_joint_step)]
        allowed += [math.inf if max_move is None else _limit("max_move", max_move)]
        allowed += [math.inf if max_turn is None else _limit("max_turn", max_turn)]
        rounding = 2 * _FLOAT32 * max(1.0, np.abs(first).max(), np.abs(last).max())
        if fault := chain.outside(first, START_TOLERANCE):
            raise ValueError(f"start: {fault}")
        if fault := chain.outside(last, rounding):
            raise ValueError(f"goal: {fault}")
        usable = np.array(allowed) * _SHARE - rounding
        inside = np.clip(first, chain.low, chain.high)
        with self._lock:
            path = _line(chain, inside, last, usable)
            if not chain.outside(first, rounding / 2):
                return path
            # From outside the limits, the first step only comes back to them.
            if (_largest_steps(chain, np.array([first, inside]), usable) > usable).any():
                raise ValueError(f"start: {chain.outside(first)}, by more than one step")
        return np.vstack([inside, path])

    def _chain(self, arm: object) -> Chain:
        if not isinstance(arm, str) or arm not in self._chains:
            raise ValueError(f"there is no arm {reprlib.repr(arm)}; there is: {', '.join(self._chains)}")
        return self._chains[arm]


def _line(chain: Chain, start: Array, goal: Array, usable: Array) -> Array:
    count = 1
    while usable.min() > 0 and count <= MAX_WAYPOINTS:
        path = _eased(chain, start, goal, count)
        if (excess := float((_largest_steps(chain, np.vstack([start, path]), usable) / usable).max())) <= 1:
            return path
        count = max(count + 1, math.ceil(count * excess))
    raise ValueError(f"steps this small would take more than {MAX_WAYPOINTS} ticks")


def _eased(chain: Chain, start: Array, goal: Array, count: int) -> Array:
    """A cubic, whose speed is 0 at both ends."""
    time = np.arange(1, count + 1)[:, None] / count
    path = start + (3 - 2 * time) * time**2 * (goal - start)
    path[-1] = goal
    return np.clip(path, chain.low, chain.high)


def _largest_steps(chain: Chain, path: Array, usable: Array) -> Array:
    """Of any joint, of the tip's position and of its orientation. The tip's cost more, so they wait for the first."""
    joint, move, turn = np.abs(np.diff(path, axis=0)).max(), 0.0, 0.0
    if joint <= usable[0] and np.isfinite(usable[1:]).any():
        for before, after in pairwise(map(chain.pose, path)):
            move = max(move, math.dist(before[:3], after[:3]))
            turn = max(turn, math.hypot(*rotation_between(before, after)))
    return np.array([joint, move, turn])


def _numbers(name: str, value: Any, *lengths: int) -> Array:
    expected = f"{name} should be {' or '.join(map(str, lengths))} numbers"
    try:
        array = np.array(value)
    except (ValueError, TypeError):
        array = np.array(None)
    if array.ndim != 1 or array.dtype.kind not in "iuf":
        raise ValueError(f"{expected}, not {reprlib.repr(value)}")
    if len(array) not in lengths:
        raise ValueError(f"{expected}, not {len(array)}")
    numbers = array.astype(float)
    if not (is_sound := np.abs(numbers) <= _LARGEST).all():
        index = int(is_sound.argmin())
        raise ValueError(f"{name}[{index}] is {numbers[index]}; it should be finite, and below a million")
    return numbers


def _limit(name: str, value: object) -> float:
    if (
        isinstance(value, bool)
        or not isinstance(value, int | float | np.integer | np.floating)
        or not 0 < value < 1e300
    ):
        raise ValueError(f"{name} should be a finite number above 0, not {reprlib.repr(value)}")
    return float(value)

"""Inverse kinematics by damped least squares, within the joints' limits."""

import math

import numpy as np

from .chain import Array, Chain, rotation_between

MAX_DISTANCE = 5e-5  # metres
MAX_ANGLE = 5e-4  # radians

_LEVER = 0.1  # metres that count as much as a radian
_CONVERGED = 1e-7
_ITERATIONS = 100
_FEW, _CLOSE = 10, MAX_DISTANCE
_RESTARTS = 60
_ENOUGH = 4  # solutions from restarts, to take the nearest of
_MAX_STRIDE = 0.3  # a longer step may leap to another of the arm's postures


def solve(chain: Chain, target: Array, near: Array) -> Array:
    """`target` is a pose or a position. Raises ValueError if it is out of reach."""
    random = np.random.default_rng(0)
    first = np.clip(near, chain.low, chain.high)
    solutions, misses = [], []
    for attempt in range(1 + _RESTARTS):
        # The restarts spread out from `near` until they cover the whole range.
        spread = min(1.0, attempt / 12)
        start = first + spread * (random.uniform(chain.low, chain.high) - first)
        joints, error = _descend(chain, target, start)
        distance, angle = math.hypot(*error[:3]), math.hypot(*error[3:]) / _LEVER
        if distance > MAX_DISTANCE or angle > MAX_ANGLE:
            misses.append((math.hypot(*error), distance, angle))
            continue
        solutions.append(_unwound(chain, joints, near))
        if attempt == 0 or len(solutions) == _ENOUGH:
            break
    if solutions:
        return min(solutions, key=lambda joints: math.dist(joints, near))
    _, distance, angle = min(misses)
    gap = f"{distance * 1000:.1f} mm" + (f" and {math.degrees(angle):.1f} degrees" if len(target) == 7 else "")
    raise ValueError(f"out of reach within the joints' limits: the tip stays {gap} away")


def follow(chain: Chain, target: Array, near: Array) -> Array | None:
    """For a pose a tick away. It takes a few steps at most, and gives None where `solve` would go on searching."""
    joints, error = _descend(chain, target, np.clip(near, chain.low, chain.high), _FEW, _CLOSE)
    return joints if math.hypot(*error) < _CLOSE else None


def _error(chain: Chain, target: Array, joints: Array) -> Array:
    pose = chain.pose(joints)
    if len(target) == 3:
        return target - pose[:3]
    return np.concatenate([target[:3] - pose[:3], _LEVER * rotation_between(pose, target)])


def _descend(
    chain: Chain, target: Array, joints: Array, iterations: int = _ITERATIONS, converged: float = _CONVERGED
) -> tuple[Array, Array]:
    """Levenberg-Marquardt. Each step is the shortest that helps, which keeps the result near the start."""
    error = _error(chain, target, joints)
    jacobian, damping = None, 1e-4
    for _ in range(iterations):
        if (size := math.hypot(*error)) < converged or damping > 1e3:
            break
        if jacobian is None:
            jacobian = chain.jacobian()[: len(error)]
            jacobian[3:] *= _LEVER
        moved = np.clip(joints + _step(chain, joints, jacobian, error, damping), chain.low, chain.high)
        new_error = _error(chain, target, moved)
        if (new_size := math.hypot(*new_error)) >= size:
            damping *= 10
            continue
        joints, error, jacobian, damping = moved, new_error, None, max(damping / 5, 1e-12)
        if new_size > size * (1 - 1e-4):
            break
    return joints, error


def _step(chain: Chain, joints: Array, jacobian: Array, error: Array, damping: float) -> Array:
    """A joint that presses on its limit is left out, so that the others make up for it."""
    is_free = np.ones(len(joints), bool)
    while True:
        usable = jacobian * is_free
        step: Array = usable.T @ np.linalg.solve(usable @ usable.T + damping * np.eye(len(error)), error)
        presses = ((joints <= chain.low) & (step < 0)) | ((joints >= chain.high) & (step > 0))
        if not presses.any():
            return step * (_MAX_STRIDE / max(_MAX_STRIDE, float(np.abs(step).max())))
        is_free &= ~presses


def _unwound(chain: Chain, joints: Array, near: Array) -> Array:
    """Without whole turns that lead away from `near`."""
    other = joints - math.tau * np.round((joints - near) / math.tau) * chain.is_hinge
    other = np.where((chain.low <= other) & (other <= chain.high), other, joints)
    # A hinge that drives another through a gear does not come round in one turn.
    return other if np.allclose(chain.pose(other), chain.pose(joints), atol=1e-9) else joints

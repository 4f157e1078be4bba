"""One arm of a MuJoCo model: its joints, their limits, and where they put its tip."""

import math
from typing import Any

import mujoco
import numpy as np
from numpy.polynomial import Polynomial
from numpy.typing import NDArray

from .robot_model import Coupling

Array = NDArray[np.float64]

ENDLESS = 2 * math.pi  # a hinge without limits may turn this far each way
_NO_OFFSET = [0.0, 0, 0, 1, 0, 0, 0]


def composed(outer: Array, inner: Array) -> Array:
    pose = np.empty(7)
    mujoco.mju_mulPose(pose[:3], pose[3:], outer[:3], outer[3:], inner[:3], inner[3:])
    return pose


def rotation_between(start: Array, end: Array) -> Array:
    """The shortest turn from one pose to another, as a rotation vector in their frame."""
    local, turn = np.empty(3), np.empty(3)
    mujoco.mju_subQuat(local, end[3:], start[3:])
    mujoco.mju_rotVecQuat(turn, local, start[3:])
    return turn


def _pose(given: list[float] | None) -> Array:
    pose = np.array(given or _NO_OFFSET, float)
    pose[3:] /= np.linalg.norm(pose[3:])
    return pose


def _kind(joint: Any) -> Any:
    return mujoco.mjtJoint(joint.type[0])


def _names(model: Any, kind: str, count: int) -> list[str]:
    return [name for index in range(count) if (name := getattr(model, kind)(index).name)]


class Chain:
    """Raises ValueError if the profile's arm does not fit the model. Its other joints stay at their reference."""

    def __init__(self, model: Any, couplings: dict[str, Coupling], arm: dict[str, Any]) -> None:
        self._model, self._data = model, mujoco.MjData(model)
        self.names: list[str] = list(arm["joints"])
        joints = [self._joint(name) for name in self.names]
        self._positions = np.array([joint.qposadr[0] for joint in joints])
        self._velocities = np.array([joint.dofadr[0] for joint in joints])
        self.is_hinge = np.array([_kind(joint) == mujoco.mjtJoint.mjJNT_HINGE for joint in joints])
        self._base = _pose(arm.get("base"))
        self._body, offset = self._tip(arm["tip"])
        self._offset = composed(offset, _pose(arm.get("tip_offset")))
        self._followers = self._following(couplings)
        self._check_that_each_moves(arm["tip"])
        narrowed = arm.get("limits") or [None] * len(joints)
        self.low, self.high = np.array([self._range(*pair) for pair in zip(joints, narrowed, strict=True)]).T
        self.home = np.array(arm["home"], float)
        if fault := self.outside(self.home):
            raise ValueError(f"home: {fault}")

    def outside(self, joints: Array, tolerance: float = 0.0) -> str | None:
        for name, value, low, high in zip(self.names, joints, self.low, self.high, strict=True):
            if not low - tolerance <= value <= high + tolerance:
                return f"joint {name!r} is at {value:.6g}, outside its limits of {low:.6g} to {high:.6g}"
        return None

    def pose(self, joints: Array) -> Array:
        data, rest = self._data, self._model.qpos0
        data.qpos[self._positions] = joints
        for follower, leader, curve in self._followers:
            data.qpos[follower.qposadr] = follower.qpos0 + curve(data.qpos[leader.qposadr] - rest[leader.qposadr])
        mujoco.mj_kinematics(self._model, data)
        self._point = composed(np.concatenate([data.xpos[self._body], data.xquat[self._body]]), self._offset)
        pose = composed(self._base, self._point)
        if pose[3] < 0:
            pose[3:] *= -1
        return pose

    def jacobian(self) -> Array:
        """At the last `pose`: three rows for the tip's position, and three for its rotation."""
        model, data = self._model, self._data
        full, base = np.empty((2, 3, model.nv)), np.empty(9)
        mujoco.mj_comPos(model, data)
        mujoco.mj_jac(model, data, full[0], full[1], self._point[:3], self._body)
        for follower, leader, curve in reversed(self._followers):
            slope = curve.deriv()(data.qpos[leader.qposadr] - leader.qpos0)
            full[..., leader.dofadr] += slope * full[..., follower.dofadr]
        mujoco.mju_quat2Mat(base, self._base[3:])
        return (base.reshape(3, 3) @ full[..., self._velocities]).reshape(6, -1)

    def _joint(self, name: str) -> Any:
        if name not in (known := _names(self._model, "joint", self._model.njnt)):
            raise ValueError(f"the model has no joint {name!r} that moves; it has: {', '.join(known) or 'none'}")
        joint = self._model.joint(name)
        if _kind(joint) not in (mujoco.mjtJoint.mjJNT_HINGE, mujoco.mjtJoint.mjJNT_SLIDE):
            raise ValueError(f"joint {name!r} is a ball or free joint, and an arm has only hinges and slides")
        return joint

    def _tip(self, name: str) -> tuple[int, Array]:
        model = self._model
        if name in (sites := _names(model, "site", model.nsite)):
            site = model.site(name)
            return int(site.bodyid[0]), np.concatenate([site.pos, site.quat])
        if name in (bodies := _names(model, "body", model.nbody)):
            return model.body(name).id, _pose(None)
        raise ValueError(f"the model has no site, body or link {name!r}; it has: {', '.join(sites + bodies)}")

    def _following(self, couplings: dict[str, Coupling]) -> list[tuple[Any, Any, Polynomial]]:
        """The joints that the arm's own drive, each after its leader. One that the profile lists is free."""
        followers, driven = [], list(self.names)
        for leader in driven:
            for name, coupling in couplings.items():
                if coupling.leader == leader and name not in driven:
                    followers.append((self._joint(name), self._joint(leader), Polynomial(coupling.coefficients)))
                    driven.append(name)
        return followers

    def _check_that_each_moves(self, tip: str) -> None:
        bodies = [self._body]
        while bodies[-1]:
            bodies.append(int(self._model.body_parentid[bodies[-1]]))
        moving = {self._model.joint(i).name for i, body in enumerate(self._model.jnt_bodyid) if body in bodies}
        moving_names = ", ".join(name for name in _names(self._model, "joint", self._model.njnt) if name in moving)
        for follower, leader, _ in reversed(self._followers):
            if follower.name in moving:
                moving.add(leader.name)
        if idle := [name for name in self.names if name not in moving]:
            raise ValueError(f"joint {idle[0]!r} does not move the tip {tip!r}; these do: {moving_names or 'none'}")

    def _range(self, joint: Any, narrowed: list[float] | None) -> tuple[float, float]:
        if not self._model.jnt_limited[joint.id]:
            if narrowed is None and _kind(joint) == mujoco.mjtJoint.mjJNT_SLIDE:
                raise ValueError(f"joint {joint.name!r} slides without end; give the arm `limits`")
            return (-ENDLESS, ENDLESS) if narrowed is None else (narrowed[0], narrowed[1])
        low, high = joint.range
        if narrowed is not None and (narrowed[0] > high or narrowed[1] < low):
            raise ValueError(f"the limits of joint {joint.name!r} lie outside the model's, {low:.6g} to {high:.6g}")
        return (low, high) if narrowed is None else (max(low, narrowed[0]), min(high, narrowed[1]))

"""twin_six on a table with a red ball to reach for, simulated by MuJoCo and observed as XPolicyLab's tasks are."""

import shutil
from pathlib import Path

import mujoco
import numpy as np
import yaml

from rollbook.schemas.embodiment import load_embodiment
from tests.support.ray_camera import RayCamera

TWIN_SIX = load_embodiment("twin_six", Path())
INSTRUCTION = "Touch the red ball."
BALL_RADIUS = 0.015
BALL_REGION = ([0.3, -0.12, 0.08], [0.42, 0.12, 0.22])  # either arm reaches it, and neither hides it from home
SIZES = {"arm_joint_state": 6, "ee_joint_state": 1, "ee_pose": 7, "tcp_pose": 7, "delta_ee_pose": 7}
TICKS_PER_PICTURE = 10


def write_one_armed(folder, arm="left"):
    """A profile for `Arena(arms=(arm,))`, with the model beside it. Returns its path."""
    folder.mkdir(parents=True, exist_ok=True)
    profile = yaml.safe_load(TWIN_SIX.file.read_text())
    profile |= {"name": "one_six", "description": f"The {arm} arm of twin_six.", "arms": {arm: profile["arms"][arm]}}
    shutil.copy(TWIN_SIX.files[1], folder)
    (folder / "embodiment.yaml").write_text(yaml.safe_dump(profile, sort_keys=False))
    return folder / "embodiment.yaml"


class Arena:
    """The arms start at home. One that is not among `arms` stays there."""

    def __init__(self, seed, *, arms=("left", "right"), action_type="joint", step_limit=300, env_idx=0):
        self.arms = (arms,) if isinstance(arms, str) else tuple(arms)
        self.action_type, self.step_limit, self.env_idx = action_type, step_limit, env_idx
        self.ball = np.random.default_rng(seed).uniform(*BALL_REGION)
        self.actions = []
        self.steps = 0
        self._model = _scene(self.ball)
        self._data = mujoco.MjData(self._model)
        for name, arm in TWIN_SIX.arms.items():
            for joint, value in zip(arm.joints, arm.home, strict=True):
                self._data.joint(joint).qpos = self._data.actuator(joint).ctrl = value
            gripper = self._model.actuator(f"{name}_gripper")
            self._data.ctrl[gripper.id] = arm.gripper.home[0]
            for finger in ("finger", "thumb"):
                self._data.joint(f"{name}_{finger}").qpos = arm.gripper.home[0] / gripper.gear[0]
        mujoco.mj_forward(self._model, self._data)
        self._camera = RayCamera(self._model, self._data, "cam_head")
        self._picture, self._pictured_at = None, 0
        self.closest = self.distance

    @property
    def is_over(self):
        return self.steps >= self.step_limit

    @property
    def distance(self):
        return min(float(np.linalg.norm(self._data.site(f"{arm}_tip").xpos - self.ball)) for arm in self.arms)

    def joints(self, arm):
        return np.array([self._data.joint(name).qpos[0] for name in TWIN_SIX.arms[arm].joints])

    def observation(self):
        """While an arm moves, the camera runs at a tenth of the control rate, to save time."""
        is_still = np.abs(self._data.qvel).max() < 1e-3
        if self._picture is None or is_still or self.steps - self._pictured_at >= TICKS_PER_PICTURE:
            self._picture, self._pictured_at = self._camera.picture(), self.steps
        state = {}
        for arm in self.arms:
            values = {"arm_joint_state": self.joints(arm), "ee_pose": _tip_pose(self._data, arm)}
            values["ee_joint_state"] = self._data.actuator(f"{arm}_gripper").length
            state |= {self._prefix(arm) + key: np.array(value, np.float32) for key, value in values.items()}
        camera = {"color": self._picture[0], "depth": self._picture[1], "shape": list(self._camera.shape)}
        camera["intrinsic_matrix"] = self._camera.intrinsics.astype(np.float32)
        camera["extrinsics_matrix"] = self._camera.extrinsics.astype(np.float32)
        return {
            "data_format_version": "v1.0",
            "instruction": INSTRUCTION,
            "env_idx": self.env_idx,
            "additional_info": {"frequency": round(TWIN_SIX.frequency)},
            "vision": {"cam_head": camera},
            "state": state,
        }

    def apply(self, action):
        """Simulates one tick. An arm whose keys are missing keeps its last command."""
        self.actions.append(action)
        self._check(action)
        for arm in self.arms:
            prefix = self._prefix(arm)
            goal = action.get(prefix + ("ee_pose" if self.action_type == "ee" else "arm_joint_state"))
            if goal is not None:
                joints = self._reaching(arm, np.array(goal, float)) if self.action_type == "ee" else goal
                for name, value in zip(TWIN_SIX.arms[arm].joints, joints, strict=True):
                    self._data.actuator(name).ctrl = value
            if (opening := action.get(prefix + "ee_joint_state")) is not None:
                self._data.actuator(f"{arm}_gripper").ctrl = opening
        mujoco.mj_step(self._model, self._data, round(1 / TWIN_SIX.frequency / self._model.opt.timestep))
        mujoco.mj_forward(self._model, self._data)
        self.steps += 1
        self.closest = min(self.closest, self.distance)

    def _prefix(self, arm):
        return f"{arm}_" if len(self.arms) == 2 else ""

    def _check(self, action):
        """As XPolicyLab's validator does. It also refuses what is not finite, and the other action type's key."""
        if not isinstance(action, dict):
            raise ValueError(f"an action should be a dict, not {type(action).__name__}")
        unused = "arm_joint_state" if self.action_type == "ee" else "ee_pose"
        sizes = {self._prefix(arm) + key: size for arm in self.arms for key, size in SIZES.items() if key != unused}
        for key, value in action.items():
            if key not in sizes:
                raise ValueError(f"{key!r} is not a key of an action here")
            if not isinstance(value, np.ndarray | list | tuple) or np.shape(value) != (sizes[key],):
                raise ValueError(f"{key} should be {sizes[key]} numbers, not {value!r}")
            if not np.isfinite(np.array(value, float)).all():
                raise ValueError(f"{key} is not finite: {value!r}")

    def _reaching(self, arm, pose):
        """An evaluator's own inverse kinematics, which shares no code with Rollbook's."""
        model, data = self._model, mujoco.MjData(self._model)
        data.qpos = self._data.qpos
        joints = [model.joint(name) for name in TWIN_SIX.arms[arm].joints]
        columns, (low, high) = [joint.dofadr[0] for joint in joints], np.array([joint.range for joint in joints]).T
        jacobian, inverse, turn, error = np.empty((6, model.nv)), np.empty(4), np.empty(4), np.empty(6)
        for _ in range(30):
            mujoco.mj_kinematics(model, data)
            mujoco.mj_comPos(model, data)
            now = _tip_pose(data, arm)
            mujoco.mju_negQuat(inverse, now[3:])
            mujoco.mju_mulQuat(turn, pose[3:] / np.linalg.norm(pose[3:]), inverse)
            mujoco.mju_quat2Vel(error[3:], turn, 1)
            error[:3] = pose[:3] - now[:3]
            if np.linalg.norm(error) < 1e-7:
                break
            mujoco.mj_jacSite(model, data, jacobian[:3], jacobian[3:], model.site(f"{arm}_tip").id)
            own = jacobian[:, columns]
            step = own.T @ np.linalg.solve(own @ own.T + 1e-4 * np.eye(6), error)
            data.qpos[columns] = np.clip(data.qpos[columns] + step, low, high)
        return data.qpos[columns].copy()


def _scene(ball):
    spec = mujoco.MjSpec.from_file(str(TWIN_SIX.files[1]))
    kinds, add = mujoco.mjtGeom, spec.worldbody.add_geom
    add(type=kinds.mjGEOM_BOX, size=[0.6, 0.8, 0.02], pos=[0.4, 0, -0.02], rgba=[0.6, 0.5, 0.38, 1])
    add(
        type=kinds.mjGEOM_SPHERE,
        size=[BALL_RADIUS, 0, 0],
        pos=ball,
        rgba=[0.9, 0.05, 0.05, 1],
        contype=0,
        conaffinity=0,
    )
    return spec.compile()


def _tip_pose(data, arm):
    site, pose = data.site(f"{arm}_tip"), np.empty(7)
    pose[:3] = site.xpos
    mujoco.mju_mat2Quat(pose[3:], site.xmat)
    return pose

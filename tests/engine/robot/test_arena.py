"""The example's perception and the kinematics, against simulated physics."""

import math
import runpy
from pathlib import Path

import numpy as np
import pytest

from rollbook.engine.portable.kinematics import Kinematics
from rollbook.schemas.embodiment import load_embodiment
from tests.support.arena import TWIN_SIX, Arena, write_one_armed

EYES = runpy.run_path(str(Path(__file__).parents[3] / "examples/robot/eyes.py"))["Eyes"]()


def view(arena):
    camera = arena.observation()["vision"]["cam_head"]
    return {key: value for key, value in camera.items() if key != "shape"}


def test_the_ball_is_located_to_a_millimetre_with_the_profiles_calibration():
    calibration = TWIN_SIX.cameras["cam_head"].model_dump(exclude={"shape"})
    for arena in map(Arena, range(25)):
        seen = view(arena)
        assert math.dist(EYES.locate(**seen | calibration), arena.ball) < 0.001
    assert all(np.allclose(seen[key], matrix, atol=1e-5) for key, matrix in calibration.items())
    assert list(seen["depth"].shape) == TWIN_SIX.cameras["cam_head"].shape
    assert EYES.locate(**seen | {"depth": seen["depth"][..., None]}) == EYES.locate(**seen)


def test_what_is_not_seen_is_none():
    seen, zeros = view(Arena(0)), np.zeros((480, 640, 3), np.uint8)
    assert EYES.locate(**seen, rgb=[0, 255, 0]) is None
    assert EYES.locate(**seen | {"depth": zeros}) is None
    assert EYES.locate(zeros, zeros, np.zeros((3, 3)).tolist(), np.zeros((4, 4)).tolist()) is None
    with pytest.raises(ValueError, match="depth H x W"):
        EYES.locate(**seen | {"depth": zeros[:10]})


@pytest.mark.parametrize("action_type", ["joint", "ee"])
@pytest.mark.parametrize("arms", [("left", "right"), ("left",)])
def test_a_plan_brings_the_simulated_arm_to_the_ball(tmp_path, action_type, arms):
    body = TWIN_SIX if len(arms) == 2 else load_embodiment(str(write_one_armed(tmp_path)), tmp_path)
    kinematics, shield = Kinematics(**body.kinematics_options()), body.shield
    for seed in range(6):
        arena, arm = Arena(seed, arms=arms, action_type=action_type), arms[seed % len(arms)]
        prefix, before = body.prefix(arm), view(arena)
        assert arena.distance > 0.1
        start = arena.observation()["state"][prefix + "arm_joint_state"]
        goal = kinematics.ik(arm, EYES.locate(**before), start)
        for joints in kinematics.plan(arm, start, goal, shield.max_joint_step, shield.max_move, shield.max_turn):
            pose = kinematics.fk(arm, joints)
            key, value = ("ee_pose", pose) if action_type == "ee" else ("arm_joint_state", joints)
            arena.apply({prefix + key: np.float32(value), prefix + "ee_joint_state": [0.5]})
            state = arena.observation()["state"]
            assert state[prefix + "ee_pose"] == pytest.approx(pose, abs=0.001)
        assert arena.closest <= arena.distance < 0.002 and arena.steps == len(arena.actions)
        assert state[prefix + "ee_joint_state"] == pytest.approx([0.5], abs=0.01)
        assert (view(arena)["depth"] != before["depth"]).any()


@pytest.mark.parametrize(
    "action",
    [
        {"arm_joint_state": [0] * 6},
        {"mobile": [0]},
        {"left_arm_joint_state": [0] * 7},
        {"left_arm_joint_state": [[0] * 6]},
        {"left_ee_joint_state": 0.5},
        {"left_ee_joint_state": [math.nan]},
        {"left_ee_pose": [0, 0, 0, 1, 0, 0, 0]},
    ],
)
def test_the_arena_refuses_a_malformed_action(action):
    with pytest.raises(ValueError, match=next(iter(action))):
        Arena(0).apply(action)

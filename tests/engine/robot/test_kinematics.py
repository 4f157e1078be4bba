"""Inverse kinematics and plans."""

import math
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from rollbook.engine.portable.kinematics import Kinematics
from rollbook.schemas.embodiment import load_embodiment
from tests.support.robot_models import kinematics_of, planar_pose

TWIN_SIX = load_embodiment("twin_six", Path())
HOME = TWIN_SIX.arms["left"].home
ZERO = [0] * 6


@pytest.fixture(scope="module")
def twin():
    return Kinematics(**TWIN_SIX.kinematics_options())


def gaps(first, second):
    """The distance and the angle between poses, or between rows of them."""
    first, second = np.array(first, float), np.array(second, float)
    one, other = (Rotation.from_quat(poses[..., 3:], scalar_first=True) for poses in (first, second))
    return np.linalg.norm(first[..., :3] - second[..., :3], axis=-1), (one * other.inv()).magnitude()


@pytest.mark.parametrize("size", [3, 7])
def test_ik_reaches_whatever_fk_gives(twin, size):
    random, (low, high) = np.random.default_rng(size), np.transpose(twin.limits()["right"])
    for _ in range(100):
        pose = twin.fk("right", random.uniform(low, high))
        joints = twin.ik("right", pose[:size], HOME)
        distance, angle = gaps(twin.fk("right", joints), pose)
        assert distance < 1e-4 and (size == 3 or angle < 1e-3)
        assert (low <= joints).all() and (joints <= high).all()
        assert twin.ik("right", pose[:size], HOME) == joints


@pytest.mark.parametrize("elbow", [1, -1])
def test_ik_keeps_the_posture_that_it_starts_near(tmp_path, elbow):
    joints = kinematics_of(tmp_path).ik("arm", planar_pose(0, 1)[:3], [0.3, 0.6 * elbow])
    assert joints[1] == pytest.approx(elbow, abs=1e-5)


def test_ik_changes_posture_when_a_limit_bars_the_near_one(tmp_path):
    kinematics = kinematics_of(tmp_path, limits=[[-2, 2], [-0.6, 2]])
    assert kinematics.ik("arm", planar_pose(0, 1)[:3], [0.7, -0.6]) == pytest.approx([0, 1], abs=1e-5)


def test_ik_takes_a_quaternion_of_any_length_or_sign(twin):
    pose = np.array(twin.fk("left", HOME)) * [1, 1, 1, -3, -3, -3, -3]
    assert twin.ik("left", pose, ZERO) == pytest.approx(HOME, abs=1e-5)


def test_ik_says_how_far_it_stays(tmp_path):
    kinematics = kinematics_of(tmp_path)
    with pytest.raises(ValueError, match=r"out of reach.* 250\.0 mm away"):
        kinematics.ik("arm", [0.75, 0, 0.1], [0.5, 0.5])
    with pytest.raises(ValueError, match=r" 0\.0 mm and 90\.0 degrees away"):
        kinematics.ik("arm", [0.5, 0, 0.1, 1, 1, 0, 0], [0, 0])


def test_every_step_of_a_plan_is_within_the_limits_after_rounding(twin):
    random, (low, high) = np.random.default_rng(0), np.transpose(twin.limits()["left"])
    for _ in range(40):
        start, goal = np.clip(random.uniform(1.2 * low, 1.2 * high, (2, 6)), low, high)
        limits = random.uniform([0.02, 0.005, 0.02], [0.2, 0.05, 0.2])
        plan = twin.plan("left", start, goal, *limits)
        assert (plan[-1] == goal).all() and (plan[0] != start).any() and ((low <= plan) & (plan <= high)).all()
        path = np.vstack([start, plan]).astype(np.float32)
        steps = np.abs(np.diff(path, axis=0)).max(axis=1)
        poses = np.float32([twin.fk("left", joints) for joints in path])
        used = np.max([steps, *gaps(poses[:-1], poses[1:])], axis=1) / limits
        assert 0.7 < used.max() < 1
        assert max(steps[0], steps[-1]) < steps.max() / 2


def test_a_plan_comes_back_from_slightly_outside_the_limits(twin):
    start = [2.63, 0, 0, 0, 0, 0]
    plan = twin.plan("left", start, HOME, 0.05)
    assert plan[:, 0].max() <= 2.6 and np.abs(np.diff([start, *plan], axis=0)).max() < 0.05


def test_a_goal_on_a_limit_may_have_been_rounded(twin):
    goal = np.float32([0, 0, -1.45, 0, 0, 0])
    assert float(goal[2]) < -1.45 and twin.plan("left", ZERO, goal, 0.05)[-1, 2] == -1.45


def test_a_plan_to_where_the_arm_is_has_one_waypoint(twin):
    assert twin.plan("left", HOME, HOME, 0.05, 0.02, 0.1).tolist() == [HOME]


def test_twin_six_goes_home_soon_from_the_debug_environments_zeros(twin):
    shield = TWIN_SIX.shield
    for name, arm in TWIN_SIX.arms.items():
        assert len(twin.plan(name, ZERO, arm.home, shield.max_joint_step, shield.max_move, shield.max_turn)) <= 40


@pytest.mark.parametrize(
    ("method", "arguments", "cause"),
    [
        ("fk", ["middle", ZERO], "no arm 'middle'; there is: left, right"),
        ("fk", [["left"], ZERO], "no arm"),
        ("fk", ["left", [0] * 5], "joints should be 6 numbers, not 5"),
        ("fk", ["left", ["0"] * 6], "joints should be 6 numbers"),
        ("fk", ["left", [0, [1, 2]]], "joints should be 6 numbers"),
        ("fk", ["left", [10**400] * 6], "joints should be 6 numbers"),
        ("fk", ["left", None], "joints should be 6 numbers, not None"),
        ("poses", [[ZERO]], "should be a dict"),
        ("ik", ["left", [0.3, math.nan, 0], ZERO], r"pose\[1\] is nan"),
        ("ik", ["left", [1e308, 0, 0], ZERO], r"pose\[0\] is 1e\+308"),
        ("ik", ["left", ZERO, ZERO], "pose should be 3 or 7 numbers, not 6"),
        ("ik", ["left", [0] * 7, ZERO], "quaternion of zeros"),
        ("ik", ["left", [0.3, 0, 0], [math.inf] * 6], r"near\[0\] is inf"),
        ("plan", ["left", ZERO, [3] * 6, 0.05], "goal: joint 'left_1' is at 3, outside its limits of -2.6 to 2.6"),
        ("plan", ["left", [3] * 6, ZERO, 0.5], "start: joint 'left_1' is at 3"),
        ("plan", ["left", [2.63, *ZERO[1:]], ZERO, 0.01], "by more than one step"),
        ("plan", ["left", ZERO, HOME, 0], "max_joint_step should be a finite number above 0"),
        ("plan", ["left", ZERO, HOME, 0.05, math.nan], "max_move should be"),
        ("plan", ["left", ZERO, HOME, 0.05, None, "1"], "max_turn should be"),
        ("plan", ["left", ZERO, HOME, 1e-5], "more than 10000 ticks"),
        ("plan", ["left", ZERO, HOME, 0.05, 1e-12], "more than 10000 ticks"),
    ],
)
def test_a_bad_argument_is_refused_with_its_cause(twin, method, arguments, cause):
    with pytest.raises(ValueError, match=cause):
        getattr(twin, method)(*arguments)

import numpy as np
import pytest

from rollbook.engine.robot.shield import Refused, Rules, Shield
from tests.support.arena import TWIN_SIX

JOINTS, POSE, GRIPPER = "left_arm_joint_state", "left_ee_pose", "left_ee_joint_state"
LIMITS = dict.fromkeys(TWIN_SIX.arms, [[-0.3, 0.1]] * 6)  # float32 rounds both outwards


def shield_for(action_type):
    return Shield(Rules(TWIN_SIX, LIMITS, action_type))


def state(**changes):
    own = {"arm_joint_state": np.zeros(6), "ee_pose": [0, 0, 0, 1, 0, 0, 0], "ee_joint_state": [0.5]}
    whole = {side + key: values for side in ("left_", "right_") for key, values in own.items()} | changes
    return {key: np.array(values, np.float32) for key, values in whole.items() if values is not None}


def turned(angle):
    return [0, 0, 0, np.cos(angle / 2), np.sin(angle / 2), 0, 0]


@pytest.mark.parametrize(
    ("action_type", "change", "cause"),
    [
        ("joint", {JOINTS: [0, 0, np.nan, 0, 0, 0]}, "not finite"),
        ("joint", {JOINTS: [1e39] * 6}, "not finite"),
        ("joint", {JOINTS: np.zeros((1, 6))}, "should be 6 numbers"),
        ("joint", {JOINTS: 0.0}, "should be 6 numbers"),
        ("joint", {JOINTS: ["0"] * 6}, "should be 6 numbers"),
        ("joint", {JOINTS: [0, [0], 0, 0, 0, 0]}, "should be 6 numbers"),
        ("joint", {JOINTS: [0, 0, 0, 0, 0, 0.051]}, r"\[5\] would jump"),
        ("joint", {GRIPPER: [1.01]}, "outside its limits"),
        ("joint", {"mobile": [0]}, "has no key 'mobile'"),
        ("ee", {POSE: [0.015, 0.015, 0, 1, 0, 0, 0]}, "would jump by 0.021"),
        ("ee", {POSE: turned(0.11)}, "would turn by 0.11"),
        ("ee", {POSE: [0] * 7}, "unit quaternion"),
        ("ee", {POSE: turned(0), JOINTS: [0.06] * 6}, "would jump"),
    ],
)
def test_a_refused_action_leaves_no_trace(action_type, change, cause):
    shield = shield_for(action_type)
    with pytest.raises(Refused, match=cause):
        shield.admit(change, state())
    assert shield.last == {}


@pytest.mark.parametrize(("action_type", "key"), [("joint", "arm_joint_state"), ("ee", "ee_pose")])
def test_an_action_has_every_key_of_its_type_and_no_other(action_type, key):
    action = shield_for(action_type).admit({JOINTS: np.zeros(6), GRIPPER: 0}, state())
    assert action.keys() == {side + each for side in ("left_", "right_") for each in (key, "ee_joint_state")}
    assert {values.dtype for values in action.values()} == {np.dtype("float32")}
    assert (action[GRIPPER], action["right_ee_joint_state"]) == ([0], [0.5])


def test_a_quaternion_and_its_negative_are_one_orientation():
    assert shield_for("ee").admit({POSE: -np.array(turned(0.09))}, state())[POSE][3] < 0


def test_steps_count_from_the_last_command_which_a_hold_repeats():
    shield = shield_for("joint")
    for step in (1, 2, 3):
        shield.admit({JOINTS: [-0.05 * step] * 6}, state())[JOINTS][:] = 9  # the evaluator's copy is its own
    assert shield.admit({}, state(**{JOINTS: [np.nan] * 6}))[JOINTS] == pytest.approx([-0.15] * 6)
    with pytest.raises(Refused):
        shield.admit({JOINTS: [0] * 6}, state())


@pytest.mark.parametrize(
    ("observed", "cause"), [([np.inf] * 6, "not finite"), ([0] * 7, "6 numbers"), ([0.2] * 6, "jump"), (None, "has no")]
)
def test_a_hold_is_checked_too(observed, cause):
    with pytest.raises(Refused, match=cause):
        shield_for("joint").admit({}, state(**{JOINTS: observed}))


def test_a_hold_mends_what_is_only_a_little_off():
    action = shield_for("joint").admit({}, state(**{JOINTS: [0.101] * 6, GRIPPER: None}))
    assert 0.0999 < float(action[JOINTS].max()) <= 0.1 and action[GRIPPER] == TWIN_SIX.arms["left"].gripper.home
    assert shield_for("ee").admit({}, state(**{POSE: np.ones(7)}))[POSE].tolist() == [1, 1, 1, 0.5, 0.5, 0.5, 0.5]


@pytest.mark.parametrize("seed", range(5))
def test_whatever_is_asked_only_safe_actions_leave(seed):
    rng, shield, last, admitted = np.random.default_rng(seed), shield_for("joint"), np.zeros(6), 0
    for _ in range(400):
        asked = last + rng.normal(0, rng.choice([0.01, 0.03, 1]), 6)
        asked[rng.integers(6)] = rng.choice([np.nan, np.inf, 0.1, -0.3, *asked[:4]]) if rng.random() < 0.3 else 0
        try:
            sent = shield.admit({JOINTS: asked}, state())[JOINTS].astype(float)
        except Refused:
            continue
        assert sent == pytest.approx(asked, abs=2e-6) and np.abs(sent - last).max() <= 0.05 + 2e-6
        assert sent.min() >= -0.3 and sent.max() <= 0.1
        last, admitted = sent, admitted + 1
    assert 20 < admitted < 380

"""Reading an embodiment's profile."""

import json
import re
import subprocess
import sys

import pytest

from rollbook.schemas.embodiment import load_embodiment
from rollbook.schemas.embodiment_profile import Arm, Camera, Gripper, Profile, ShieldLimits
from rollbook.schemas.errors import ConfigurationError
from tests.docs.markdown import ROOT
from tests.support.robot_models import ARM, URDF, write_profile

PROFILE = """name: planar
model: model.xml
arms:
  arm:
    joints: [shoulder, elbow]
    tip: tool
    home: [0, 0.5]
    base: [0, 0, 0, 1, 0, 0, 0]
    gripper: {limits: [[0, 1]], home: [0]}
cameras:
  cam_head:
    shape: [480, 640]
    intrinsic_matrix: [[400, 0, 320], [0, 400, 240], [0, 0, 1]]
    extrinsics_matrix: [[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]]
shield: {max_move: 1e-2}
"""


def loaded(folder, text=PROFILE, model=URDF):
    folder.mkdir(exist_ok=True)
    write_profile(folder, model).write_bytes(text.encode())
    return load_embodiment(folder.name, folder.parent)


def test_the_built_in_one_is_read_without_mujoco():
    program = """
import pathlib, sys
from rollbook.schemas.embodiment import load_embodiment
body = load_embodiment("twin_six", pathlib.Path())
print(body.is_built_in, body.calibrated, body.kinematics, *map(body.prefix, body.arms), "mujoco" in sys.modules)
"""
    said = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert said.split() == ["True", "True", "mujoco", "left_", "right_", "False"]


def test_a_profile_is_found_by_its_folder_or_its_file(tmp_path):
    body = loaded(tmp_path)
    assert body == load_embodiment("embodiment.yaml", tmp_path)
    assert body.files == [tmp_path / "embodiment.yaml", tmp_path / "model.xml"] and not body.is_built_in
    assert (body.prefix("arm"), body.shield.max_move, body.shield.max_gripper_step) == ("", 0.01, None)


def test_left_comes_before_right(tmp_path):
    write_profile(tmp_path, arms={"right": ARM, "left": ARM})
    assert list(load_embodiment(".", tmp_path).arms) == ["left", "right"]


@pytest.mark.parametrize(
    ("keys", "kinematics"),
    [({"model": None}, None), ({"kinematics": None}, None), ({"model": None, "kinematics": "my:Own"}, "my:Own")],
)
def test_kinematics_may_be_absent_or_ones_own(tmp_path, keys, kinematics):
    write_profile(tmp_path, **keys)
    assert load_embodiment(".", tmp_path).kinematics == kinematics


def test_what_is_locked_is_what_was_stated_and_has_no_path(tmp_path):
    locked = loaded(tmp_path / "a").locked()
    assert locked.keys() == {"name", "model", "arms", "cameras", "shield"} and locked["shield"] == {"max_move": 0.01}
    assert "model.xml" not in json.dumps(locked)
    windows = [text.replace("\n", "\r\n") for text in ("\ufeff# mine\nformat: 1\n" + PROFILE, URDF)]
    assert loaded(tmp_path / "b", *windows).locked() == locked
    assert loaded(tmp_path / "c", PROFILE.replace("0.5", "0.6")).locked() != locked
    assert loaded(tmp_path / "d", model=URDF.replace("0.3", "0.4")).locked() != locked


def test_an_included_file_is_locked_too(tmp_path):
    hashes = set()
    for text in ("<mujoco/>", "<mujoco><option/></mujoco>"):
        (tmp_path / "part.xml").write_text(text)
        hashes.add(loaded(tmp_path, model='<mujoco><include file="part.xml"/></mujoco>').locked()["model"])
    assert len(hashes) == 2


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("name:", "format: 2\nname:", "line 1: format: is 2, and this release reads 1; upgrade"),
        ("model.xml", "other.urdf", "line 2: model: .*other.urdf: cannot be read"),
        ("model: model.xml", "kinematics: mujoco", "line 2: kinematics: mujoco needs a `model`"),
        ("model: model.xml", "kinematics: drake", "line 2: kinematics: should be 'mujoco' or module:Class"),
        ("  arm:", "  other: &a {joints: [a], home: [0], gripper: {limits: [], home: []}}\n  arm:", "line 3: arms: sh"),
        ("    tip: tool\n", "", "line 4: arms.arm.tip: is required"),
        ("shoulder,", "elbow,", "line 5: arms.arm.joints: 'elbow' is given twice"),
        ("tip:", "tips:", "line 6: arms.arm.tips: unknown key \\(did you mean 'tip'"),
        ("[0, 0.5]", "[0]", "line 7: arms.arm.home: has 1 values for 2 joints"),
        ("[0, 0.5]", "[0, .nan]", "line 7: arms.arm.home.1: should be a finite number"),
        ("[0, 0.5]", "[0, yes]", "line 7: arms.arm.home.1: should be a number, not True"),
        ("0, 1, 0, 0, 0]", "0, 0, 0, 0]", "line 8: arms.arm.base: should be 7 numbers"),
        ("0, 1, 0, 0, 0]", "0, 0, 0, 0, 0]", "line 8: arms.arm.base: its quaternion should have length 1"),
        ("[[0, 1]]", "[0, 1]", "line 9: arms.arm.gripper.limits.0: should be a pair"),
        ("[[0, 1]]", "[[1, 0]]", "line 9: arms.arm.gripper.limits.0: .* 1 is above 0"),
        ("home: [0]", "home: [2]", "line 9: arms.arm.gripper: home\\[0\\] is 2, outside"),
        ("[480, 640]", "[480, 640, 3]", "line 12: cameras.cam_head.shape: should be \\[height, width\\]"),
        ("[0, 0, 1]]", "[320, 240, 1]]", "line 13: .*is it transposed"),
        ("[[1, 0, 0, 0]", "[[-1, 0, 0, 0]", "line 14: .*should be a rotation"),
        ("1e-2", "0", "line 15: shield.max_move: should be greater than 0"),
        ("shield:", "name: again\nshield:", "line 15: name: is given twice"),
    ],
)
def test_a_mistake_is_named_with_its_line(tmp_path, old, new, message):
    with pytest.raises(ConfigurationError, match=f"embodiment.yaml, {message}"):
        loaded(tmp_path, PROFILE.replace(old, new, 1))


def test_bad_xml_is_named_with_its_own_line(tmp_path):
    with pytest.raises(ConfigurationError, match=r"model.xml: not usable XML: mismatched tag: line 4"):
        loaded(tmp_path, model="<!-- two\nlines -->\n<robot>\n</link>")


@pytest.mark.parametrize(
    ("name", "message"),
    [("twin-six", "did you mean 'twin_six'"), ("model.xml", "is a YAML profile"), ("..", "cannot be read")],
)
def test_what_is_no_profile_is_refused(tmp_path, name, message):
    loaded(tmp_path / "body")
    with pytest.raises(ConfigurationError, match=message):
        load_embodiment(name, tmp_path / "body")


def test_the_manual_has_every_key_and_a_profile_that_loads(tmp_path):
    page, guide = ((ROOT / name).read_text() for name in ("examples/robot/README.md", "docs/how-to/robot.md"))
    keys = {key for part in (Profile, Arm, Gripper, Camera, ShieldLimits) for key in part.model_fields}
    assert {key for key in keys if not re.search(rf"[`.]{key}[`.]", page)} == set()
    (tmp_path / "arm.urdf").write_text(URDF)
    profile = re.search(r'```yaml title="my_pair.yaml"\n(.*?)```', guide, re.DOTALL)[1]
    assert list(loaded(tmp_path, profile).arms) == ["left", "right"]

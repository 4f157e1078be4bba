"""URDF and MJCF files load as people have them, and one that does not fit its profile says why."""

import math

import pytest

from rollbook.engine.portable.kinematics import Kinematics
from rollbook.schemas.embodiment import load_embodiment
from tests.support.robot_models import ARM, BODIES, MJCF, URDF, kinematics_of, planar_pose, write_profile

ELBOW = '<joint name="elbow" type="revolute">'
MIMIC = URDF.replace(ELBOW, ELBOW + '<mimic joint="shoulder" multiplier="-0.5" offset="0.2"/>')
EQUALITY = '<equality><joint joint1="elbow" joint2="shoulder" polycoef="0.2 -0.5 0 0 0"/></equality></mujoco>'
SLIDING = URDF.replace(ELBOW, '<joint name="elbow" type="prismatic">')

SPELLINGS = {
    "urdf": URDF,
    "mjcf": MJCF,
    "windows": "\ufeff" + URDF.replace("\n", "\r\n"),
    "utf-16": URDF.encode("utf-16"),
    "latin-1": URDF.replace('"1.0"', '"1.0" encoding="ISO-8859-1"').replace("drive", "Getriebe ä").encode("latin-1"),
    "licence first": "\n<!------ licence ------>\n" + URDF,
    "repeated axis": URDF.replace('<axis xyz="0 0 1"/>', '<axis xyz="0 0 1"/><axis xyz="1 0 0"/>'),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_fk_agrees_with_trigonometry(tmp_path, spelling):
    kinematics = kinematics_of(tmp_path, SPELLINGS[spelling])
    for joints in ([0, 0], [0.4, -1.1], [-1.2, 2]):
        assert kinematics.fk("arm", joints) == pytest.approx(planar_pose(*joints))


def test_limits_are_in_radians_and_the_profile_only_narrows_them(tmp_path):
    low, high = kinematics_of(tmp_path, MJCF, limits=[[-1, 9], [-9, 9]]).limits()["arm"]
    assert [*low, *high] == pytest.approx([-1, math.pi / 2, -0.75 * math.pi, 0.75 * math.pi])


def test_a_continuous_joint_has_a_turn_each_way_or_the_profiles_limits(tmp_path):
    text = URDF.replace(ELBOW, '<joint name="elbow" type="continuous">')
    assert kinematics_of(tmp_path, text, limits=[[-2, 2], [-9, 9]]).limits()["arm"][1] == [-9, 9]
    kinematics = kinematics_of(tmp_path, text)
    assert kinematics.limits()["arm"][1] == [-math.tau, math.tau]
    assert kinematics.ik("arm", planar_pose(0.3, -1), [0.3, 5]) == pytest.approx([0.3, math.tau - 1], abs=1e-5)


def test_a_prismatic_joint_slides(tmp_path):
    kinematics = kinematics_of(tmp_path, SLIDING)
    assert kinematics.fk("arm", [0, 0.25]) == pytest.approx([0.5, 0, 0.35, 1, 0, 0, 0])
    assert kinematics.ik("arm", [0, 0.5, 1], [0, 0]) == pytest.approx([math.pi / 2, 0.9], abs=1e-5)


@pytest.mark.parametrize("text", [MIMIC, MJCF.replace("</mujoco>", EQUALITY)], ids=["urdf", "mjcf"])
def test_a_coupled_joint_follows_its_leader(tmp_path, text):
    kinematics = kinematics_of(tmp_path, text, joints=["shoulder"], home=[0])
    assert kinematics.fk("arm", [1]) == pytest.approx(planar_pose(1, -0.3))
    assert kinematics.ik("arm", planar_pose(1, -0.3), [0]) == pytest.approx([1], abs=1e-6)


def test_one_model_serves_two_arms_through_their_bases(tmp_path):
    turned = {"base": [0, -1, 0, 0.707, 0, 0, 0.707], "tip_offset": [0.05, 0, 0, 0.707, 0.707, 0, 0]}
    write_profile(tmp_path, arms={"left": ARM, "right": ARM | turned})
    kinematics = Kinematics(**load_embodiment(".", tmp_path).kinematics_options())
    poses = kinematics.poses({"left": [0.1, 0.2], "right": [0, 0]})
    assert poses["left"] == pytest.approx(planar_pose(0.1, 0.2))
    assert poses["right"] == pytest.approx([0, -0.45, 0.1, 0.5, 0.5, 0.5, 0.5])
    assert kinematics.ik("right", kinematics.fk("right", [1, 1]), [0, 0.5]) == pytest.approx([1, 1], abs=1e-5)


def test_includes_are_followed_and_listed(tmp_path):
    files = {
        "parts/all.xml": '<mujoco><include file="parts/looks.xml"/><worldbody><include file="arm.xml"/></worldbody>'
        "</mujoco>",
        "parts/looks.xml": '<mujocoinclude><visual><map znear="0.1"/></visual></mujocoinclude>',
        "parts/arm.xml": f"<mujocoinclude>{BODIES}</mujocoinclude>",
    }
    (tmp_path / "parts").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    kinematics = kinematics_of(tmp_path, '<mujoco><include file="parts/all.xml"/></mujoco>')
    assert kinematics.fk("arm", [0.4, 0.3]) == pytest.approx(planar_pose(0.4, 0.3))
    assert load_embodiment(".", tmp_path).files[2:] == [tmp_path / name for name in files]


@pytest.mark.parametrize("text", [MJCF, URDF], ids=["mjcf", "urdf"])
def test_an_attached_model_is_followed(tmp_path, text):
    (tmp_path / "arm.xml").write_text(text)
    scene = """<mujoco><asset><model name="arm" file="arm.xml"/></asset>
    <worldbody><body><attach model="arm" body="upper" prefix="a/"/></body></worldbody></mujoco>"""
    kinematics = kinematics_of(tmp_path, scene, joints=["a/shoulder", "a/elbow"], tip="a/tool")
    assert kinematics.fk("arm", [0.4, 0.3]) == pytest.approx(planar_pose(0.4, 0.3))


MISFITS = [
    (URDF, {"joints": ["shoulder", "flange"]}, "arms.arm: the model has no joint 'flange' .*: shoulder, elbow$"),
    (URDF, {"tip": "hand"}, "no site, body or link 'hand'; it has: .*lower, tool"),
    (URDF, {"tip": "upper"}, "joint 'elbow' does not move the tip 'upper'; these do: shoulder$"),
    (URDF, {"home": [0, 45]}, "home: joint 'elbow' is at 45, outside its limits of -2.5 to 2.5"),
    (URDF, {"home": [0, 3], "limits": [[0, 1], [3, 4]]}, "limits of joint 'elbow' lie outside the model's"),
    (MJCF.replace('range="-135 135"', 'type="ball"'), {}, "'elbow' is a ball or free joint"),
    (SLIDING.replace('<limit lower="-2.5" upper="2.5"/>', ""), {}, "'elbow' slides without end"),
    (URDF.replace("0.3 0 0", "0.3, 0, 0"), {}, "joint 'elbow': <origin> xyz should be 3 numbers"),
    (URDF.replace("<gazebo>", "<gazebo><xacro:arm/>"), {}, "has xacro macros"),
    (URDF.replace('<link name="tool"/>', ""), {}, "MuJoCo cannot load it"),
    ("<sdf/>", {}, "should be MJCF or URDF"),
    ('<mujoco><include file="model.xml"/></mujoco>', {}, "and so itself"),
]


@pytest.mark.parametrize(("text", "arm", "cause"), MISFITS, ids=[cause for *_, cause in MISFITS])
def test_a_misfit_names_the_file_and_the_cause(tmp_path, text, arm, cause):
    with pytest.raises(ValueError, match=f"model.xml: .*{cause}"):
        kinematics_of(tmp_path, text, **arm)


def test_a_model_that_broke_after_the_profile_was_read_is_named(tmp_path):
    (tmp_path / "cut.urdf").write_text(URDF[:200])
    for name, cause in {"cut.urdf": "not usable XML: .*line", "gone.urdf": "cannot be read"}.items():
        with pytest.raises(ValueError, match=f"{name}: {cause}"):
            Kinematics(str(tmp_path / name), {})

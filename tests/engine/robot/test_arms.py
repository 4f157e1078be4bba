import numpy as np
import pytest

from rollbook.engine.robot.arms import Arms
from rollbook.engine.robot.channel import Channel
from rollbook.engine.robot.kinematics import in_process
from rollbook.engine.robot.observation import Observation
from rollbook.engine.robot.shield import Refused, Shield
from tests.support.arena import TWIN_SIX, Arena

JOINTS, POSE = "left_arm_joint_state", "left_ee_pose"
NEAR_HOME = np.add(TWIN_SIX.arms["left"].home, 0.01)
KINEMATICS = in_process(TWIN_SIX)

pytestmark = pytest.mark.parametrize("at_hand", [None, KINEMATICS], ids=["by the service", "in process"])


async def action_for(service, action_type, at_hand, asked):
    arms = await Arms.start(TWIN_SIX, action_type, service, at_hand)
    observation = Observation.of(Arena(0).observation())
    channel = Channel("name", 0, observation, Shield(arms.rules), lambda: None)
    return channel.shield.admit(await arms.change_for(channel, asked), observation.state)


@pytest.mark.parametrize("given", [JOINTS, POSE])
@pytest.mark.parametrize(("action_type", "sent"), [("joint", JOINTS), ("ee", POSE)])
async def test_joints_or_a_pose_become_the_evaluators_type(service, at_hand, action_type, sent, given):
    same = {JOINTS: NEAR_HOME, POSE: KINEMATICS.fk("left", NEAR_HOME)}
    action = await action_for(service, action_type, at_hand, {given: same[given]})
    assert action[sent] == pytest.approx(same[sent], abs=1e-3) and len(action) == 4


@pytest.mark.parametrize("action_type", ["joint", "ee"])
async def test_a_pose_that_no_joints_reach_is_refused(service, at_hand, action_type):
    with pytest.raises(Refused, match="left_ee_pose: out of reach"):
        await action_for(service, action_type, at_hand, {POSE: [3, 0, 0, 1, 0, 0, 0]})

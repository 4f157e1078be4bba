import asyncio
import random

import numpy as np
import pytest

from rollbook import InputError
from rollbook.engine.robot.bridge import Bridge, EvaluatorSilent
from rollbook.engine.robot.channel import EpisodeOver
from rollbook.engine.robot.observation import Observation
from rollbook.engine.robot.shield import Refused
from tests.support.arena import TWIN_SIX, Arena

JOINTS, GRIPPER = "left_arm_joint_state", "left_ee_joint_state"
HOME = TWIN_SIX.arms["left"].home
NEVER = 1000.0
SOON = 0.001


def seen(joints=HOME):
    state = {JOINTS: joints, "right_arm_joint_state": HOME, GRIPPER: [0], "right_ee_joint_state": [0]}
    return Observation.of({"state": state})


def started(bridge, environment=0, joints=HOME):
    bridge.observe(environment, seen(joints))
    return bridge.started.get_nowait()


async def ticking(channel, opening):
    task = asyncio.create_task(channel.tick({GRIPPER: np.array([opening], np.float32)}))
    await asyncio.sleep(0)
    return task


def openings(chunks):
    return [[float(action[GRIPPER][0]) for action in chunk] for chunk in chunks]


async def test_a_tick_is_one_action_and_ends_with_the_observation_after_it(arms):
    bridge = Bridge(arms, SOON, NEVER)
    channel = started(bridge)
    assert await bridge.next_chunk() == []
    tick = await ticking(channel, 0.5)
    bridge.observe(0, seen())  # the evaluator asks again, and has taken no step
    await asyncio.sleep(0)
    assert not tick.done()
    assert openings([await bridge.next_chunk(), await bridge.next_chunk()]) == [[0.5], []]
    bridge.observe(0, after := seen())
    await tick
    assert channel.observation is after and bridge.started.empty()


async def test_after_a_reset_the_old_driver_changes_nothing_and_the_shield_has_forgotten(arms):
    bridge = Bridge(arms, SOON, NEVER)
    old = started(bridge)
    await ticking(old, 0.5)
    await bridge.next_chunk()
    bridge.observe(0, seen())
    await asyncio.sleep(0)
    unsent = await ticking(old, 0.75)
    bridge.reset(), bridge.reset()
    new = started(bridge, joints=np.ones(6))
    for tick in (unsent, old.tick({})):
        with pytest.raises(EpisodeOver):
            await tick
    bridge.program_over(old.name)
    assert await bridge.next_chunk() == [] and (old.name, new.name) == ("episode-0-env-0", "episode-1-env-0")
    await ticking(new, 0.25)
    assert (await bridge.next_chunk())[0][JOINTS].tolist() == [1] * 6


async def test_after_its_end_an_environment_is_held_wherever_it_is_seen(arms):
    bridge = Bridge(arms, NEVER, NEVER)
    await ticking(started(bridge), 0.5)
    started(bridge, 1)
    await bridge.next_chunks([0])
    bridge.end_episodes({0: 1.0})
    for place in (1, 0.25):
        bridge.observe(0, seen(np.full(6, place)))
        assert (await bridge.next_chunks([0]))[0][0][JOINTS].tolist() == [place] * 6
    assert bridge.environments() == [1]


async def test_a_cancelled_tick_never_leaves(arms):
    bridge = Bridge(arms, SOON, NEVER)
    (await ticking(started(bridge), 0.5)).cancel()
    assert await bridge.next_chunk() == []


async def test_a_tick_is_checked_again_as_it_leaves(arms):
    bridge = Bridge(arms, NEVER, NEVER)
    tick = asyncio.create_task(started(bridge).tick({JOINTS: np.array(HOME)}))
    await asyncio.sleep(0)
    bridge.observe(0, seen(np.ones(6)))
    assert (await bridge.next_chunk())[0][JOINTS].tolist() == [1] * 6
    with pytest.raises(Refused, match="would jump"):
        await tick


@pytest.mark.parametrize("action_type", ["joint", "ee"])
async def test_the_arms_go_home_and_are_then_held(arms, action_type):
    bridge, arena = Bridge(arms, NEVER, NEVER), Arena(0, action_type=action_type)

    def observe():
        state = arena.observation()["state"]  # an evaluator of poses need not report joints
        bridge.observe(0, Observation.of({"state": state | ({JOINTS: None} if action_type == "ee" else {})}))

    async def drive():
        for action in await arms.path(channel, "left", np.add(HOME, 0.3)):
            await channel.tick(await arms.change_for(channel, action))
        away.append(arena.joints("left"))
        bridge.program_over(channel.name)

    observe()
    channel, away = bridge.started.get_nowait(), []
    driving = asyncio.create_task(drive())
    for _ in range(70):
        [action] = await bridge.next_chunk()
        arena.apply(action)
        observe()
    await driving
    assert away[0] == pytest.approx(np.add(HOME, 0.3), abs=0.03) and channel.only_holds
    assert arena.joints("left") == pytest.approx(HOME, abs=0.005)


@pytest.mark.parametrize("action_type", ["ee"])
async def test_a_pose_that_is_not_where_the_kinematics_put_it_is_held_and_never_jumps(arms):
    bridge = Bridge(arms, NEVER, NEVER)
    bridge.observe(
        0, Observation.of({"state": seen().state | {"left_ee_pose": np.ones(7), "right_ee_pose": np.ones(7)}})
    )
    bridge.program_over(bridge.started.get_nowait().name)
    assert (await bridge.next_chunk())[0]["left_ee_pose"][:3].tolist() == [1, 1, 1]


async def test_a_batch_holds_the_others_only_for_an_action(arms):
    bridge = Bridge(arms, SOON, NEVER)
    finished, thinking, acting = (started(bridge, environment) for environment in range(3))
    finished.hold()
    assert await bridge.next_chunks([0, 1, 2]) == [[], [], []]
    await ticking(acting, 0.5)
    assert openings(await bridge.next_chunks([2, 1, 0])) == [[0.5], [0], [0]]
    assert openings(await bridge.next_chunks([0])) == [[0]] and not thinking.ended.is_set()


@pytest.mark.parametrize("seed", range(20))
async def test_environments_that_ask_one_by_one_get_equal_chunks_and_lose_no_action(arms, seed):
    rng, bridge = random.Random(seed), Bridge(arms, SOON, NEVER)
    running, rounds = rng.sample(range(10), 4), 0
    thinks_until = {environment: rng.randrange(6) for environment in running}
    steps_left = {environment: rng.randrange(2, 14) for environment in running}
    taken, drivers = {environment: [] for environment in running}, []

    async def drive(channel):
        for opening in (0.25, 0.5, 0.75):
            while rounds < thinks_until[channel.environment]:
                await asyncio.sleep(0)
            await channel.tick({GRIPPER: np.array([opening], np.float32)})
            thinks_until[channel.environment] = rounds + rng.choice([0, 0, 3])
        channel.hold()

    while running := [environment for environment in running if steps_left[environment]]:
        chunks = []
        for environment in running:
            bridge.observe(environment, seen())
            drivers += [] if bridge.started.empty() else [asyncio.create_task(drive(bridge.started.get_nowait()))]
            chunks.append(await bridge.next_chunk())
        assert len({*map(len, chunks)}) == 1
        for environment, chunk in zip(running, openings(chunks), strict=True):
            taken[environment] += chunk
            steps_left[environment] -= len(chunk)
        rounds += 1
        assert rounds < 100
    for driver in drivers:
        driver.cancel()
    for sequence in taken.values():
        changes = [opening for opening in dict.fromkeys(sequence) if opening]
        assert changes == [0.25, 0.5, 0.75][: len(changes)]
    assert any(any(sequence) for sequence in taken.values())


async def test_only_an_evaluator_that_asks_nothing_is_silent(arms):
    bridge = Bridge(arms, NEVER, 0.01)
    dropped, _ = started(bridge, 0), started(bridge, 1)
    asking = asyncio.create_task(bridge.next_chunks([1]))
    waiting = asyncio.create_task(bridge.while_evaluator_speaks(dropped.tick({})))
    assert not (await asyncio.wait([waiting], timeout=0.05))[0]
    asking.cancel()
    with pytest.raises(EvaluatorSilent):
        await waiting


async def test_closing_wakes_both_sides_and_starts_nothing_more(arms):
    bridge = Bridge(arms, NEVER, NEVER)
    tick = await ticking(started(bridge, 0), 0.5)
    started(bridge, 1)
    asking = asyncio.create_task(bridge.next_chunks([0, 1]))
    await asyncio.sleep(0)
    bridge.close()
    assert await asking == [[], []] and isinstance(tick.exception(), EpisodeOver)
    bridge.observe(0, seen())
    assert bridge.started.empty() and await bridge.next_chunk() == []


def test_an_observation_keeps_the_contract_and_nothing_else():
    image = np.zeros((2, 2, 3), np.uint8)
    given = {
        "instructions": ["Stack them.", "Pile them up."],
        "extra_info": {"detailed_instruction": "Blue first.", "step_limit": 500},
        "additional_info": {"frequency": 30, "task_name": "stack"},
        "task_name": "stack",
        "env_idx": np.int64(3),
        "vision": {"cam_head": {"color": image, "segmentation": image, "shape": (2, 2)}},
        "state": {"arm_joint_state": [1], "bowl_pose": [2], "mobile": {"base_twist": [3], "goal": [4]}},
    }
    observation = Observation.of(given)
    assert observation.contract == {
        "instructions": ["Stack them.", "Pile them up."],
        "extra_info": {"detailed_instruction": "Blue first."},
        "additional_info": {"frequency": 30},
        "env_idx": 3,
        "vision": {"cam_head": {"color": image, "shape": [2, 2]}},
        "state": {"arm_joint_state": [1], "mobile": {"base_twist": [3]}},
    }
    assert observation.prompt == "Stack them.\n\nPile them up.\n\nBlue first."


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ([], "it should be a dict"),
        ({"state": {"ee_pose": "up"}}, "state.ee_pose should be an array"),
        ({"vision": {"cam": {"color": [[1], []]}}}, "vision.cam.color should be an array"),
        ({"env_idx": "one"}, "should be a whole number"),
    ],
)
def test_an_unreadable_observation_names_its_place(given, cause):
    with pytest.raises(InputError, match=cause):
        Observation.of(given)

"""On Gymnasium's own environments, and on a text one that a project registers."""

import json
import re
import sys

import gymnasium
import pytest

from rollbook.engine.envs.gym_text import Choices
from rollbook.schemas.errors import ConfigurationError

ECHO = """
    import gymnasium
    class Env(gymnasium.Env):
        observation_space = action_space = gymnasium.spaces.Text(4)
        def __init__(self, mark=""):
            self.mark = mark
        def reset(self, *, seed=None, options=None):
            return f"Level {options['level']}", {}
        def step(self, action):
            return action + self.mark, 1, False, False, {}
    gymnasium.register(f"{__name__}-v0", Env)
"""


@pytest.fixture
def registered(project):
    def registered(id, **settings):
        project.configure(agents={"reader": {"env": {"kind": "gymnasium", "id": id, **settings}}})

    return registered


def env_calls(steps):
    return [step.env for step in steps if step.env]


async def test_a_reply_that_is_no_action_is_told_so_and_moves_nothing(registered, play, isolated):
    registered("FrozenLake-v1", options={"is_slippery": False}, invalid_reward=-0.5, isolated=isolated)
    callback, steps = await play("Hmm.", "4", "Not 0, but 2.", "1")
    request = "Reply with one action: a number from 0 to 3."
    assert [each.observation for each in env_calls(steps)] == [
        f"[red:S]FFF\nFHFH\nFFFH\nHFFG\n\n{request}",
        *[f"That is not an action. {request}"] * 2,
        "  (Right)\nS[red:F]FF\nFHFH\nFFFH\nHFFG",
        "  (Down)\nSFFF\nF[red:H]FH\nFFFH\nHFFG",
    ]
    assert (callback.outcome.end_reason, callback.outcome.turn_rewards) == ("terminated", [-0.5, -0.5, 0, 0])


async def test_taxis_colours_are_named_and_its_time_limit_truncates(registered, play):
    registered(max(id for id in gymnasium.registry if id.startswith("Taxi-")), options={"max_episode_steps": 2})
    callback, steps = await play("0")
    first = env_calls(steps)[0].observation
    assert sorted(re.findall(r"\[(\w+):", first)) == ["blue", "magenta", "yellow"] and "\x1b" not in first
    assert (callback.outcome.end_reason, callback.outcome.reward) == ("truncated", -2)


async def test_without_a_picture_the_observation_is_json(registered, play):
    registered("Blackjack-v1", actions=["stick", "hit"])
    callback, steps = await play("Stick!")
    assert len(json.loads(env_calls(steps)[-1].observation)) == 3 and callback.outcome.end_reason == "terminated"


async def test_text_passes_through_a_projects_own_registered_environment(env, registered, play, isolated):
    name = env(ECHO)
    registered(f"{name}:{name}-v0", options={"mark": "!", "max_episode_steps": 1}, isolated=isolated)
    callback, steps = await play("Go north, 2 steps", metadata={"reset_options": {"level": 7}})
    assert [each.observation for each in env_calls(steps)] == ["Level 7", "Go north, 2 steps!"]
    assert callback.outcome.end_reason == "truncated"


async def test_a_class_of_gymnasiums_needs_no_registration(project, play):
    project.configure(agents={"reader": {"env": "gymnasium.envs.toy_text:CliffWalkingEnv", "max_turns": 1}})
    callback, steps = await play("1")
    assert callback.outcome.reward == -100 and "x  C  C" in env_calls(steps)[-1].observation


@pytest.mark.parametrize(
    ("reply", "action"),
    [
        ("Not left. I GO UP", 2),
        ("go up left", 0),
        ("left, to row 2", -1),
        ("upset, leftover", None),
        (r"\boxed{-1}", -1),
        ("**1**.", 1),
        ("1.5", None),
        ("1 or 3", None),
        ("9" * 5000, None),
    ],
    ids=lambda value: str(value)[:20],
)
def test_the_last_action_that_a_reply_mentions_is_taken(reply, action):
    assert Choices(range(-1, 3), ["left", "up left", "c++", "up"]).read(reply) == action


@pytest.mark.parametrize(
    ("id", "settings", "cause"),
    [
        ("FrozenLak-v1", {}, "Did you mean: `FrozenLake`"),
        ("absent:Game-v0", {}, "No module named 'absent'"),
        ("FrozenLake-v1", {"options": {"slippery": False}}, "unexpected keyword argument 'slippery'"),
        ("FrozenLake-v1", {"actions": ["left"]}, "has 4 actions, and `actions` names 1"),
        ("Pendulum-v1", {}, "can be read only as Text or Discrete"),
    ],
)
async def test_what_cannot_be_played_is_refused_at_start_up(registered, play, id, settings, cause):
    registered(id, **settings)
    with pytest.raises(ConfigurationError, match=rf"agents\.reader\.env: {id} .*{cause}"):
        await play()


async def test_without_gymnasium_the_error_says_how_to_get_it(registered, play, monkeypatch):
    registered("FrozenLake-v1")
    monkeypatch.setitem(sys.modules, "gymnasium", None)
    with pytest.raises(ConfigurationError, match="pip install gymnasium"):
        await play()

"""An episode is cut after some of its steps, and its state is rebuilt from its recorded actions."""

import sys

from rollbook.engine.engine import open_engine
from rollbook.engine.gateway.recording import Recording
from rollbook.engine.journal import Oversight
from tests.support.episodes import run_episode
from tests.support.scripted import call

DICE = """
    LENGTH, BONUS = 3, 0
    class Env:
        def reset(self, seed):
            self.dice, self.moves = random.Random(seed), []
            return f"Roll {self.dice.random()}"
        def step(self, action):
            assert len(self.moves) < LENGTH
            self.moves.append(action)
            return f"{self.moves} {self.dice.random()}", self.dice.random() + BONUS, len(self.moves) == LENGTH
"""


def resumed(engine, turns, steps):
    return run_episode(engine, *turns, oversight=Oversight(Recording([steps])))


async def test_a_game_cut_anywhere_ends_as_it_would_have_and_repeats_no_call(env, project, model, isolated):
    env(DICE, agent={"tools": ["write"]}, isolated=isolated)
    turns = "a", call("write", path="a", content="b"), "b", "c"
    async with open_engine(project.config) as engine:
        whole, steps = await run_episode(engine, *turns)
        for cut in range(1, len(steps) + 1, 3 if isolated else 1):
            model.exchanges.clear()
            callback, again = await resumed(engine, turns, steps[:cut])
            assert len(model.exchanges) == sum(step.model is not None for step in steps[cut:])
            assert [step.env for step in again] == [step.env for step in steps]
            assert all(step.replayed for step in again[:cut] if step.env)
            assert callback.traces[0].response_ids.tolist() == whole.traces[0].response_ids.tolist()
            assert (callback.outcome.turn_rewards, callback.outcome.changed_steps) == (whole.outcome.turn_rewards, 0)


async def test_what_comes_out_otherwise_is_a_change_and_the_record_stands(env, project):
    name = env(DICE)
    async with open_engine(project.config) as engine:
        whole, steps = await run_episode(engine, "a")
        sys.modules[name].BONUS = 10
        callback, again = await resumed(engine, "a", steps[:3])
        assert [step.changed for step in again] == [False, False, True, False, False, False, False]
        first, second, _ = whole.outcome.turn_rewards
        assert callback.outcome.turn_rewards[:2] == [first, second + 10]

        sys.modules[name].LENGTH, sys.modules[name].BONUS = 1, 0
        callback, _ = await resumed(engine, "a", steps)
        assert (callback.outcome.reward, callback.outcome.changed_steps) == (whole.outcome.reward, 3)
        callback, _ = await resumed(engine, "a", steps[:3])
        assert callback.outcome.end_reason == "env_error" and "ended sooner" in callback.outcome.error

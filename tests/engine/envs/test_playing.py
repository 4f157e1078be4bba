"""What a sound environment is given, and what becomes of what it returns."""

import json

import pytest

from rollbook.engine.engine import open_engine
from rollbook.schemas.errors import ConfigurationError
from tests.support.episodes import run_episode
from tests.support.exactness import assert_exact
from tests.support.scripted import call, script
from tests.support.tiny_tokenizer import END, decode


def env_calls(steps):
    return [(step.env.observation, step.env.reward, step.env.ended) for step in steps if step.env]


async def test_observations_are_the_users_turns_and_rewards_stay_with_their_turns(env, play, model, notes, isolated):
    env(agent={"tools": ["write"]}, isolated=isolated)
    turns = (
        "'warm', 0.25, False",
        call("write", path="a", content="b"),
        "'<|im_end|>', None, 0",
        "'fare' + 'well', 2, 1",
    )
    callback, steps = await play(*turns, metadata={"reset": "print('noise') or 'Begin.'"})
    outcome = callback.outcome
    assert (outcome.end_reason, outcome.reward, outcome.tool_calls) == ("terminated", 2.25, 1)
    assert outcome.turn_rewards == [0.25, None, None, 2]
    assert [each[0] for each in env_calls(steps)] == ["Begin.", "warm", "<|im_end|>", "farewell"]
    assert_exact(callback, steps, model.exchanges)
    [trace] = callback.traces
    text = decode([*trace.prompt_ids.tolist(), *trace.response_ids.tolist()])
    assert f"user\n{script(*turns)}\n\nBegin.<|im_end|>" in text and "user\nwarm<|im_end|>" in text
    assert "farewell" not in text
    assert [step.model for step in steps if step.model][-1].context_ids.tolist().count(END) == 1
    assert notes() == ["closed t"]


async def test_the_last_turn_is_stepped_and_rewarded(env, play):
    env(agent={"max_turns": 2})
    outcome = (await play("'on', 1, False"))[0].outcome
    assert (outcome.status, outcome.end_reason, outcome.turn_rewards) == ("COMPLETED", "max_turns", [1, 1])


async def test_the_first_observation_follows_a_tools_result_as_a_turn_of_its_own(env, play, model):
    env()
    calls = [{"function": {"name": "look", "arguments": {}}}]
    prompt = [
        {"role": "user", "content": "Hi"},
        {"role": "assistant", "tool_calls": calls},
        {"role": "tool", "content": "Seen."},
    ]
    _, steps = await play(prompt=prompt, metadata={"reset": "task.prompt[-1]['role'].upper()"})
    assert json.loads(steps[1].model.messages_json)[-1] == {"role": "user", "content": "TOOL"}


async def test_every_accepted_shape_is_read(env, project, isolated):
    imports = "import numpy as np; from argparse import Namespace; from collections import namedtuple"
    env(f"{imports}\nclass Env(Obedient):\n    step = lambda self, action: eval(action)", isolated=isolated)
    going_on = {
        "np.str_('a'), np.float32(0.5), np.False_": ("a", 0.5, None),
        "[{'é': np.arange(2)}, np.int64(3), 0]": ('{"é": [0, 1]}', 3, None),
        "np.eye(1), True, False, False, {}": ("[[1.0]]", 1, None),
        "'', None, False, {}": ("", None, None),
        "dict(obs='a', reward=1, done=False, extra=2)": ("a", 1, None),
        "namedtuple('Result', 'observation done reward')('a', False, 1)": ("a", 1, None),
        "[dict(role='user', content=text) for text in 'ab'], 0, False": ("a\n\nb", 0, None),
    }
    endings = {
        "None, 1, np.True_": ("", 1, "terminated"),
        "'a', 0, False, True, {}": ("a", 0, "truncated"),
        "dict(observation='a', reward=0, done=True, truncated=True)": ("a", 0, "truncated"),
        "Namespace(observation='a', reward=0, terminated=True)": ("a", 0, "terminated"),
        "'a', 0, True, True, None": ("a", 0, "terminated"),
        "'a', 0, True, {'TimeLimit.truncated': True}": ("a", 0, "truncated"),
    }
    async with open_engine(project.config) as engine:
        for ending, last in endings.items():
            callback, steps = await run_episode(engine, *going_on, ending, metadata={"reset": "['x'], {'secret': 1}"})
            assert env_calls(steps) == [('["x"]', None, None), *going_on.values(), last]
            assert callback.outcome.end_reason == last[2]


@pytest.mark.parametrize(
    ("reset", "shown"),
    [
        ("dict(observation='a', info={'secret': 1})", "a"),
        ("dict(observation='a', moves=2)", '{"observation": "a", "moves": 2}'),
        ("dict(role='user', content='a')", "a"),
        ("dict(role='wolf', content='a')", '{"role": "wolf", "content": "a"}'),
        ("task['id'] + task.get('id') + task.id", "ttt"),
    ],
)
async def test_reset_may_name_its_parts_and_read_its_task_as_a_dict(env, play, reset, shown):
    env()
    _, steps = await play("'', 0, True", metadata={"reset": reset})
    assert steps[0].env.observation == shown


async def test_only_the_named_parts_of_the_info_are_shown(env, play):
    env(show_info=["board", "moves"])
    turns = "'a', 0, False, False, {'moves': ['up'], 'secret': 1, 'board': 'x.o'}", "'b', 0, True"
    _, steps = await play(*turns, metadata={"reset": "None, {'board': '...'}"})
    assert [each[0] for each in env_calls(steps)] == ["...", 'a\n\nx.o\n\nmoves: ["up"]', "b"]


@pytest.mark.parametrize("seed", ["episode", "task"])
async def test_the_seed_comes_from_the_episode_or_its_task(env, project, seed):
    env(seed=seed)
    async with open_engine(project.config) as engine:

        async def seed_of(**which):
            _, steps = await run_episode(engine, "'', 0, True", metadata={"reset": "str(seed)"}, **which)
            return int(steps[0].env.observation)

        first = await seed_of()
        assert 0 <= first < 2**31 and first == await seed_of()
        assert (first == await seed_of(sample=1)) == (seed == "task")
        assert first not in (await seed_of(id="other"), await seed_of(seed=1))


@pytest.mark.parametrize(
    ("parameters", "metadata", "given"),
    [
        ("", {}, {}),
        ("*, seed=None, options='unset'", {}, {"seed": True, "options": "unset"}),
        ("options", {}, {"options": None}),
        ("options=None", {"reset_options": {"level": 2}}, {"options": {"level": 2}}),
        ("**more", {}, {"more": ["seed"]}),
        ("**more", {"reset_options": {}}, {"more": ["options", "seed"]}),
    ],
)
async def test_reset_is_given_what_it_declares(env, play, parameters, metadata, given):
    env(f"""
        class Env:
            def reset(self, {parameters}):
                plain = dict(seed=lambda seed: type(seed) is int, more=sorted, options=lambda options: options)
                return {{name: plain[name](value) for name, value in locals().items() if name in plain}}
            step = Obedient.step
    """)
    _, steps = await play("'', 0, True", metadata=metadata)
    assert json.loads(steps[0].env.observation) == given


async def test_an_episode_has_its_own_task_and_options(env, project):
    source = """
        class Env:
            def __init__(self, seen):
                self.seen = seen
            def reset(self, task):
                self.seen.append(task.answer.pop())
                return [task.id, task.prompt[:3], task.metadata.pop("key"), self.seen]
            step = Obedient.step
    """
    env(source, agent={"reward": "contains"}, options={"seen": []})
    async with open_engine(project.config) as engine:
        for _ in range(2):
            callback, steps = await run_episode(engine, "'yes', 0, True", answer=["yes"], metadata={"key": 1})
            assert json.loads(steps[0].env.observation) == ["t", "SAY", 1, ["yes"]]
            assert callback.outcome.reward == 1


@pytest.mark.parametrize("kind", ["def", "async def"])
async def test_all_calls_are_made_in_one_thread_and_on_one_loop(env, play, notes, kind, isolated):
    source = f"""
        where = asyncio.get_running_loop if {kind != "def"} else threading.current_thread
        class Env:
            def __init__(self):
                self.base, self.place = sqlite3.connect(":memory:"), where()
            {kind} reset(self):
                self.base.execute("CREATE TABLE moves (move)")
            {kind} step(self, action):
                count = self.base.execute("INSERT INTO moves VALUES (?)", [action]).lastrowid
                return "on", where() is self.place, count == 3
            {kind} close(self):
                self.base.close()
                note(where() is self.place)
    """
    env(source, isolated=isolated)
    callback, _ = await play("move")
    assert (callback.outcome.reward, notes()) == (3, ["True"])


async def test_an_isolated_episode_has_its_own_seeded_globals(env, project):
    env("import numpy as np\nclass Env(Obedient):\n    step = lambda self, action: eval(action)", isolated=True)
    turn = "[random.random(), np.random.rand(), hash('a')], 0, True"
    async with open_engine(project.config) as engine:
        runs = [await run_episode(engine, turn, sample=sample) for sample in (0, 0, 1)]
    first, again, other = (json.loads(steps[-1].env.observation) for _, steps in runs)
    assert first == again and first[0] != other[0] and first[1] != other[1]


async def test_a_function_may_make_the_environment_and_is_given_the_id(env, play):
    source = """
        def Env(name, *, mark):
            return type("Made", (), {"reset": lambda self: name + mark, "step": Obedient.step})()
    """
    env(source, id="game:Maze-v0", options={"mark": "!"})
    assert (await play("'', 0, True"))[1][0].env.observation == "game:Maze-v0!"


@pytest.mark.parametrize(
    ("source", "settings", "cause"),
    [
        ("import absent_package", {}, "No module named 'absent_package'"),
        ("", {}, "has no attribute 'Env'"),
        ("Env = Obedient()", {}, "should be a class, or a function"),
        ("class Env:\n    def reset(self): ...", {}, r"has no method `step`\. Write `reset"),
        ("class Env(Obedient):\n    def __init__(self, seed): ...", {}, "`seed` and `task` are given to `reset`"),
        ("class Env(Obedient):\n    def reset(self, level): ...", {}, "`reset` can be given .* 'level'"),
        ("class Env(Obedient):\n    def reset(): ...", {}, "`reset` has no `self`"),
        ("class Env(Obedient):\n    def step(self): ...", {}, r"should have `step\(self, action\)`"),
        ("class Env(Obedient):\n    def close(self, how): ...", {}, r"should have `close\(self\)`"),
        ("Env = Obedient", {"options": {"size": 3}}, r"env\.options: .* 'size'"),
        ("Env = Obedient", {"actions": ["up"]}, "has no Discrete action space"),
        ("def Env(): ...", {}, "made a NoneType, which has no method `reset`"),
        ("def Env(): return {}['maze']", {}, r"raised KeyError: 'maze', at mine_\w+\.py:\d+"),
    ],
)
async def test_an_unusable_environment_stops_the_worker_before_any_episode(env, play, source, settings, cause):
    env(source, **settings)
    with pytest.raises(ConfigurationError, match=rf"rollbook\.yaml: agents\.reader\.(?=env).*{cause}"):
        await play()

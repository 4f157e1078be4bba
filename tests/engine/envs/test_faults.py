"""An environment that raises, hangs or returns nonsense ends its own episode, and is closed once."""

import asyncio
import sys
import threading

import pytest

from rollbook.engine.engine import open_engine
from rollbook.engine.envs import opening
from tests.support.episodes import run_episode
from tests.support.project import processes_with, unique_number, wait_until
from tests.support.scripted import follow_script, refusal

WIN = "'won', 1, True"
NONSENSE = {
    "1 / 0": "raised ZeroDivisionError: division by zero, at mine_",
    "sys.exit(3)": "raised SystemExit: 3",
    "fail(KeyboardInterrupt)": "raised KeyboardInterrupt",
    "fail(asyncio.CancelledError)": "CancelledError",
    "next(iter(()))": "raised StopIteration",
    "fail(ValueError(chr(0xD800) * 9999))": "raised ValueError: ???",
    "None": "returned None, and should return (observation, reward, done) or",
    "'abc'": "returned 'abc', and should return",
    "'a', 1": "returned ('a', 1), and should return",
    "'a', 1, False, False": "and should return",
    "'a', float('nan'), False": "the reward nan, which is neither a finite number nor None",
    "'a', 1e300, False": "the reward 1e+300, which is too large",
    "(c for c in 'abc')": "returned <generator>, and should return",
    "dict(observation='a', score=1, done=True)": "or a dict with those keys",
    "dict(observation='a', reward=1, done='no')": "returned 'no' for `done`",
    "[dict(role='system', content='a')], 1, False": "a message with the role 'system'",
    "'a', 10**9999, False": "the reward <int>" if sys.version_info < (3, 13, 6) else "the reward <int instance with",
    "'a', '1', False": "the reward '1'",
    "'a', [1], False": "the reward [1]",
    "'a', 1j, False": "the reward 1j",
    "'a', 1, 'no'": "returned 'no' for `done`",
    "'a', 1, False, None, {}": "returned None for `truncated`",
    "None, 1, False": "the observation None, which is not text",
    "7, 1, False": "the observation 7",
    "b'a', 1, False": "the observation b'a'",
    "object(), 1, True": "the observation <object>",
    "{'a': {1}}, 1, False": "is not JSON: it holds {1}",
    "[float('inf')], 1, False": "is not JSON",
    "'a' * 1_000_001, 1, False": "1,000,001 characters, and the limit is 1,000,000",
    "'a' + chr(0xDC00), 1, False": "a lone surrogate at character 1",
}


async def outcomes_of(project, turns, **row):
    """Side by side, each as a task of its own."""
    async with open_engine(project.config) as engine:
        runs = [run_episode(engine, *each, id=f"t{number}", **row) for number, each in enumerate(turns)]
        return [callback.outcome for callback, _ in await asyncio.gather(*runs)]


def closed_once(notes, count):
    return sorted(notes()) == sorted(f"closed t{number}" for number in range(count))


async def until(condition):
    await asyncio.to_thread(wait_until, condition)


async def test_nonsense_ends_its_own_episode_with_its_cause_and_no_reward(env, project, notes, isolated):
    env(isolated=isolated)
    faults = dict([*NONSENSE.items()][:: 5 if isolated else 1])
    *failed, sound = await outcomes_of(project, [*(("'on', 1, False", fault) for fault in faults), [WIN]])
    for outcome, cause in zip(failed, faults.values(), strict=True):
        assert (outcome.status, outcome.end_reason, outcome.reward) == ("ERROR", "env_error", None)
        assert outcome.error.startswith("step of mine_") and cause in outcome.error and len(outcome.error) < 700
    assert (sound.end_reason, sound.reward) == ("terminated", 1)
    assert closed_once(notes, len(faults) + 1)


@pytest.mark.parametrize("reset", ["1 / 0", "'a', 1, False", "'a', 'b'", "5"])
async def test_a_bad_reset_costs_no_model_call(env, play, model, notes, reset):
    env()
    outcome = (await play(WIN, metadata={"reset": reset}))[0].outcome
    assert outcome.end_reason == "env_error" and outcome.error.startswith("reset of mine_")
    assert (model.exchanges, notes()) == ([], ["closed t"])


async def test_reset_options_that_nothing_would_read_are_a_fault(env, play):
    env("class Env:\n    reset = lambda self: None\n    step = Obedient.step")
    assert "takes no `options`" in (await play(WIN, metadata={"reset_options": {}}))[0].outcome.error


async def test_a_constructor_that_raises_ends_its_episode(env, play, isolated):
    env("class Env(Obedient):\n    def __init__(self):\n        raise OSError('no disk')", isolated=isolated)
    outcome = (await play(WIN))[0].outcome
    assert outcome.end_reason == "env_error" and ":Env raised OSError: no disk" in outcome.error


@pytest.mark.parametrize("kind", ["def", "async def"])
async def test_a_hung_call_times_out_alone_and_no_loop_is_left_spinning(env, project, notes, kind, isolated):
    source = f"""
        RELEASED = threading.Event()
        class Env(Obedient):
            {kind} step(self, action):
                result = eval(action)
                return {"await result if asyncio.iscoroutine(result) else" if kind != "def" else ""} result
            {kind} close(self):
                Obedient.close(self)
    """
    name = env(source, timeout=1.5, isolated=isolated)
    hangs = ["spin()", "RELEASED.wait()", *["asyncio.sleep(999)"] * (kind != "def")]
    *hung, sound = await outcomes_of(project, [[turn] for turn in (*hangs, WIN)])
    assert {(each.end_reason, each.reward, each.error) for each in hung} == {
        ("env_timeout", None, f"step of {name}:Env ran past `env.timeout`, 1.5 s")
    }
    assert sound.reward == 1
    sys.modules[name].RELEASED.set()
    await until(lambda: not any(thread.name == "rollbook-env" for thread in threading.enumerate()))
    assert closed_once(notes, len(hangs) + 1)


async def test_it_is_closed_after_a_model_error_and_the_agents_timeout(env, project, model, notes, isolated):
    env(agent={"timeout": 2}, isolated=isolated)
    model.respond = lambda request: refusal(400, "no")
    [outcome] = await outcomes_of(project, [[WIN]])
    assert (outcome.end_reason, notes()) == ("model_error", ["closed t0"])
    model.respond, model.holds = follow_script, lambda request: True
    [outcome] = await outcomes_of(project, [[WIN]])
    assert (outcome.end_reason, notes()) == ("timeout", ["closed t0"] * 2)


@pytest.mark.parametrize("method", ["__init__", "reset"])
async def test_a_call_that_a_stop_cuts_off_may_finish_before_the_close(env, project, notes, method, isolated):
    source = f"""
        class Env:
            reset = step = lambda self, seed=0: None
            def {method}(self):
                note("began")
                while "go" not in (Path(__file__).parent / "notes").read_text():
                    time.sleep(0.01)
                note("ended")
            def close(self):
                note("closed")
    """
    env(source, isolated=isolated)
    async with open_engine(project.config) as engine:
        episode = asyncio.create_task(run_episode(engine, WIN))
        await until(notes)
        episode.cancel()
        await asyncio.sleep(0)
        with (project.folder / "notes").open("a") as file:
            file.write("go\n")
    assert notes() == ["began", "go", "ended", "closed"]
    await asyncio.wait([episode])


@pytest.mark.parametrize("close", ["1 / 0", "sys.exit()", "spin()"])
async def test_a_bad_close_loses_no_episode(env, project, notes, caplog, close, isolated):
    env(timeout=1 if close == "spin()" else 60, isolated=isolated)
    [outcome] = await outcomes_of(project, [[WIN]], metadata={"close": close})
    assert (outcome.end_reason, outcome.reward, notes()) == ("terminated", 1, ["closed t0"])
    assert "close of mine_" in caplog.text


async def test_a_slow_close_outlasts_neither_its_episode_nor_its_agents_timeout(env, project, notes, monkeypatch):
    monkeypatch.setattr(opening, "_EPISODES_PATIENCE", 1.5)
    source = """
        RELEASED = threading.Event()
        class Env(Obedient):
            def close(self):
                RELEASED.wait()
                note("closed")
    """
    name = env(source, agent={"timeout": 1})
    async with open_engine(project.config) as engine:
        callback, _ = await run_episode(engine, WIN)
        assert (callback.outcome.reward, notes()) == (1, [])
        sys.modules[name].RELEASED.set()
    assert notes() == ["closed"]


async def test_an_isolated_crash_ends_its_own_episode_and_leaves_no_process(env, project):
    env(isolated=True)
    number = unique_number()
    start = f"str(subprocess.Popen(['sleep', '{number}'])), 0, False"
    crashes = "os._exit(0)", "os.kill(os.getpid(), signal.SIGSEGV)"
    exited, crashed, sound = await outcomes_of(project, [(start, turn) for turn in (*crashes, WIN)])
    assert (exited.end_reason, crashed.end_reason, sound.end_reason) == ("env_error", "env_error", "terminated")
    assert "exited with status 0" in exited.error and "died of signal 11" in crashed.error
    await until(lambda: not processes_with(number))


async def test_the_longest_observation_crosses_from_an_isolated_episode(env, play):
    env(isolated=True)
    _, steps = await play("chr(0x1F600) * 1_000_000, 1, True")
    assert len(steps[-1].env.observation) == 1_000_000

from types import SimpleNamespace

import pytest

from rollbook.engine.rewards import Grade, Grader, GradingFailed, Submission
from tests.support.grading import (
    forgetting_modules,  # noqa: F401
    write_module,
)

TURNS = [{"role": "assistant", "content": text} for text in ("a", "bb", "cccc")]
SOURCE = """
import itertools, numpy
def lengths(s): return [len(turn["content"]) for turn in s.turns]
def last(s): return (None, None, 1)
async def array(s): return numpy.ones(3)
def lazy(s): yield from lengths(s)
def nothing(s): return None
def short(s): return [1, 2]
def endless(s): return itertools.count()
def number(s): return 3
def text(s): return "123"
def keyed(s): return {0: 1, 1: 1, 2: 1}
def nan(s): return [1, float("nan"), 1]
def huge(s): return [1e308] * 3
class Game:
    def reset(self): ...
    def step(self, action): ...
"""


@pytest.fixture
def grade(project):
    write_module(project, SOURCE)

    def grade(reward, scope=None, **agent):
        project.configure(agents={"reader": {"reward": reward, **agent}})
        return Grader(project.config, "reader").grade(Submission("cccc", "c", {}, {}, turns=TURNS), scope)

    return grade


def per_turn(name, **settings):
    return {"kind": f"grading:{name}", "per": "turn", **settings}


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("lengths", Grade(7, {}, [1, 2, 4])),
        ("lazy", Grade(7, {}, [1, 2, 4])),
        ("array", Grade(3, {}, [1, 1, 1])),
        ("last", Grade(1, {}, [None, None, 1])),
        ("nothing", Grade(None, {}, [None] * 3)),
    ],
)
async def test_its_score_is_the_sum_of_its_turns(grade, name, expected):
    assert await grade(per_turn(name)) == expected


async def test_turns_get_the_weighted_sum_of_the_parts_and_the_environment(grade):
    parts = ["contains", per_turn("lengths", weight=0.5), per_turn("last", weight=-1), per_turn("array", weight=0)]
    scope = SimpleNamespace(env_rewards={0: 10.0})
    graded = await grade([*parts, {"kind": "env", "weight": 2}], scope, env="grading:Game")
    assert graded == Grade(23.5, {"contains": 1, "lengths": 7, "last": 1, "array": 3, "env": 10}, [20.5, 1, 1])
    assert (await grade([parts[0], parts[3]])).turns is None


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("short", "returned too few values. It should return a list of 3"),
        ("endless", "returned too many values"),
        *((name, "and not a list of 3, with a number or None for each turn") for name in ("number", "text", "keyed")),
        ("nan", "neither a finite number nor None"),
        ("huge", "is not finite"),
    ],
)
async def test_anything_else_is_a_failed_grade(grade, name, cause):
    with pytest.raises(GradingFailed, match=cause):
        await grade(per_turn(name))

"""released.txt only grows. `python -m tests.docs.released` prints today's lines, to add the new ones from."""

import ast
from pathlib import Path

import pytest

from tests.docs.released import surface

RELEASED = Path(__file__).with_name("released.txt").read_text().splitlines()


def parameters(text):
    """Those that may be given by place, in order, and then all of them, each with its default."""
    given = ast.parse(f"def f({text or ')'}: ...").body[0].args
    placed = [each.arg for each in (*given.posonlyargs, *given.args)]
    defaults = [*[None] * (len(placed) - len(given.defaults)), *given.defaults, *given.kw_defaults]
    names = [*placed, *(each.arg for each in given.kwonlyargs)]
    every = {name: default and ast.unparse(default) for name, default in zip(names, defaults, strict=True)}
    return placed, every | {mark: "" for mark, rest in (("*", given.vararg), ("**", given.kwarg)) if rest}


def still_serves(now, then):
    (placed, every), (placed_then, every_then) = parameters(now), parameters(then)
    added = every.keys() - every_then.keys()
    keeps_all = placed[: len(placed_then)] == placed_then and every_then.items() <= every.items()
    return keeps_all and all(every[name] is not None for name in added)


def test_all_that_was_released_can_be_used_as_it_was():
    today = dict(line.partition("(")[::2] for line in surface())
    released = [line.partition("(")[::2] for line in RELEASED]
    assert [name for name, then in released if name not in today or not still_serves(today[name], then)] == []


def test_nothing_becomes_public_by_accident():
    assert [line for line in surface() if line not in RELEASED] == []


@pytest.mark.parametrize(
    ("now", "serves"),
    [
        ("a, b=1, *, c=2)", True),
        ("a, b=1, d=0, *, e=None, c=2)", True),
        ("a, b=1, c=2)", True),
        ("a, b=2, *, c=2)", False),
        ("a, d=0, b=1, *, c=2)", False),
        ("a, *, b=1, c=2)", False),
        ("a, b=1, *, c=2, d)", False),
        ("a, b=1)", False),
    ],
)
def test_only_optional_parameters_may_be_added(now, serves):
    assert still_serves(now, "a, b=1, *, c=2)") == serves

import copy

import pytest

from rollbook.engine.tools.builtin import TOOLS
from rollbook.pins.approved import Claim
from rollbook.pins.differences import explain
from rollbook.pins.recorded import tail_claims
from tests.support.events import trace


def prompt_changes(new, *approved):
    claim, *others = (Claim.of_text("system_prompt_hash", text) for text in (new, *approved))
    return explain(claim, others)[1:]


@pytest.mark.parametrize(
    ("new", "shown"),
    [
        ("one\r\ntwo", "+one\\r"),
        ("one\ntwo\n", "first at line 2, column 4: 'two' is now 'two\\n'"),
        ("one\ntw\u043e", "first at line 2, column 3: 'two' is now 'tw\\u043e'"),
        ("one\n\u200btwo", "+\\u200btwo"),
        ("one\ntwo\x1b[2J", "+two\\x1b[2J"),
    ],
)
def test_what_cannot_be_seen_is_spelt_out(new, shown):
    lines = prompt_changes(new, "one\ntwo")
    assert shown in lines and all(line.isprintable() for line in lines)


def test_the_nearest_text_is_chosen_and_a_long_difference_is_cut():
    assert prompt_changes("a b\nc d\nX", "p\nq", "a b\nc d\nY", "r")[1:] == ["@@ -2,2 +2,2 @@", " c d", "-Y", "+X"]
    lines = prompt_changes("new\n" * 5000 + "x" * 10**6, "old")
    assert lines[-1] == "and more" and len("".join(lines)) < 10_000


def test_a_tool_is_named_with_the_part_that_changed():
    old = [TOOLS[name].schema for name in ("read", "search_case", "bash")]
    new = copy.deepcopy([*old[:2], TOOLS["write"].schema])
    new[1]["function"]["parameters"]["properties"]["k"]["type"] = "number"
    lines = explain(Claim.of_json("tool_roster_hash", new), [Claim.of_json("tool_roster_hash", old)])
    assert lines[1:3] == [
        'tool search_case: parameters.properties.k.type: was "integer", is now "number"',
        "tool bash: removed",
    ]
    assert lines[3].startswith("tool write: added") and len(lines) == 4


def test_numbers_that_python_calls_equal_still_differ():
    old, new = (Claim.of_json("settings_hash", {"a": [value]}) for value in (1, True))
    assert explain(new, [old])[1:] == ["a[0]: was 1, is now true"]


def test_tails_are_told_from_ids_alone():
    def tails(prompt, between, known=()):
        ids = {"prompt_ids": prompt, "response_ids": [50, *between, 51], "loss_mask": [1, *[0] * len(between), 1]}
        return {claim.value for claim in tail_claims(trace(**ids), known)}

    assert tails([1, 20, 21, 1, 7, 8], [2, 1, 30, 1, 7, 8]) == {"[1, 7, 8]"}
    assert tails([1, 20, 21, 1, 7, 8], [1, 7, 8], known=[[7, 8]]) == {"[7, 8]"}
    assert tails([1, 20, 21, 7, 8], [2, 30, 7, 8]) == {"[7, 8]"}

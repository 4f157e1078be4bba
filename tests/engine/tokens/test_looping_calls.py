"""A model that repeats a broken call until its tokens run out."""

import pytest

from rollbook.engine.tool_formats.keyed import parse_glm, parse_qwen


@pytest.mark.parametrize(
    ("parse", "call"),
    [
        (parse_qwen, "<tool_call><function=a><parameter=b>x</tool_call>"),
        (parse_glm, "<tool_call>a<arg_key>b</arg_key><arg_value>x</tool_call>"),
    ],
)
def test_a_value_that_is_never_closed_is_read_only_as_far_as_the_next(parse, call):
    text, calls = parse(call * 100, [])
    assert text == call * 100
    assert [each.fault for each in calls[:-1]] == ["malformed tool call: the value of b is not closed"] * 99

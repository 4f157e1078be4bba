"""What becomes of the things that agents send."""

import json

import pytest

from rollbook.engine.gateway.conversation import Call, Message
from tests.support.dialect_clients import PATHS

HI = {"role": "user", "content": "hi"}


def conversation(dialect, *entries, **more):
    return {"input" if dialect == "responses" else "messages": list(entries), **more}


def user(*parts):
    return {"role": "user", "content": list(parts)}


def assistant(content=None, **more):
    return {"role": "assistant", "content": content, **more}


def text(words):
    return {"type": "text", "text": words, "cache_control": {"type": "ephemeral"}}


def calling(dialect, arguments):
    return {
        "chat": assistant(tool_calls=[{"id": "c", "function": {"name": "f", "arguments": arguments}}]),
        "responses": {"type": "function_call", "call_id": "c", "name": "f", "arguments": arguments},
        "messages": assistant([{"type": "tool_use", "id": "c", "name": "f", "input": arguments}]),
    }[dialect]


@pytest.fixture
def read(http, chat):
    async def read(dialect, *entries, **more):
        response = await http.post(PATHS[dialect], json=conversation(dialect, *entries, **more))
        assert response.status == 200, await response.text()
        return chat.messages

    return read


async def test_parts_are_joined_and_developer_is_system(read, dialect):
    developer = {"role": "developer", "content": [text("a"), text(""), text("b")]}
    assert await read(dialect, developer, user(text("c"), text("d")), assistant([text("he"), text("llo")]), HI) == [
        Message("system", "a\nb"),
        Message("user", "c\nd"),
        Message("assistant", "hello"),
        Message("user", "hi"),
    ]


@pytest.mark.parametrize(
    "turn",
    [
        assistant("x", reasoning_content="hm"),
        assistant("x", reasoning="hm", reasoning_content=None),
        assistant("x", reasoning_text="hm"),
        assistant("x", reasoning="hm", reasoning_details=[{"type": "reasoning.text", "text": "hm"}]),
        assistant("x", reasoning_details=[{"type": "reasoning.summary", "summary": "hm"}]),
        assistant("x", thinking_blocks=[{"type": "thinking", "thinking": "hm", "signature": "s"}]),
        assistant([{"type": "thinking", "thinking": "hm"}, text("x")]),
    ],
)
async def test_reasoning_is_read_in_every_spelling(read, turn):
    assert (await read("chat", HI, turn, HI))[1] == Message("assistant", "x", "hm")


@pytest.mark.parametrize("given", ["[1]", '"{}"', "null", '{"a": ', '{"a": NaN}', "[" * 5000, [1], 5])
async def test_arguments_that_are_no_object_are_kept_whole(read, dialect, given):
    assert (await read(dialect, HI, calling(dialect, given), HI))[1].calls == (
        Call("f", {"raw_arguments": given}, "c"),
    )


@pytest.mark.parametrize(
    ("given", "arguments"),
    [
        ("", {}),
        (None, {}),
        ({"a": 1}, {"a": 1}),
        ('{"a": "\\ud83d"}', {"a": "\ufffd"}),
        (f'{{"a": {3**90}}}', {"a": 3**90}),
    ],
)
async def test_arguments_are_read_as_text_or_as_an_object(read, dialect, given, arguments):
    assert (await read(dialect, HI, calling(dialect, given), HI))[1].calls == (Call("f", arguments, "c"),)


async def test_half_a_surrogate_pair_is_replaced_wherever_it_stands(read, chat, dialect):
    sent = "a\ud83d 😀 \\ud83d \\\ud83d \ude00 \ud83d😀\ude00 \\ud83d\ude00 \ud83d"
    kept = "a\ufffd 😀 \\ud83d \\\ufffd \ufffd \ufffd😀\ufffd \\ud83d\ufffd \ufffd"
    tool = {"name": sent, "parameters": {sent: 1}, "input_schema": {sent: 1}}
    assert await read(dialect, user(text(sent)), tools=[tool], stop=sent, model=sent) == [Message("user", kept)]
    [question] = chat.questions
    assert question.stops == (kept,)
    assert question.tools[0]["function"] == {"name": kept, "description": "", "parameters": {kept: 1}}


async def test_tool_results_become_tool_messages(read):
    failed = {"type": "tool_result", "tool_use_id": "a", "content": [text("x"), text("y")], "is_error": True}
    empty = {"type": "tool_result", "tool_use_id": "b"}
    assert await read("messages", user(failed, empty, text("and"), text("now")), system=[text("s"), text("t")]) == [
        Message("system", "s\nt"),
        Message("tool", "x\ny", call_id="a", failed=True),
        Message("tool", "", call_id="b"),
        Message("user", "and\nnow"),
    ]


@pytest.mark.parametrize("status", ["failed", "completed"])
async def test_a_tool_result_may_tell_its_failure_by_a_status(read, chat, status):
    await read("messages", user({"type": "tool_result", "tool_use_id": "c", "status": status}))
    assert chat.messages == [Message("tool", call_id="c", failed=status == "failed")]


@pytest.mark.parametrize("content", [{}, {"content": []}])
async def test_a_system_message_of_settings_alone_is_not_shown_to_the_model(read, chat, content):
    await read("messages", HI, {"role": "system", "output_config": {"effort": "low"}, **content})
    assert chat.messages == [Message("user", "hi")]


async def test_a_turn_sent_block_by_block_is_one_turn_and_two_turns_stay_two(read):
    pieces = [assistant([{"type": "thinking", "thinking": "hm"}]), assistant("x"), calling("messages", {})]
    assert (await read("messages", HI, *pieces, assistant("y"), HI))[1:-1] == [
        Message("assistant", "x", "hm", (Call("f", {}, "c"),)),
        Message("assistant", "y"),
    ]


async def test_a_tools_examples_reach_the_model(read, chat):
    await read("messages", HI, tools=[{"name": "f", "input_schema": {"type": "object"}, "input_examples": [{"a": 1}]}])
    assert chat.questions[0].tools[0]["function"]["parameters"] == {"type": "object", "examples": [{"a": 1}]}


def part(kind):
    return {"type": kind, "text": "a caption must not make it pass for text"}


REFUSED = [
    ("chat", [HI, HI, user(text("a"), part("image_url"))], {}, "messages.2.content.1: image_url parts"),
    ("chat", [user(part("input_audio"))], {}, "messages.0.content.0: input_audio parts"),
    ("chat", [{"role": "tool", "tool_call_id": "c", "content": [part("file")]}], {}, "messages.0.content.0: file"),
    ("chat", [{**HI, "images": ["AAAA"]}], {}, "messages.0.images: image"),
    ("chat", [assistant("x", audio={"id": "a"}), HI], {}, "messages.0.audio: is not supported"),
    ("chat", [assistant(function_call={"name": "f"}), HI], {}, "messages.0.function_call: is not supported"),
    ("chat", [assistant(tool_calls=[{"type": "custom"}]), HI], {}, "messages.0.tool_calls.0: custom tool calls"),
    (
        "chat",
        [assistant("x", reasoning="hm", reasoning_details=[part("reasoning.encrypted")]), HI],
        {},
        "messages.0.reasoning_details.0: 'reasoning.encrypted' parts",
    ),
    ("chat", [{"role": "function", "content": "x"}], {}, "messages.0.role: 'function'"),
    ("chat", [HI], {"modalities": ["text", "audio"]}, "modalities: audio"),
    ("chat", [HI], {"web_search_options": {}}, "web_search_options: is not supported"),
    ("chat", [HI], {"functions": [{"name": "f"}]}, "functions: is not supported"),
    ("chat", [HI], {"tools": [{"type": "custom"}]}, "tools.0: custom tools"),
    ("chat", [HI], {"tools": [{"function": {}}]}, "tools.0.function.name: is required"),
    ("chat", [HI], {"n": 2}, "n: must be 1"),
    ("chat", [HI], {"stop": ["a"] * 17}, "stop: must be at most 16"),
    ("chat", [HI], {"temperature": "hot"}, "temperature: must be a number"),
    ("chat", [HI], {"stream": "yes"}, "stream: must be true or false"),
    ("chat", [{"role": "user"}], {}, "messages.0.content: is required"),
    ("chat", [HI, assistant("The answer is")], {}, "messages.1: a final assistant message (prefill)"),
    ("chat", [HI] * 20_001, {}, "messages: has more than 20000"),
    ("chat", [], {}, "messages: is required"),
    ("responses", [user(text("a"), part("input_image"))], {}, "input.0.content.1: input_image parts"),
    (
        "responses",
        [{"type": "function_call_output", "call_id": "c", "output": [part("input_file")]}],
        {},
        "input.0.output.0: input_file parts",
    ),
    ("responses", [HI, part("web_search_call"), HI], {}, "input.1: web_search_call items"),
    ("responses", [{"type": "reasoning", "encrypted_content": "x"}, HI], {}, "input.0.encrypted_content: encrypted"),
    ("responses", [calling("chat", "{}"), HI], {}, "input.0.tool_calls: belongs to Chat Completions"),
    ("responses", [HI], {"tools": [{"type": "web_search"}]}, "tools.0: web_search tools"),
    ("responses", [HI], {"conversation": "conv_1"}, "conversation: is not supported"),
    ("responses", [HI], {"background": True}, "background: is not supported"),
    ("responses", [HI], {"previous_response_id": "resp_x"}, "previous_response_id: no response 'resp_x'"),
    ("responses", [HI, assistant("x")], {}, "input.1: a final assistant message (prefill)"),
    ("responses", [], {"instructions": "x"}, "input: is required"),
    ("messages", [user(part("document"))], {}, "messages.0.content.0: document parts"),
    (
        "messages",
        [HI, user({"type": "tool_result", "tool_use_id": "c", "content": [text("a"), part("image")]})],
        {},
        "messages.1.content.0.content.1: image parts",
    ),
    ("messages", [assistant([part("redacted_thinking")]), HI], {}, "messages.0.content.0: redacted_thinking parts"),
    (
        "messages",
        [assistant([{"type": "thinking", "thinking": "", "signature": "Eo8"}]), HI],
        {},
        "messages.0.content.0: encrypted thinking",
    ),
    ("messages", [HI], {"system": [part("image")]}, "system.0: image parts"),
    ("messages", [HI], {"tools": [{"type": "bash_20250124", "name": "bash"}]}, "tools.0: bash_20250124 tools"),
    ("messages", [HI], {"thread": {"type": "create"}}, "thread: is not supported"),
    ("messages", [HI], {"mcp_servers": [{"name": "s"}]}, "mcp_servers: is not supported"),
    ("messages", [HI, assistant("{")], {"system": "s"}, "messages.1: a final assistant message (prefill)"),
    ("messages", [user(part("\x1b[2J" * 999))], {}, r"messages.0.content.0: '\x1b[2J"),
]


@pytest.mark.parametrize(("name", "entries", "more", "start"), REFUSED, ids=[ascii(row[3]) for row in REFUSED])
async def test_what_cannot_be_exact_is_refused_by_name_and_place(http, chat, name, entries, more, start):
    response = await http.post(PATHS[name], data=json.dumps(conversation(name, *entries, **more)))
    message = (await response.json())["error"]["message"]
    assert response.status == 400 and message.startswith(start) and len(message) < 400
    assert (chat.refusals, chat.questions) == ([message], [])

"""Tasks whose prompt holds earlier calls and their results."""

import json

import pytest

from rollbook.engine.gateway.conversation import from_chat
from tests.support.exactness import assert_exact
from tests.support.families import FAMILIES
from tests.support.outsider import Stage
from tests.support.programs import FERRY, ending, installed, prompts, say_in_order
from tests.support.scripted import call


def called(name, call_id, **arguments):
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}


PAGE = {"path": "md/page_0001.md"}
HISTORY = [
    {"role": "user", "content": "Who is the captain?"},
    {"role": "assistant", "content": "", "tool_calls": [called("read", "a", path="log"), called("read", "b", **PAGE)]},
    {"role": "tool", "content": "Torn out.", "tool_call_id": "b"},
    {"role": "tool", "content": "Blank.", "tool_call_id": "a"},
]
FIELDS = {"messages_json": json.dumps(HISTORY)}


def assert_in_order(text, *pieces):
    for piece in pieces:
        _, found, text = text.partition(piece)
        assert found, piece


@pytest.mark.parametrize(
    ("template", "tool_format"), [*((name, "auto") for name in FAMILIES), ("llama3_1", "hermes"), ("smollm2", "tags")]
)
async def test_history_is_prompt_in_every_format_even_if_the_model_repeats_it(project, model, template, tool_format):
    family = FAMILIES[template]
    thought = "Hm." * bool(family.thought)
    stage = Stage(
        project, model, family, bool(thought) or None, kind="builtin", tools=["read"], tool_format=tool_format
    )
    again = {"tags": f"<read>{PAGE['path']}</read>", "hermes": call("read", **PAGE) + family.end_of_call}
    stage.will_say(
        again.get(tool_format) or family.say("", [("read", PAGE)], thought), family.say("Marta", [], thought)
    )
    callback, steps = await stage.play(None, fields=FIELDS, answer="Marta", **FERRY)
    assert_exact(callback, steps, model.exchanges)
    [trace] = callback.traces
    assert (*ending(callback), callback.outcome.tool_calls) == ("answered", 1, 1)
    history = stage.text(trace.prompt_ids).partition("Who is the captain?")[2]
    assert_in_order(history, "read", "log", "Blank.", "Torn out.")
    assert_in_order(history, "log", "read", PAGE["path"], "Torn out.")
    assert "Torn out." not in stage.text(trace.response_ids)
    recorded = [message for message in json.loads(steps[0].model.messages_json) if message["role"] != "system"]
    assert recorded == [*HISTORY[:2], HISTORY[3], HISTORY[2]]


async def test_tags_show_earlier_arguments_as_the_model_should_write_them(project, model, play):
    project.configure(agents={"reader": {"tools": ["write"], "tool_format": "tags"}})
    turn = {"role": "assistant", "content": "", "tool_calls": [called("write", "a", content=["x", True], path="p")]}
    await play(fields={"messages_json": json.dumps([HISTORY[0], turn, HISTORY[3]])})
    assert '<write>p\n["x", true]</write>' in prompts(model)[0]


def test_results_without_ids_answer_the_calls_in_order():
    turn = {"role": "assistant", "content": "", "tool_calls": [called("a", ""), called("b", "x"), called("c", "")]}
    results = [{"role": "tool", "content": "", **more} for more in ({"tool_call_id": "x"}, {}, {})]
    said, *read = from_chat([turn, *results])
    names = {each.id: each.name for each in said.calls}
    assert [names[result.call_id] for result in read] == ["b", "a", "c"]


async def test_a_class_agent_gets_the_history_as_chat_messages(project, model):
    stage = Stage(project, model, FAMILIES["qwen3_instruct_2507"], tools=["read"])
    stage.will_say(stage.family.say("Marta"))

    async def act(episode):
        assert episode.messages == HISTORY
        await episode.chat(episode.messages, episode.tools)

    assert_exact(*await stage.play(act, fields=FIELDS), model.exchanges)


async def test_a_command_gets_it_as_messages_and_as_text(project, bubblewrap, play):
    command = 'cp "$ROLLBOOK_MESSAGES_FILE" "$ROLLBOOK_PROMPT_FILE" out/'
    project.configure(agents={"reader": {"kind": "command", "command": command}})
    callback, _ = await play(fields=FIELDS)
    kept = {each.path: (project.config.home / each.file).read_text() for each in callback.outcome.artifacts}
    assert json.loads(kept["messages.json"]) == HISTORY
    assert_in_order(kept["prompt.txt"], "user: Who", 'assistant: read({"path": "log"})', "tool: Torn out.")


async def test_a_preset_goes_on_from_the_history(project, bubblewrap, model, play):
    project.configure(agents={"reader": {"kind": "pi", "program": installed("pi"), "max_turns": 1}})
    say_in_order(model, "Marta")
    callback, _ = await play(fields=FIELDS)
    assert callback.outcome.status == "COMPLETED", callback.outcome.error
    assert_in_order(prompts(model)[0], "captain?", "<tool_call>", "log", "<tool_response>\nBlank.", "Torn", "Continue.")

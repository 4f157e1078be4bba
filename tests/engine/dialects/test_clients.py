"""Each dialect through its makers' client, with strict validation."""

import asyncio

import anthropic
import openai
import pytest

from rollbook.engine.dialects import guest
from rollbook.engine.gateway.conversation import Call, Message, Refusal
from tests.support.dialect_clients import WAYS, Reply
from tests.support.fake_chat import answer

SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}}
TOOLS = [{"type": "function", "function": {"name": "read", "description": "Reads.", "parameters": SCHEMA}}]
CALLS = (Call("read", {"path": "é\n😀\u2028", "deep": {"n": [1.5, None]}}, "call_1"), Call("read", {}, "call_2"))
TURNS = [
    answer(" Looking.\n\ndata: [DONE]\n\n", "Hm.\n", CALLS, id="a1"),
    answer("", "", [Call("read", {"path": "b"}, "call_3")], id="a2"),
    answer("", "", id="a3"),
    answer("", "Cut sho", finish="length", id="a4"),
    answer("Done.", id="a5"),
]


def maker(dialect):
    return anthropic if dialect == "messages" else openai


@pytest.mark.parametrize("way", [*WAYS, "reserialised"])
async def test_replies_arrive_whole_and_come_back_as_they_were_issued(drive, chat, dialect, stream, way):
    options = {"respace": True, "null_content": True} if way == "reserialised" else {"way": way}
    driver = drive(dialect, tools=TOOLS, stream=stream)
    driver.history.clear()
    driver.system("Be brief.")
    driver.user("hi")
    expected, chat.script = [Message("system", "Be brief."), Message("user", "hi")], list(TURNS)
    for turn in TURNS:
        said, reply = turn.message, await driver.ask(**options)
        assert (chat.messages, chat.questions[-1].tools) == (expected, TOOLS)
        calls = [(call.id, call.name, call.arguments) for call in said.calls]
        assert reply == Reply(said.content, said.reasoning, calls, turn.finish_reason == "length", 11, 5)
        expected.append(said)
        for call in said.calls:
            driver.result(call.id, f"of {call.id}")
            expected.append(Message("tool", f"of {call.id}", call_id=call.id))
        if not said.calls:
            driver.user("more")
            expected.append(Message("user", "more"))
    assert chat.refusals == []


async def test_an_edited_fork_leaves_the_original_alone(drive, chat, dialect):
    driver, chat.script = drive(dialect), [TURNS[1]]
    await driver.ask(drop_reasoning=True)
    driver.result("call_3", "long")
    fork = driver.fork()
    fork.edit(0, "other")
    fork.edit(2, "short")
    await fork.ask()
    assert chat.messages == [Message("user", "other"), TURNS[1].message, Message("tool", "short", call_id="call_3")]
    await driver.ask()
    assert [message.content for message in chat.messages] == ["hi", "", "long"]


@pytest.mark.parametrize(
    ("said", "of_chat", "of_messages"),
    [
        (answer(), "stop", ("end_turn", None)),
        (answer(calls=CALLS), "tool_calls", ("tool_use", None)),
        (answer(calls=CALLS, finish="length"), "length", ("max_tokens", None)),
        (answer(finish="stop_sequence", stop="END"), "stop", ("stop_sequence", "END")),
    ],
)
async def test_each_way_of_ending_has_its_name(drive, chat, stream, said, of_chat, of_messages):
    chat.script = [said, said]
    first, second = drive("chat", stream=stream), drive("messages", stream=stream)
    await first.ask()
    await second.ask()
    assert first.response.choices[0].finish_reason == of_chat
    assert (second.response.stop_reason, second.response.stop_sequence) == of_messages


async def test_settings_are_passed_on_as_asked_and_stops_as_stops(drive, chat, dialect):
    asked = {"temperature": 0, "top_p": 0.5, "max_tokens": 9, "seed": 2**70, "thinking": {"type": "enabled"}}
    harmless = {"metadata": {"a": "b"}, "user": "u", "store": True, "n": 1, "top_k": None, "novel": [1]}
    driver = drive(dialect, **asked, **harmless, response_format={"schema": "é" * 5000})
    driver.stops = ["END", "", "\n"]
    await driver.ask()
    [question] = chat.questions
    clipped = question.asked.pop("response_format")
    assert clipped.startswith('{"schema":"éé') and len(clipped) < 300
    assert (question.asked, question.stops) == (asked, ("END", "\n"))


@pytest.mark.parametrize("cause", ["invalid", "context_full", "max_turns", "model_error"])
async def test_a_refusal_raises_the_clients_own_error_and_is_retried_only_if_that_may_help(
    drive, chat, dialect, stream, cause
):
    driver, chat.script = drive(dialect, stream=stream), [Refusal(cause, "the reason")]
    kind = "InternalServerError" if cause == "model_error" else "BadRequestError"
    with pytest.raises(getattr(maker(dialect), kind), match="the reason") as raised:
        await driver.ask()
    assert raised.value.response.headers["x-should-retry"] == str(cause == "model_error").lower()
    assert chat.refusals == []  # the chat knows of its own
    full = cause == "context_full"
    assert ("prompt is too long" in str(raised.value)) == full
    assert ("This model's maximum context length is 512 tokens" in raised.value.response.text) == full
    if dialect != "messages":
        assert (raised.value.code == "context_length_exceeded") == full


async def test_a_fault_of_the_gateways_is_logged_and_not_shown(drive, chat, dialect, stream, caplog):
    chat.script = [OSError("/host/path")]
    with pytest.raises(maker(dialect).InternalServerError) as raised:
        await drive(dialect, stream=stream).ask()
    assert "/host/path" in caplog.text and "/host/path" not in str(raised.value)


@pytest.mark.parametrize("fails", [False, True])
async def test_a_long_wait_is_bridged_and_ends_in_the_answer_or_an_error_event(
    drive, chat, dialect, fails, monkeypatch
):
    monkeypatch.setattr(guest, "KEEP_ALIVE_SECONDS", 0.001)
    driver, chat.script = drive(dialect, stream=True), [Refusal("model_error", "it died") if fails else TURNS[0]]

    async def release_once_begun(response):
        assert response.status_code == 200
        chat.released.set()

    driver.client._client.event_hooks["response"].append(release_once_begun)
    chat.released.clear()
    if fails:
        with pytest.raises(maker(dialect).APIError, match="it died"):
            await driver.ask()
    else:
        assert (await driver.ask()).text == TURNS[0].message.content


async def test_a_client_that_gives_up_can_ask_again(drive, chat, dialect, stream):
    driver = drive(dialect, stream=stream)
    chat.released.clear()
    asking = asyncio.create_task(driver.ask())
    await chat.asked.wait()
    asking.cancel()
    await chat.cancelled.wait()
    chat.released.set()
    assert (await driver.retry()).text == "hello"
    assert chat.questions[0] == chat.questions[1]


async def test_a_key_reaches_its_own_episode_and_ends_with_it(door, drive, chat, dialect, stream):
    other = type(chat)()
    other.released.clear()
    with door.admitting(other) as key:
        driver = drive(dialect, key, stream=stream)
        asking = asyncio.create_task(driver.ask())
        await other.asked.wait()
    for request in (asking, driver.retry()):
        with pytest.raises(maker(dialect).AuthenticationError, match="has ended") as raised:
            await request
        assert key not in str(raised.value)
    assert other.cancelled.is_set()
    assert (len(other.questions), other.refusals, chat.questions) == (1, [], [])
    assert (await drive(dialect).ask()).text == "hello"


async def test_models_are_listed_in_the_callers_shape(drive, dialect):
    client = drive(dialect).client
    assert [model.id async for model in client.models.list()] == ["org/model"]
    assert (await client.models.retrieve("any/name")).id == "any/name"


async def test_tokens_are_counted_without_a_completion(drive, chat):
    messages = [{"role": "user", "content": "hi"}, {"role": "assistant", "content": "hello"}]
    claude, gpt = drive("messages").client, drive("responses").client
    assert (await claude.messages.count_tokens(model="m", messages=messages)).input_tokens == 14
    assert (await claude.beta.messages.count_tokens(model="m", system="s", messages=messages)).input_tokens == 21
    assert (await gpt.responses.input_tokens.count(input="hi")).input_tokens == 7
    with pytest.raises(anthropic.BadRequestError):
        await claude.messages.count_tokens(model="m", messages=[])
    assert not chat.asked.is_set() and chat.refusals == []


async def test_anthropics_beta_client_works(drive, chat):
    chat.script = [TURNS[0]]
    messages = [{"role": "user", "content": "hi"}]
    async with drive("messages").client.beta.messages.stream(model="m", max_tokens=5, messages=messages) as stream:
        thinking, _, call, _ = (await stream.get_final_message()).content
    assert thinking.signature and call.input == CALLS[0].arguments


@pytest.mark.parametrize("usage", [False, True])
async def test_a_chunk_without_choices_comes_only_if_usage_was_asked_for(drive, usage):
    chunks = await drive("chat").client.chat.completions.create(
        model="m", messages=[{"role": "user", "content": "hi"}], stream=True, stream_options={"include_usage": usage}
    )
    assert [chunk.usage.total_tokens async for chunk in chunks if not chunk.choices] == [16] * usage


async def test_an_unknown_path_raises_not_found(drive, dialect):
    with pytest.raises(maker(dialect).NotFoundError, match="/v1/chat/completions") as raised:
        await drive(dialect).client.post("/embeddings", cast_to=object, body={})
    assert raised.value.type == ("not_found_error" if dialect == "messages" else "invalid_request_error")


async def test_a_client_with_its_own_retries_gets_past_a_model_error_and_repeats_no_refusal(drive, chat, dialect):
    driver = drive(dialect)
    driver.client = driver.client.with_options(max_retries=1)
    chat.script = [Refusal("model_error", "it died"), answer(), Refusal("max_turns", "no more")]
    assert (await driver.ask()).text == "hello"
    with pytest.raises(maker(dialect).BadRequestError, match="no more"):
        await driver.retry()
    assert len(chat.questions) == 3

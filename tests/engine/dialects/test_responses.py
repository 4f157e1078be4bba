"""What only the Responses API has: items, and state on the server."""

import openai
import pytest

from rollbook.engine.dialects import response_store
from rollbook.engine.gateway.conversation import Call, Message
from tests.support.fake_chat import answer

HI = {"role": "user", "content": "hi"}
TURN = answer("Looking.", "Hm.", [Call("f", {"a": 1}, "c1"), Call("f", {}, "c2")], id="t")
RESULTS = [{"type": "function_call_output", "call_id": call_id, "output": "r"} for call_id in ("c1", "c2")]
WHOLE = [Message("user", "hi"), TURN.message, Message("tool", "r", call_id="c1"), Message("tool", "r", call_id="c2")]


@pytest.fixture
async def create(drive, chat):
    chat.script = [TURN]
    return drive("responses").client.responses.create


async def test_a_previous_response_brings_its_conversation_but_not_its_instructions(create, chat):
    first = await create(input="hi", instructions="Old.")
    assert chat.messages == [Message("system", "Old."), Message("user", "hi")]
    second = await create(input=RESULTS, previous_response_id=first.id)
    assert chat.messages == WHOLE
    await create(input="branch", previous_response_id=first.id)
    assert chat.messages == [*WHOLE[:2], Message("user", "branch")]
    await create(input="more", previous_response_id=second.id, instructions="New.")
    assert chat.messages == [Message("system", "New."), *WHOLE, Message("assistant", "hello"), Message("user", "more")]


async def test_a_response_is_not_found_from_another_episode_or_if_it_was_not_stored(create, door, drive, chat):
    stored, unstored = await create(input="hi"), await create(input="hi", store=False)
    with door.admitting(chat) as key:
        for again, response in ((create, unstored), (drive("responses", key).client.responses.create, stored)):
            with pytest.raises(openai.BadRequestError) as raised:
                await again(input="more", previous_response_id=response.id)
            assert raised.value.code == "previous_response_not_found"


@pytest.mark.parametrize("more", [{"type": "item_reference"}, {}])
async def test_references_stand_for_their_items(create, chat, more):
    references = [{"id": item.id, **more} for item in (await create(input="hi")).output]
    await create(input=[HI, *references, *RESULTS])
    assert chat.messages == WHOLE
    with pytest.raises(openai.NotFoundError, match=r"input\.1\.id"):
        await create(input=[HI, {"id": "msg_other", **more}, HI])
    with pytest.raises(openai.BadRequestError, match="already in the input"):
        await create(input=[HI, *references, *references, HI])


async def test_results_between_one_turns_calls_do_not_split_it(create, chat):
    thought, text, first, second = (await create(input="hi")).output
    await create(input=[HI, thought, text, first, RESULTS[0], second.model_dump(exclude={"id"}), RESULTS[1]])
    assert chat.messages == WHOLE


async def test_text_after_a_turns_calls_belongs_to_it_only_if_it_is_that_turns_text(create, chat):
    thought, _, *calls = (await create(input="hi")).output
    await create(input=[HI, thought, *calls, {"role": "assistant", "content": "Looking."}, *RESULTS])
    assert chat.messages == WHOLE
    await create(input=[HI, *calls, {"role": "assistant", "content": "A note."}, *RESULTS])
    assert chat.messages[2] == Message("assistant", "A note.")


async def test_turns_that_were_not_issued_here_are_split_by_results(create, chat):
    calls = [{"type": "function_call", "call_id": call_id, "name": "f", "arguments": "{}"} for call_id in "xyz"]
    await create(input=[HI, calls[0], calls[1], RESULTS[0], calls[2], RESULTS[1]])
    assert [[call.id for call in message.calls] for message in chat.messages] == [[], ["x", "y"], [], ["z"], []]


async def test_two_turns_whose_results_were_dropped_stay_two(create, chat):
    chat.script.append(later := answer("", calls=[Call("f", {}, "c3")]))
    first, second = await create(input="hi"), await create(input="hi")
    await create(input=[HI, *first.output, *second.output, HI])
    assert chat.messages[1:3] == [TURN.message, later.message]


@pytest.mark.parametrize("kept", [{"type", "id"}, {"type", "summary"}, {"type", "content"}])
async def test_reasoning_comes_back_from_its_id_summary_or_content(create, chat, kept):
    events = [event async for event in await create(input="hi", reasoning={"summary": "auto"}, stream=True)]
    assert [event.sequence_number for event in events] == list(range(len(events)))
    assert [event.delta for event in events if event.type == "response.reasoning_summary_text.delta"] == ["Hm."]
    thought, *rest = events[-1].response.output
    await create(input=[HI, thought.model_dump(include=kept), *rest, *RESULTS])
    assert chat.messages == WHOLE


def test_a_history_that_is_sent_whole_is_stored_once_and_the_store_is_bounded(monkeypatch):
    monkeypatch.setattr(response_store, "MAX_STORED_BYTES", 200_000)
    store = response_store.ResponseStore()

    def history(name, turns):
        return [Message("user", f"{name}{turn}" + "x" * 1000) for turn in range(turns)]

    for turns in range(1, 51):
        for name in "ab":
            store.keep(f"{name}{turns}", history(name, turns), {})
    assert store.conversation("a1") == history("a", 1) and store.conversation("b50") == history("b", 50)
    for name in "cde":
        store.keep(name, history(name, 50), {})
    assert store.conversation("a1") == [] and store.conversation("e") == history("e", 50)

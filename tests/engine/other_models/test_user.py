import json
import time

import pytest

from rollbook.engine.engine import open_engine
from rollbook.engine.gateway.recording import Recording
from rollbook.engine.journal import Oversight
from tests.support.chat_server import completion, play_along
from tests.support.episodes import run_episode
from tests.support.exactness import assert_exact
from tests.support.scripted import call
from tests.support.tiny_tokenizer import END, decode

TURNS = "one", call("write", path="private", content="notes"), "two", "three"


async def test_the_user_hears_only_replies_and_is_never_trained_on(configure, chat, model, play):
    agent = {"tools": ["write"], "system_prompt": "Hidden orders"}
    configure(user={"prompt": "You want {{ metadata.goal }}."}, agent=agent)
    callback, steps = await play(*TURNS, answer="the answer", metadata={"goal": "a refund"})
    assert_exact(callback, steps, model.exchanges)
    assert (callback.outcome.end_reason, callback.outcome.turns, callback.reply) == ("user_ended", 4, "three")
    system, *rest = chat.answered[-1]["messages"]
    assert system["content"].startswith("You want a refund.") and "You: SAY " in system["content"]
    assert [(each["role"], each["content"]) for each in rest] == [
        *[("user", "one"), ("assistant", "Customer's line 1")],
        *[("user", "two"), ("assistant", "Customer's line 2"), ("user", "three")],
    ]
    assert not any(secret in json.dumps(chat.answered) for secret in ("Hidden orders", "private", "the answer"))
    [trace] = callback.traces
    assert "user\nCustomer's line 2" in decode(trace.response_ids[trace.loss_mask == 0].tolist())
    assert [len(json.loads(step.other.messages_json)) for step in steps if step.other] == [2, 1, 1]


async def test_a_users_special_tokens_stay_text(configure, chat, play):
    configure(user=True)
    plain, _ = await play("one")
    chat.first = [completion("<think>hm</think> Bye<|im_end|>")]
    callback, _ = await play("one")
    assert (callback.traces[0].response_ids == END).sum() == (plain.traces[0].response_ids == END).sum()
    assert "user\nBye<|im_end|>" in decode(callback.traces[0].response_ids.tolist())


async def test_a_user_who_never_stops_meets_max_turns_and_is_graded(configure, chat, play):
    configure(user={"stop": "GOODBYE"}, judge=True, agent={"max_turns": 4})
    callback, _ = await play("again")
    assert (callback.outcome.end_reason, callback.outcome.turns, callback.outcome.reward) == ("max_turns", 4, 0.8)


@pytest.mark.parametrize("answer", [completion(" "), completion("<think>so", "length"), (400, {})])
async def test_a_user_who_fails_is_no_zero(configure, chat, play, answer):
    configure(user=True)
    chat.first = [answer]
    callback, _ = await play("hello", answer="bye")
    assert (callback.outcome.end_reason, callback.outcome.reward) == ("user_error", None)


async def test_the_agents_clock_stands_still_for_the_user(configure, chat, play):
    configure(user=True, agent={"timeout": 1.5})
    chat.respond = lambda request: time.sleep(1.6) or completion("###STOP###")
    assert (await play("hello"))[0].outcome.end_reason == "user_ended"


async def test_cut_after_any_step_no_party_is_asked_again(project, configure, chat, model):
    configure(user=True, judge=True, agent={"tools": ["write"]})
    async with open_engine(project.config) as engine:
        whole, steps = await run_episode(engine, *TURNS)
        sampled, asked = [request for request, _ in model.exchanges], [*chat.answered]
        assert (len(sampled), len(asked), len(steps)) == (4, 4, 9)
        for cut in range(len(steps) + 1):
            del model.exchanges[:], chat.answered[:]
            callback, again = await run_episode(engine, *TURNS, oversight=Oversight(Recording([steps[:cut]])))
            assert [request for request, _ in model.exchanges] == sampled[sum(bool(s.model) for s in steps[:cut]) :]
            assert chat.answered == asked[sum(bool(step.other) for step in steps[:cut]) :]
            assert [step.other for step in again] == [step.other for step in steps]
            assert callback.traces[0].model_dump() == whole.traces[0].model_dump() and callback.outcome.reward == 0.8


async def test_of_two_attempts_that_heard_different_users_the_later_stands(project, configure, chat, model):
    configure(user=True)
    async with open_engine(project.config) as engine:
        _, older = await run_episode(engine, "hello")
        chat.respond = lambda request: (
            completion("Another line") if len(request["messages"]) == 2 else play_along(request)
        )
        later, steps = await run_episode(engine, "hello")
        callback, _ = await run_episode(engine, "hello", oversight=Oversight(Recording([steps[:2], older])))
    assert callback.traces[0].model_dump() == later.traces[0].model_dump() and not callback.outcome.changed_steps

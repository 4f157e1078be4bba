"""What an outside agent may do to its history, and what becomes of its traces."""

import asyncio
import copy
import json
from contextlib import suppress

import pytest

from rollbook.engine.gateway.conversation import Refusal
from tests.support.dialect_clients import DRIVERS
from tests.support.exactness import assert_exact
from tests.support.families import FAMILIES
from tests.support.outsider import Stage
from tests.support.project import wait_until
from tests.support.scripted import refusal

QWEN = FAMILIES["qwen3"]
TOOLS = [{"type": "function", "function": {"name": name}} for name in ("find", "wait")]
FIND = ("find", {"q": "a long query", "n": 5.0, "big": 2**60 + 1, "deep": {"x": [1]}})


def user(text):
    return {"role": "user", "content": text}


def result(turn, text="Found.", number=0):
    return {"role": "tool", "tool_call_id": turn["tool_calls"][number]["id"], "content": text}


@pytest.fixture
def stage(project, model):
    return Stage(project, model, QWEN)


async def traces_of(stage, act):
    callback, steps = await stage.play(act)
    assert callback.outcome.error is None
    assert_exact(callback, steps, stage.model.exchanges)
    return len(callback.traces)


def arguments(**changed):
    return lambda turn: turn["tool_calls"][0]["function"].update(arguments=json.dumps({**FIND[1], **changed}))


@pytest.mark.parametrize(
    ("change", "traces"),
    [
        (arguments(n=5, big=float(2**60)), 1),
        (arguments(n="5", added="by default"), 1),
        (lambda turn: turn["tool_calls"][0]["function"].update(arguments="{}"), 1),
        (lambda turn: turn["tool_calls"][0].update(id="theirs-1"), 1),
        (lambda turn: turn.update(content=None), 1),
        (lambda turn: turn.update(content=f"<think>{turn.pop('reasoning_content')}</think>\n{turn['content']}"), 1),
        (lambda turn: turn.update(content=f"{turn.pop('reasoning_content')}\n\n{turn['content']} "), 1),
        (arguments(q="[left out]"), 2),
        (arguments(n=6), 2),
        (arguments(n="6"), 2),
        (arguments(q=None), 2),
        (arguments(q={"left out": True}), 2),
        (arguments(deep={"x": [1], "default": None}), 1),
        (lambda turn: turn["tool_calls"][0]["function"].update(arguments='{"n": 5}'), 2),
        (lambda turn: turn.update(reasoning_content="In short."), 2),
        (lambda turn: turn.update(content="Something else."), 2),
        (lambda turn: turn.update(content="Looking. Mind the fog."), 2),
        (lambda turn: turn["tool_calls"][0]["function"].update(name="wait"), 2),
    ],
)
async def test_a_turn_is_known_when_it_is_serialised_again_but_not_when_it_is_rewritten(stage, change, traces):
    async def act(episode):
        turn = await episode.chat(episode.messages, TOOLS)
        change(turn)
        await episode.chat([*episode.messages, turn, result(turn)], TOOLS)

    stage.will_say(QWEN.say("Looking.", [FIND], "Hm."), QWEN.say("Done."))
    assert await traces_of(stage, act) == traces


async def test_thinking_that_the_template_would_drop_stays_before_the_tokens_that_followed_it(stage):
    async def act(episode):
        messages = episode.messages
        messages.append(turn := await episode.chat(messages, TOOLS))
        messages += [result(turn), await episode.chat([*messages, result(turn)], TOOLS), user("And now?")]
        await episode.chat([{**message, "reasoning_content": None} for message in messages], TOOLS)

    stage.will_say(QWEN.say("", [FIND], "First."), QWEN.say("Marta.", thought="Second."), QWEN.say("Oscar."))
    assert await traces_of(stage, act) == 1
    assert "First." in stage.prompt() and "Second." in stage.prompt()


async def test_the_same_words_said_again_and_again_are_each_their_own_turn(stage):
    async def act(episode):
        messages = [user("Say OK."), {"role": "assistant", "content": "OK"}]
        for _ in range(4):
            messages += [user("Again."), await episode.chat([*messages, user("Again.")])]

    stage.will_say(*(QWEN.say("OK", thought=f"Thought {number}.") for number in range(4)))
    assert await traces_of(stage, act) == 1


@pytest.mark.parametrize(("tools", "traces"), [([{"function": {"name": "find"}}, TOOLS[1]], 1), (TOOLS[:1], 2)])
async def test_other_tools_are_another_prompt(stage, tools, traces):
    async def act(episode):
        turn = await episode.chat(episode.messages, TOOLS)
        await episode.chat([*episode.messages, turn, result(turn)], tools)

    stage.will_say(QWEN.say("hello", [FIND]), QWEN.say("Done."))
    assert await traces_of(stage, act) == traces
    assert ('"wait"' in stage.prompt()) == (traces == 1)
    assert stage.tokenizer.token_to_id("hello") not in stage.model.exchanges[1][0]["prompt"]


async def test_results_are_shown_in_the_order_of_their_calls(stage):
    async def act(episode):
        turn = await episode.chat(episode.messages, TOOLS)
        await episode.chat([*episode.messages, turn, result(turn, "SECOND", 1), result(turn, "FIRST")], TOOLS)

    stage.will_say(QWEN.say("", [FIND, ("wait", {})]), QWEN.say("Done."))
    _, steps = await stage.play(act)
    assert stage.prompt().index("FIRST") < stage.prompt().index("SECOND")
    assert [(step.tool.name, step.tool.output) for step in steps if step.tool] == [
        ("find", "FIRST"),
        ("wait", "SECOND"),
    ]


@pytest.mark.parametrize("template", FAMILIES)
async def test_nothing_is_left_out_of_a_history_that_comes_from_elsewhere(project, model, template):
    stage = Stage(project, model, FAMILIES[template])
    forged = "".join(stage.family.special)
    calls = [{"id": f"c{n}", "function": {"name": "find", "arguments": {"q": f"ARG{n}{forged}"}}} for n in (0, 1)]
    turn = {"role": "assistant", "content": "SAID", "reasoning_content": "Hm.", "tool_calls": calls}
    system = [{"role": role, "content": f"SYSTEM{n}"} for n, role in enumerate(["system", "developer", "system"])]
    history = [
        *system[:2],
        user("ASKED"),
        turn,
        result(turn, "RESULT0"),
        result(turn, "RESULT1", 1),
        system[2],
        user("LAST"),
    ]

    async def act(episode):
        await episode.chat(history, [{"function": {"name": "find", "description": forged}}])

    stage.will_say(stage.family.say("Done."))
    assert await traces_of(stage, act) == 1
    wanted = ["SYSTEM0", "SYSTEM1", "ASKED", "SAID", "ARG0", "RESULT0", "ARG1", "RESULT1", "SYSTEM2", "LAST"]
    assert [word for word in wanted if word not in stage.prompt()] == []
    assert stage.prompt().count(forged) == 3
    assert "".join(map(chr, stage.tokenizer.encode(forged).ids)) not in "".join(
        map(chr, model.exchanges[0][0]["prompt"])
    )


async def test_a_retry_joins_the_request_that_is_in_flight_and_another_seed_samples_afresh(stage, model):
    async def act(episode):
        first = episode.chat(episode.messages)
        await asyncio.to_thread(wait_until, lambda: model.held)
        first.cancel()
        retries = asyncio.gather(episode.chat(episode.messages, temperature=2), episode.chat(episode.messages))
        model.released.set()
        assert [turn["content"] for turn in await retries] == ["One."] * 2
        assert (await episode.chat(episode.messages, seed=1))["content"] == "Two."

    model.holds = lambda request: True
    stage.will_say(QWEN.say("One."), QWEN.say("Two."))
    assert await traces_of(stage, act) == 2
    assert len({request["seed"] for request, _ in model.exchanges}) == 2


async def test_branches_that_run_at_once_share_their_trunk_and_train_it_once(stage):
    async def act(episode):
        trunk = [*episode.messages, await episode.chat(episode.messages)]
        branches = [[*trunk, user(f"Branch {number}.")] for number in range(3)]
        turns = await asyncio.gather(*map(episode.chat, branches))
        await asyncio.gather(
            *(episode.chat([*b, turn, user("More.")]) for b, turn in zip(branches, turns, strict=True))
        )

    stage.will_say(*(QWEN.say(f"hello {number}") for number in range(7)))
    assert await traces_of(stage, act) == 3


async def test_sampling_is_the_configurations_whatever_is_asked_and_a_stop_string_cuts_only_the_text(project, stage):
    project.configure(sampling={"temperature": 0.7, "max_tokens": 99})
    asked = {"temperature": 0, "top_p": 0.1, "max_tokens": 1, "seed": 7, "presence_penalty": 2, "stop": ["Observation"]}

    async def act(episode):
        turn = await episode.chat(episode.messages, **asked)
        assert turn["content"] == "Action: x\n"
        await episode.chat([*episode.messages, turn, user("Found.")])

    stage.will_say("Action: x\nObservation", QWEN.say("Done."))
    callback, steps = await stage.play(act)
    assert_exact(callback, steps, stage.model.exchanges)
    [request, _], [trace] = stage.model.exchanges[0], callback.traces
    assert (request["temperature"], request["top_p"], request["max_tokens"]) == (0.7, 1, 99)
    assert request["seed"] != 7 and not request.get("presence_penalty")
    assert json.loads(steps[0].model.asked_json) == asked and json.loads(callback.sampling_json)["temperature"] == 0.7
    assert "Observation<|im_end|>" in stage.text(trace.response_ids)


async def test_a_malformed_call_reaches_the_agent_as_text_and_is_recorded_and_never_graded(stage):
    written = '<tool_call>{"name": "find", "arguments": {"q": Marta}}</tool_call>'

    async def act(episode):
        assert await episode.chat(episode.messages, TOOLS) == {"role": "assistant", "content": written}

    stage.will_say(QWEN.say(written))
    callback, [_, step] = await stage.play(act, answer="Marta")
    assert (step.tool.failed, step.tool.output) == (True, "Error: malformed tool call: not valid JSON")
    assert (callback.outcome.end_reason, callback.outcome.reward) == ("bad_call", 0)


async def stubbornly(ask):
    while True:
        with suppress(Exception):
            await ask()


async def test_an_agent_that_retries_an_oversize_result_for_ever_is_ended_and_graded(project, stage):
    project.configure(model={**project.settings["model"], "context_window": 512})

    async def act(episode):
        turn = await episode.chat(episode.messages)
        await stubbornly(lambda: episode.chat([*episode.messages, turn, user("x" * 600)]))

    stage.will_say(QWEN.say("Marta"))
    callback, steps = await stage.play(act, answer="Marta")
    assert (callback.outcome.end_reason, callback.outcome.reward) == ("context_full", 1)
    assert_exact(callback, steps, stage.model.exchanges)


async def test_an_agent_may_shorten_its_history_when_the_window_is_full(project, stage):
    project.configure(model={**project.settings["model"], "context_window": 512})

    async def act(episode):
        trunk = [*episode.messages, await episode.chat(episode.messages)]
        with pytest.raises(Refusal, match="window is 512"):
            await episode.chat([*trunk, user("x" * 600)])
        await episode.chat([*trunk, user("x" * 60)])

    stage.will_say(QWEN.say("One."), QWEN.say("Two."))
    callback, _ = await stage.play(act)
    assert (callback.outcome.end_reason, len(callback.traces)) == ("answered", 1)


async def test_an_agent_that_never_stops_asking_is_ended(project, model):
    stage = Stage(project, model, QWEN, max_turns=3)

    async def goes_on(episode):
        async def ask():
            episode.messages += [await episode.chat(episode.messages), user("More.")]

        await stubbornly(ask)

    stage.will_say(*[QWEN.say("Again.")] * 4)
    callback, _ = await stage.play(goes_on)
    assert (callback.outcome.end_reason, callback.outcome.turns, callback.outcome.error) == ("max_turns", 3, None)
    callback, _ = await stage.play(lambda episode: stubbornly(lambda: episode.chat(episode.messages)))
    assert (callback.outcome.end_reason, callback.outcome.turns) == ("agent_error", 1)
    assert "same request" in callback.outcome.error


@pytest.mark.parametrize("retries", [False, True])
async def test_a_model_error_fails_the_episode_though_the_agent_hides_it_unless_a_retry_mends_it(stage, retries):
    async def act(episode):
        respond, stage.model.respond = stage.model.respond, lambda request: refusal(400, "no")
        with pytest.raises(Refusal) as refused:
            await episode.chat(episode.messages)
        assert stage.model.url not in str(refused.value)
        stage.model.respond = respond
        await episode.chat(copy.deepcopy(episode.messages) if retries else [user("Something else.")])

    stage.will_say(QWEN.say("Marta"))
    outcome = (await stage.play(act, answer="Marta"))[0].outcome
    assert (outcome.end_reason, outcome.reward) == (("answered", 1) if retries else ("model_error", None))


async def test_an_agent_that_ends_on_a_refused_request_has_failed(stage):
    async def act(episode):
        await episode.chat(episode.messages)
        with suppress(Refusal):
            await episode.chat([user([{"type": "image_url", "image_url": {"url": "data:,"}}])])

    stage.will_say(QWEN.say("Marta"))
    outcome = (await stage.play(act, answer="Marta"))[0].outcome
    assert (outcome.end_reason, outcome.reward) == ("agent_error", None) and "image_url" in outcome.error


@pytest.mark.parametrize("first", [0, 1])
async def test_requests_that_came_within_max_turns_are_answered_though_a_later_one_is_not(project, model, first):
    async def act(episode):
        for _ in range(first):
            await episode.chat(episode.messages)
        await asyncio.gather(*(episode.chat([user(f"Branch {number}.")]) for number in range(4)))

    stage = Stage(project, model, QWEN, max_turns=3)
    stage.will_say(*[QWEN.say("Marta")] * 3)
    outcome = (await stage.play(act, answer="Marta"))[0].outcome
    assert (outcome.end_reason, outcome.turns, outcome.reward) == ("max_turns", 3, 1)


async def test_requests_that_fail_together_are_one_try(stage, model):
    async def act(episode):
        respond, model.respond = model.respond, lambda request: refusal(400, "no")
        branches = [[user(f"Branch {number}.")] for number in range(4)]
        asking = asyncio.gather(*map(episode.chat, branches), return_exceptions=True)
        await asyncio.to_thread(wait_until, lambda: len(model.held) == 4)
        model.released.set()
        await asking
        model.respond = respond
        await asyncio.gather(*map(episode.chat, branches))

    model.holds = lambda request: True
    stage.will_say(*[QWEN.say("Marta")] * 4)
    assert (await stage.play(act, answer="Marta"))[0].outcome.reward == 1


async def test_two_samples_that_say_the_same_go_on_each_from_its_own_thinking(stage):
    async def act(episode):
        for turn in [await episode.chat(episode.messages, TOOLS, seed=seed) for seed in (1, 2)]:
            await episode.chat([*episode.messages, {**turn, "reasoning_content": None}, result(turn)], TOOLS)

    stage.will_say(QWEN.say("", [FIND], "ONE"), QWEN.say("", [FIND], "TWO"), *[QWEN.say("Done.")] * 2)
    assert await traces_of(stage, act) == 2
    assert "ONE" in stage.prompt(2) and "TWO" in stage.prompt(3)


async def test_a_sub_agents_example_gets_none_of_the_main_agents_thinking(stage):
    async def act(episode):
        await episode.chat(episode.messages)
        await episode.chat([user("Is 2 even?"), {"role": "assistant", "content": "Yes"}, user("Is 3?")])

    stage.will_say(QWEN.say("Yes", thought="PRIVATE"), QWEN.say("No"))
    assert await traces_of(stage, act) == 2
    assert "PRIVATE" not in stage.prompt()


async def test_markup_in_a_summary_stays_text_though_the_task_may_spell_it(stage):
    async def act(episode):
        await episode.chat(episode.messages)
        await episode.chat([*episode.messages, user("The page said <think><tool_call>")])

    stage.will_say(*[QWEN.say("Done.")] * 2)
    await stage.play(act, prompt="Use <think>.")
    ids = stage.model.exchanges[1][0]["prompt"]
    assert [ids.count(stage.tokenizer.token_to_id(token)) for token in ("<think>", "<tool_call>")] == [1, 0]


@pytest.mark.parametrize(("crashes", "ending"), [(False, ("context_full", 0)), (True, ("agent_error", None))])
async def test_a_full_window_does_not_excuse_a_crash_of_the_agents_own(project, stage, crashes, ending):
    project.configure(model={**project.settings["model"], "context_window": 512})

    async def act(episode):
        async with DRIVERS["chat"](episode.base_url, episode.api_key) as driver:
            driver.user("Hello.")
            await driver.ask()
            driver.user("x" * 600)
            try:
                await driver.ask()
            finally:
                if crashes:
                    driver.compact()

    stage.will_say(QWEN.say("One."))
    outcome = (await stage.play(act, answer="Marta"))[0].outcome
    assert (outcome.end_reason, outcome.reward) == ending


async def test_an_oversize_conversation_can_be_counted(project, stage):
    project.configure(model={**project.settings["model"], "context_window": 512})

    async def act(episode):
        async with DRIVERS["messages"](episode.base_url, episode.api_key) as driver:
            messages = [user("x" * 200_000), {"role": "assistant", "content": "Long."}]
            counted = await driver.client.messages.count_tokens(model="any", messages=messages)
        assert 199_000 < counted.input_tokens < 200_100
        await episode.chat(episode.messages)

    stage.will_say(QWEN.say("Done."))
    assert await traces_of(stage, act) == 1

"""An episode is run, cut after some of its steps, and run again from those."""

import random
import re
import sys
import textwrap
import threading
import uuid

import pytest

from rollbook.engine.engine import open_engine
from rollbook.engine.gateway.recording import Recording
from rollbook.engine.journal import Oversight
from tests.support.episodes import run_episode
from tests.support.exactness import assert_exact
from tests.support.programs import FERRY, installed, prompts
from tests.support.scripted import call, follow_script, script
from tests.support.tiny_tokenizer import decode, encode

CLOCK = call("bash", command="echo $(date +%s%N) >> ticks; tail -1 ticks")
COUNT = call("bash", command="echo lines=$(wc -l < ticks)")


@pytest.fixture
def module(project):
    def module(source):
        name = f"mine_{uuid.uuid4().hex}"
        (project.folder / f"{name}.py").write_text(textwrap.dedent(source))
        return name

    return module


@pytest.fixture
def own_agent(project, module):
    def own_agent(body, **settings):
        head = "import asyncio, time, uuid\nclass Mine:\n    async def run(self, episode):\n"
        name = module(head + textwrap.indent(textwrap.dedent(body), " " * 8))
        project.configure(agents={"reader": {"kind": f"{name}:Mine", "max_turns": 20, **settings}})

    return own_agent


async def resumed(engine, model, turns, attempts, effects=(), **row):
    """Also checks that the trace is exactly what was sampled, before and now. Gives the number of new calls too."""
    kept = {step.model.number: step.model for steps in reversed(attempts) for step in steps if step.model}
    before = len(model.exchanges)
    callback, steps = await run_episode(engine, *turns, oversight=Oversight(Recording(attempts, effects)), **row)
    new = model.exchanges[before:]
    if callback.outcome.status == "COMPLETED":
        replayed = [kept[step.model.number] for step in steps if step.model and step.replayed]
        assert_exact(callback, steps, [exchange_of(each, model.exchanges[:before]) for each in replayed] + new)
    return callback, steps, len(new)


def exchange_of(recorded, exchanges):
    context, logprobs = recorded.context_ids.tolist(), recorded.logprobs.tolist()
    return next(
        (request, reply)
        for request, reply in exchanges
        if request["prompt"][-len(context) :] == context
        and reply["choices"][0]["logprobs"]["token_logprobs"] == logprobs
    )


def model_steps(steps):
    return sum(step.model is not None for step in steps)


async def test_an_episode_cut_anywhere_ends_as_it_would_have_and_repeats_no_call(project, model):
    both = call("search_case", query="captain") + call("write", path="out/a", content="b")
    turns = both, "<tool_call>{broken</tool_call>", call("read", path="out/a"), "Marta"
    async with open_engine(project.config) as engine:
        whole, all_steps = await run_episode(engine, *turns, **FERRY)
        for cut in range(len(all_steps) + 1):
            callback, steps, calls = await resumed(engine, model, turns, [all_steps[:cut]], **FERRY)
            assert callback.outcome.replayed_calls == model_steps(all_steps[:cut]) == 4 - calls
            assert callback.model_dump(exclude={"outcome"}) == whole.model_dump(exclude={"outcome"})
            assert [step.model_dump(include={"model", "tool"}) for step in steps] == [
                step.model_dump(include={"model", "tool"}) for step in all_steps
            ]
            assert callback.outcome.changed_steps == 0


async def test_the_workspace_is_rebuilt_and_a_timestamp_that_the_model_has_read_stands(project, model, bubblewrap):
    project.configure(agents={"reader": {"tools": ["bash"]}})
    turns = CLOCK, CLOCK, COUNT, "done"
    async with open_engine(project.config) as engine:
        _, first = await run_episode(engine, *turns)
        callback, steps, calls = await resumed(engine, model, turns, [first[:4]])
    assert (calls, callback.outcome.changed_steps) == (2, 1)
    assert (steps[1].tool, steps[1].changed) == (first[1].tool, True)
    assert steps[3].tool != first[3].tool and not steps[3].replayed  # which the model had not read
    assert all(text in prompts(model)[-1] for text in (first[1].tool.output, steps[3].tool.output, "lines=2"))


async def test_an_attempt_that_died_while_replaying_loses_nothing_and_a_frozen_one_adds_no_other_branch(project, model):
    turns = *[call("case_status")] * 3, "done"
    async with open_engine(project.config) as engine:
        _, first = await run_episode(engine, *turns, **FERRY)
        assert (await resumed(engine, model, turns, [first[:1], first], **FERRY))[2] == 0
        other_turns = turns[0], f"Hm. {turns[0]}", *turns[2:]
        _, parted = await run_episode(engine, *other_turns, **FERRY)
        _, steps, calls = await resumed(
            engine, model, turns, [[*first[:2], first[2]], [*first[:2], *parted[2:]]], **FERRY
        )
    assert calls == 2 and steps[2].model.text == first[2].model.text


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["pi", "mini-swe-agent"])
async def test_a_real_agent_whose_tools_print_timestamps_is_resumed(project, model, bubblewrap, kind):
    project.configure(agents={"reader": {"kind": kind, "program": installed(kind)}}, sampling={"max_tokens": 4000})
    last = "done" if kind == "pi" else call("bash", command="echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT")
    turns = CLOCK, CLOCK, COUNT, last
    async with open_engine(project.config) as engine:
        _, first = await run_episode(engine, *turns)
        callback, steps, calls = await resumed(engine, model, turns, [first[:5]])
    assert (callback.outcome.end_reason, len(callback.traces)) == ("answered", 1)
    assert (calls, callback.outcome.replayed_calls, callback.outcome.changed_steps) == (1, 3, 2)
    assert [step.tool for step in steps[:5]] == [step.tool for step in first[:5]]
    assert first[3].tool.output in prompts(model)[-1] and "lines=2" in prompts(model)[-1]


async def test_observations_in_user_turns_and_a_clock_in_the_system_prompt_stand_with_their_evidence(
    project, model, own_agent
):
    own_agent("""
        messages = [{"role": "system", "content": f"It is {time.time_ns()}."}, *episode.messages]
        for _ in range(3):
            messages += [await episode.chat(messages), {"role": "user", "content": uuid.uuid4().hex}]
    """)
    async with open_engine(project.config) as engine:
        whole, first = await run_episode(engine, "a", "b", "c")
        callback, _, calls = await resumed(engine, model, "abc", [first])
    assert (calls, callback.outcome.changed_steps) == (0, 3)
    assert callback.evidence.traces == whole.evidence.traces


@pytest.mark.parametrize("change", ["system_prompt", "tools"])
async def test_an_agent_that_now_opens_differently_is_sampled_afresh(project, model, change):
    async with open_engine(project.config) as engine:
        _, first = await run_episode(engine, "a")
    project.configure(
        agents={"reader": {**project.settings["agents"]["reader"], change: "Hi" if change != "tools" else []}}
    )
    async with open_engine(project.config) as engine:
        callback, _, calls = await resumed(engine, model, "a", [first])
    assert (calls, callback.outcome.replayed_calls) == (1, 0)


@pytest.mark.parametrize("as_a_follow_up", [False, True])
async def test_another_question_in_a_recorded_ones_place_does_not_get_its_answer(
    project, model, own_agent, monkeypatch, as_a_follow_up
):
    own_agent(f"""
        import os
        messages = [*episode.messages, await episode.chat(episode.messages)]
        messages += [{{"role": "user", "content": time.ctime() + f" {{time.time_ns()}}"}}]
        messages += [await episode.chat(messages)]
        await episode.chat([*messages * {as_a_follow_up}, {{"role": "user", "content": os.environ["FRUIT"]}}])
    """)
    async with open_engine(project.config) as engine:
        monkeypatch.setenv("FRUIT", "apples")
        _, first = await run_episode(engine, "a", "b", "c")
        monkeypatch.setenv("FRUIT", "pears")
        callback, _, calls = await resumed(engine, model, "abc", [first])
    assert (calls, callback.outcome.replayed_calls) == (1, 2) and "pears" in prompts(model)[-1]


@pytest.mark.parametrize("seed", range(4))
async def test_questions_asked_side_by_side_each_get_their_own_answer(project, model, own_agent, seed):
    own_agent("""
        import random
        async def part(number):
            await asyncio.sleep(random.random() / 1000)
            messages = [*opening, {"role": "user", "content": f"Part {number}"}]
            messages += [first := await episode.chat(messages), {"role": "user", "content": "Again"}]
            assert first["content"] == (await episode.chat(messages))["content"] == f"Part {number}"
        opening = [*episode.messages, await episode.chat(episode.messages)]
        await asyncio.gather(*map(part, range(4)))
    """)
    answer_its_part(model)
    async with open_engine(project.config) as engine:
        _, first = await run_episode(engine, "a")
        cut = random.Random(seed).randrange(2, 9)
        callback, _, calls = await resumed(engine, model, "a", [first[:cut]])
    assert (callback.outcome.error, calls, callback.outcome.changed_steps) == (None, 9 - cut, 0)


def answer_its_part(model):
    """No part is answered before all have been asked for, or nothing would say that they are side by side."""
    all_asked, first_requests = threading.Event(), []

    def respond(request):
        part = re.search(r"Part \d", decode(request["prompt"]))
        if part:
            first_requests.append(request)
            if len(first_requests) >= 4:
                all_asked.set()
            all_asked.wait(60)
        return follow_script({**request, "prompt": encode(script(part[0] if part else "a") + "<|im_start|>assistant")})

    model.respond = respond


class TestUnsafeTools:
    TURNS = call("send", text="a"), call("send", text="b"), "done"

    @pytest.fixture
    def sent(self, project, module):
        name = module("""
            sent = []
            def send(text: str) -> str:
                "Send it."
                sent.append(text)
                return f"sent as number {len(sent)}"
        """)
        project.configure(agents={"reader": {"tools": [f"{name}:send"], "unsafe_to_repeat": ["send"]}})
        return lambda: sys.modules[name].sent

    async def test_one_that_has_ended_is_not_run_again(self, project, model, sent):
        async with open_engine(project.config) as engine:
            _, first = await run_episode(engine, *self.TURNS)
            callback, steps, _ = await resumed(engine, model, self.TURNS, [first[:2]], [first[1].tool.call_id])
        assert sent() == ["a", "b", "b"] and steps[1].tool.output == "sent as number 1"
        assert (callback.outcome.end_reason, callback.outcome.changed_steps) == ("answered", 0)

    async def test_one_that_may_have_run_ends_the_episode_with_no_reward(self, project, model, sent):
        async with open_engine(project.config) as engine:
            _, first = await run_episode(engine, *self.TURNS)
            callback, _, _ = await resumed(engine, model, self.TURNS, [first[:1]], [first[1].tool.call_id])
        assert sent() == ["a", "b"]
        assert (callback.outcome.end_reason, callback.outcome.reward) == ("interrupted", None)

    async def test_an_episode_that_takes_another_course_does_not_run_one_again(self, project, model, sent):
        async with open_engine(project.config) as engine:
            _, first = await run_episode(engine, *self.TURNS)
            effects, other = [first[1].tool.call_id], f"{script(*self.TURNS)} and more"
            callback, _, _ = await resumed(engine, model, (), [first[:2]], effects, prompt=other)
        assert sent() == ["a", "b"] and callback.outcome.end_reason == "interrupted"

    async def test_calls_to_which_an_agent_gives_one_id_are_kept_apart(self, project, model, sent, own_agent):
        body = """
            for text in "ab":
                await episode.use({"id": "same", "function": {"name": "send", "arguments": f'{{"text": "{text}"}}'}})
            await episode.chat(episode.messages)
        """
        own_agent(body, **project.settings["agents"]["reader"])
        async with open_engine(project.config) as engine:
            _, first = await run_episode(engine, "done")
            effects = [step.tool.call_id for step in first if step.tool]
            callback, _, _ = await resumed(engine, model, ["done"], [first], effects)
        assert (sent(), len(effects), callback.outcome.end_reason) == (["a", "b"], 2, "answered")

    async def test_its_result_is_kept_when_a_later_attempt_has_parted_from_the_one_before(self, project, model, sent):
        turns = call("absent") + self.TURNS[0], "done"
        async with open_engine(project.config) as engine:
            _, first = await run_episode(engine, *turns)
            other = first[1].model_copy(update={"tool": first[1].tool.model_copy(update={"output": "another"})})
            attempts = [[first[0], other], first[:3]]
            callback, _, _ = await resumed(engine, model, turns, attempts, [first[2].tool.call_id])
        assert (sent(), callback.outcome.end_reason) == (["a"], "answered")

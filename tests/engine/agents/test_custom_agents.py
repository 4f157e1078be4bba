"""`module:Class` agents, as a user writes them."""

import asyncio
import re
import sys
import textwrap
import uuid

import pytest

from rollbook.engine.engine import open_engine
from tests.docs.markdown import ROOT, blocks
from tests.support.episodes import run_episode
from tests.support.exactness import assert_exact
from tests.support.project import wait_until
from tests.support.scripted import call, script

CASE = {"case_id": "ferry", "timestep": 2}


@pytest.fixture
def agent(project):
    """Saves a module with a class `Mine`, configures it, and gives the module's name."""

    def agent(source, **settings):
        name = f"agent_{uuid.uuid4().hex}"
        (project.folder / f"{name}.py").write_text(textwrap.dedent(source))
        project.configure(agents={"reader": {"kind": f"{name}:Mine", **settings}})
        return name

    return agent


def with_body(body, asynchronous=False):
    head = f"import asyncio, sys, threading\nclass Mine:\n    {'async ' * asynchronous}def run(self, episode):\n"
    return head + textwrap.indent(textwrap.dedent(body), " " * 8)


def test_the_documented_agent_runs(project, agent):
    [source] = [block.text for block in blocks(ROOT / "docs/how-to/agent.md") if block.title == "checker.py"]
    agent(source.replace("class Checker", "class Mine"), tools=["search_case"], options={"challenge": "Sure?"})
    prompt = script(call("search_case", query="captain"), "Oscar", "Marta")
    project.cli("run", project.tasks([{"prompt": prompt, "answer": "Marta", **CASE}]), "--run", "r")
    [episode] = project.exported("r")
    assert (episode["reward"], len(episode["traces"])) == (1, 1)
    transcript = project.cli("show", episode["episode_id"]).out
    assert transcript.count("captain is Marta") == 1 and "Sure?" in transcript


async def test_an_agent_may_use_the_makers_client_and_return_its_own_reply(play, agent, model):
    body = """
        import openai
        async with openai.AsyncOpenAI(base_url=episode.base_url, api_key=episode.api_key) as client:
            ask = lambda: client.chat.completions.create(model="any", messages=episode.messages, tools=episode.tools)
            turn = (await ask()).choices[0].message
            episode.messages += [turn, await episode.use(turn.tool_calls[0])]
            return (await ask()).choices[0].message.content[::-1]
    """
    agent(with_body(body, asynchronous=True), tools=["case_status"])
    callback, steps = await play(call("case_status"), "atraM", answer="Marta", **CASE)
    assert_exact(callback, steps, model.exchanges)
    assert (callback.outcome.reward, callback.outcome.tool_calls, len(callback.traces)) == (1, 1, 1)


@pytest.mark.parametrize("asynchronous", [False, True])
@pytest.mark.parametrize(
    ("body", "told"),
    [
        ("{}['x']", r"raised KeyError\('x'\), at agent_\w+.py:4"),
        ("sys.exit(3)", r"SystemExit\(3\)"),
        ("return 'Marta'", "without an answer from the model"),
        ("return 5", "returned 5"),
        ("episode.use('x')", "tool_calls"),
        ("raise asyncio.CancelledError", "CancelledError"),
    ],
)
async def test_an_agents_fault_is_a_null_reward_with_its_cause(play, agent, body, told, asynchronous):
    agent(with_body(body, asynchronous))
    outcome = (await play("Marta", answer="Marta"))[0].outcome
    assert (outcome.end_reason, outcome.reward) == ("agent_error", None) and re.search(told, outcome.error)


@pytest.mark.parametrize("asynchronous", [False, True])
async def test_an_agent_that_blocks_holds_up_no_other_and_loses_the_model_at_its_end(project, agent, asynchronous):
    wait = "await " * asynchronous
    body = f"""
        {wait}episode.chat(episode.messages)
        if episode.messages[0]["content"] == "block":
            blocked.set()
            freed.wait()
            try:
                {wait}episode.chat([{{"role": "user", "content": "Too late."}}])
            except BaseException as error:
                errors.append(error)
    """
    name = agent(with_body(body, asynchronous) + "blocked, freed, errors = threading.Event(), threading.Event(), []")
    async with open_engine(project.config) as engine:
        module = sys.modules[name]
        stuck = asyncio.create_task(run_episode(engine, prompt="block"))
        await asyncio.to_thread(module.blocked.wait)
        others = await asyncio.gather(*(run_episode(engine, "Marta", answer="Marta") for _ in range(4)))
        assert [callback.outcome.reward for callback, _ in others] == [1] * 4
        stuck.cancel()
        await asyncio.wait([stuck])
        module.freed.set()
        [error] = await asyncio.to_thread(wait_until, lambda: module.errors)
    assert isinstance(error, asyncio.CancelledError)


@pytest.mark.parametrize(
    ("source", "settings", "told"),
    [
        ("def Mine(): ...", {}, "a class with a method"),
        ("class Mine:\n def run(self, episode): ...", {"options": {"depth": 2}}, "agents.reader.options"),
        ("import missing_package", {}, "missing_package"),
    ],
)
def test_an_unusable_class_is_refused_before_anything_is_published(project, agent, source, settings, told):
    agent(source, **settings)
    assert told in project.cli("run", project.tasks([{"prompt": "?"}]), "--run", "r", status=2).err
    assert project.sql("FROM runs") == []


async def test_a_crashed_tool_fails_the_episode_though_the_agent_catches_that_and_goes_on(project, play, agent):
    (project.folder / "down.py").write_text("import rollbook\ndef look():\n    raise rollbook.ToolCrashed('down')")
    body = """
        import openai
        turn = episode.chat(episode.messages, episode.tools)
        try:
            episode.use(turn["tool_calls"][0])
        except Exception:
            client = openai.OpenAI(base_url=episode.base_url, api_key=episode.api_key)
            client.chat.completions.create(model="any", messages=[{"role": "user", "content": "More."}])
    """
    agent(with_body(body), tools=["down:look"], max_turns=1)
    outcome = (await play(call("look"), answer="Marta"))[0].outcome
    assert (outcome.end_reason, outcome.reward) == ("tool_error", None)

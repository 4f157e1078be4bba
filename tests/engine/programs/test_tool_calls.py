"""A program is given its row's tools, and has the worker call them in its episode's session."""

import asyncio
import json
import sys
import textwrap
import threading

import pytest

from rollbook.engine.engine import open_engine
from rollbook.engine.gateway.recording import Recording
from rollbook.engine.journal import Oversight
from rollbook.engine.services.client import Service
from tests.support.episodes import run_episode
from tests.support.exactness import assert_exact
from tests.support.programs import ending, prompts
from tests.support.resources_server import function, resources_server
from tests.support.scripted import call

ADD = function("add", "Adds to the counter.", count="integer")
ROW = {"fields": {"tools_json": json.dumps([ADD])}, "metadata": {"goal": 5}}
TURNS = call("add", count=2), call("add", count=3), "Done."

# The standard library starts far sooner than `openai`, which the example's test uses.
PRELUDE = """
import json, os, pathlib, urllib.error, urllib.request

def post(path, body, key=os.environ["OPENAI_API_KEY"], timeout=60):
    url, headers = f"{os.environ['OPENAI_BASE_URL']}/{path}", {"Authorization": f"Bearer {key}"}
    request = urllib.request.Request(url, json.dumps(body).encode(), headers)
    try:
        return json.load(urllib.request.urlopen(request, timeout=timeout))
    except urllib.error.HTTPError as error:
        return {"status": error.code, **json.load(error)}

def ask():
    messages.append(post("chat/completions", {"messages": messages, "tools": tools})["choices"][0]["message"])
    return messages[-1].get("tool_calls") or []

def own(name, id="", **arguments):
    return {"id": id, "function": {"name": name, "arguments": json.dumps(arguments)}}

def keep(value):
    pathlib.Path("out/kept.json").write_text(json.dumps(value))

messages, tools = (json.load(open(os.environ[f"ROLLBOOK_{name}_FILE"])) for name in ("MESSAGES", "TOOLS"))
"""
LOOP = """
while calls := ask():
    messages += [post("tool_calls", call) for call in calls]
"""


@pytest.fixture
def server(project, monkeypatch):
    """It keeps a counter for each session, which should end at the row's `goal`."""
    monkeypatch.setenv("GYM_TOKEN", "SECRET-token")
    counters = {}

    def add(request):
        counters[request.session] = counters.get(request.session, 0) + request.body["count"]
        return {"count": counters[request.session]}

    def verify(request):
        return {"reward": float(counters.get(request.session) == request.body["goal"])}

    with resources_server() as server:
        server.routes |= {"/add": add, "/verify": verify}
        project.configure(services={"gym": {"url": server.url, "token_env": "GYM_TOKEN"}})
        yield server


@pytest.fixture
def program(project, agent, server):
    def program(body, **settings):
        (project.folder / "agent.py").write_text(PRELUDE + textwrap.dedent(body))
        agent(**{"command": [sys.executable, "agent.py"], "service": "gym", "reward": "verify", **settings})

    return program


def kept(project):
    return json.loads(next(project.config.home.rglob("kept.json")).read_text())


def results(steps):
    return [(step.tool.name, step.tool.output, step.tool.failed) for step in steps if step.tool]


def paths(server):
    return [request.path for request in server.requests]


async def test_each_episodes_calls_make_the_state_that_its_verify_grades(project, model, server, program):
    program(LOOP + "keep(tools)")
    async with open_engine(project.config) as engine:
        callback, steps = await run_episode(engine, *TURNS, **ROW)
        assert ending(callback) == ("answered", 1), callback.outcome.error
        assert_exact(callback, steps, model.exchanges)
        rows = [ROW | {"metadata": {"goal": goal}} for goal in (4, 5, 10)]
        together = await asyncio.gather(*(run_episode(engine, *TURNS, **row) for row in rows))
    assert [callback.outcome.reward for callback, _ in together] == [0, 1, 0]
    assert results(steps) == [("add", '{"count": 2}', False), ("add", '{"count": 5}', False)] and kept(project) == [ADD]
    assert len({request.session for request in server.requests}) == 4
    assert {request.authorization for request in server.requests} == {"Bearer SECRET-token"}
    graded = server.bodies("/verify")[0]["response"]["output"]
    assert [item["type"] for item in graded] == [*["function_call", "function_call_output"] * 2, "message"]


async def test_it_reaches_only_the_offered_tools_and_sees_no_token_or_answer(project, server, program, play):
    server.routes["/add"] = lambda request: {"you sent": request.authorization}
    server.routes["/unlisted"] = lambda request: {}
    names = ["verify", "seed_session", "unlisted", "add/../verify", "add?x", "ADD"]
    program(f"""
        refused = [post("tool_calls", own(name))["content"] for name in {names}]
        bad = [post("verify", {{}}), post("tool_calls", own("add"), key="wrong"), post("tool_calls", {{"name": "add"}})]
        files = [file.read_text() for file in pathlib.Path(os.environ["ROLLBOOK_FOLDER"]).iterdir()]
        keep([refused, bad, post("tool_calls", own("add", "mine")), files, dict(os.environ)])
        ask()
    """)
    callback, steps = await play("Done.", answer="SECRET-answer", **ROW)
    assert ending(callback) == ("answered", 0), callback.outcome.error
    refused, bad, echoed, *_ = seen = kept(project)
    assert refused == [f"Error: there is no tool {name!r}; there are add" for name in names]
    assert [each["status"] for each in bad] == [404, 401, 400] and bad[2]["error"]["param"] == "function"
    assert echoed == {"role": "tool", "content": '{"you sent": "Bearer ..."}', "tool_call_id": "mine"}
    assert "SECRET" not in json.dumps(seen) and server.url not in json.dumps(seen)
    assert paths(server) == ["/seed_session", "/add", "/verify"] and len(results(steps)) == len(names) + 1


@pytest.mark.parametrize("slash", ["/", "\\/"])
def test_a_token_that_a_service_repeats_is_masked_however_json_spells_it(project, server, monkeypatch, slash):
    monkeypatch.setenv("GYM_TOKEN", token := 'SECRET/"quoted"\\token')
    said = json.dumps({"seen": token}).replace("/", slash)
    assert json.loads(Service(project.config, "gym").masked(said)) == {"seen": "..."}


async def test_a_retry_takes_effect_once_and_any_other_use_of_a_calls_id_is_recorded(project, server, program, play):
    program("""
        [call] = ask()
        first, again = post("tool_calls", call), post("tool_calls", call)
        keep([first == again, post("tool_calls", own("add", call["id"], count=3))["content"]])
        messages.append(first)
        ask()
    """)
    callback, steps = await play(call("add", count=2), "Done.", **ROW)
    assert ending(callback) == ("answered", 1), callback.outcome.error
    assert kept(project) == [True, '{"count": 5}']
    assert [json.loads(step.tool.arguments_json) for step in steps if step.tool] == server.bodies("/add")


async def test_a_call_that_the_program_gave_up_on_ends_before_the_episode_is_graded(
    project, server, program, monkeypatch
):
    has_ended, add, join = threading.Event(), server.routes["/add"], asyncio.Queue.join
    server.routes["/add"] = lambda request: has_ended.wait(60) and add(request)
    monkeypatch.setattr(asyncio.Queue, "join", lambda queue: has_ended.set() or join(queue))
    program("""
        try:
            post("tool_calls", *ask(), timeout=1)
        except TimeoutError:
            keep("gave up")
    """)
    async with open_engine(project.config) as engine:
        callback, steps = await run_episode(engine, call("add", count=5), **ROW)
    assert (callback.outcome.reward, kept(project)) == (1, "gave up")
    assert results(steps) == [("add", '{"count": 5}', False)]


@pytest.mark.parametrize(("fault", "words"), [("breaks", "status 500"), ("hangs", "`timeout` of 0.5 seconds")])
async def test_a_service_that_fails_ends_the_episode_with_no_reward(project, server, program, play, fault, words):
    server.routes["/add"] = server.hang if fault == "hangs" else lambda request: (500, {})
    project.configure(services={"gym": {"url": server.url, "timeout": 0.5}})
    program(LOOP)
    callback, _ = await play(*TURNS, **ROW)
    assert ending(callback) == ("tool_error", None) and words in callback.outcome.error
    assert paths(server) == ["/seed_session", "/add"] and callback.outcome.turns == 1


async def test_a_resumed_episode_builds_its_state_again_in_a_new_session(project, model, server, program):
    program(LOOP)
    async with open_engine(project.config) as engine:
        whole, first = await run_episode(engine, *TURNS, **ROW)
        for cut in (1, 2, 4):
            asked = len(prompts(model))
            callback, steps = await run_episode(engine, *TURNS, oversight=Oversight(Recording([first[:cut]])), **ROW)
            assert (ending(callback), callback.outcome.changed_steps) == (("answered", 1), 0)
            assert callback.model_dump(exclude={"outcome"}) == whole.model_dump(exclude={"outcome"})
            assert [step.tool for step in steps] == [step.tool for step in first]
            assert len(prompts(model)) - asked == sum(step.model is not None for step in first[cut:])


async def test_a_call_that_is_unsafe_to_repeat_is_not_made_again(project, server, program):
    program(LOOP, unsafe_to_repeat=["add"], reward=None)
    async with open_engine(project.config) as engine:
        _, first = await run_episode(engine, *TURNS, **ROW)
        lost = Oversight(Recording([first[:1]], [first[1].tool.call_id]))
        callback, _ = await run_episode(engine, *TURNS, oversight=lost, **ROW)
    assert ending(callback) == ("interrupted", None) and paths(server).count("/add") == 2


async def test_a_program_that_goes_to_the_service_itself_is_told_the_way(project, server, program, play, caplog):
    program(f"urllib.request.urlopen('{server.url}/add', b'{{\"count\": 1}}')")
    first, *_, last = (await play("Done.", **ROW))[0].outcome.error.splitlines()
    assert first.startswith("the program exited with status 1: urllib.error.URLError") and "refused" in first
    assert "`sandbox.hosts`" in last and "/tool_calls" in last and paths(server) == ["/seed_session"]
    assert "outside the session" not in caplog.text

    project.configure(sandbox={"hosts": [server.url.removeprefix("http://")]})
    async with open_engine(project.config):
        assert "outside the session that /verify grades" in caplog.text

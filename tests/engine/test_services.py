"""A row's own tools, and the service that serves them and grades the episode."""

import asyncio
import json

import pytest
from openai.types.responses import Response

from rollbook.engine import outside_http
from rollbook.engine.engine import open_engine
from rollbook.engine.services.bodies import row_of
from rollbook.schemas.errors import ConfigurationError
from tests.support import events
from tests.support.episodes import run_episode
from tests.support.exactness import assert_exact
from tests.support.modules import write_module
from tests.support.programs import FERRY, ending, prompts
from tests.support.resources_server import function, resources_server
from tests.support.scripted import call

ADD = function("add", "Adds to the counter.", count="integer")


def with_tools(*tools):
    return {"fields": {"tools_json": json.dumps(tools)}}


def outputs(steps):
    return [(step.tool.output, step.tool.failed) for step in steps if step.tool]


def reader(project, **settings):
    project.configure(agents={"reader": {"service": "gym", "reward": "verify", **settings}})


@pytest.fixture
def server(project, monkeypatch):
    """It keeps a counter for each session, which starts at the row's `start` and should end at its `goal`."""
    monkeypatch.setattr(outside_http, "RETRY_DELAYS", (0, 0))
    monkeypatch.setenv("GYM_TOKEN", "SECRET-token")
    counters = {}

    def seed(request):
        counters[request.session] = request.body.get("start", 0)
        return {}

    def add(request):
        counters[request.session] += request.body["count"]
        return {"count": counters[request.session]}

    def verify(request):
        return {"reward": float(counters[request.session] == request.body.get("goal", 1))}

    with resources_server() as server:
        server.routes = {"/seed_session": seed, "/add": add, "/verify": verify}
        project.configure(services={"gym": {"url": server.url + "/", "token_env": "GYM_TOKEN"}})
        reader(project)
        yield server


async def test_a_rows_tools_replace_the_agents_and_show_the_rows_schema_or_else_their_own(project, model, server, play):
    reader(project, tools=["read", "write", "case_status"], reward=None)
    described = function("read", "Opens a page.", path="string")
    turns = [call("read", path="md/page_0001.md"), call("write", path="a", content=""), call("add", count=2), "Done."]
    callback, steps = await play(*turns, **with_tools(ADD, described, "case_status"), **FERRY)
    assert outputs(steps) == [
        ("The ferry captain is Marta.", False),
        ("Error: there is no tool 'write'; there are add, read, case_status", True),
        ('{"count": 2}', False),
    ]
    shown = [json.loads(line) for line in prompts(model)[0].splitlines() if line.startswith('{"type"')]
    assert shown[:2] == [ADD, described] and len(shown) == 3
    assert shown[2]["function"]["description"] == "Tell which case this is and how many pages it has."
    assert [request.path for request in server.requests] == ["/seed_session", "/add"]
    assert_exact(callback, steps, model.exchanges)


async def test_a_service_with_no_part_in_an_episode_is_not_asked(project, server, play):
    reader(project, tools=["read"], reward="contains")
    callback, _ = await play("Marta", answer="Marta", **with_tools("read"))
    assert ending(callback) == ("answered", 1) and server.requests == []


async def test_each_episode_has_a_session_of_its_own_and_needs_no_answer(project, server):
    async with open_engine(project.config) as engine:
        turns, rows = [call("add", count=2), call("add", count=3), "Done."], range(8)
        played = await asyncio.gather(
            *(run_episode(engine, *turns, metadata={"start": n, "goal": 8}, **with_tools(ADD)) for n in rows)
        )
    assert [callback.outcome.reward for callback, _ in played] == [n == 3 for n in rows]
    assert len({request.session for request in server.requests}) == 8
    assert {request.authorization for request in server.requests} == {"Bearer SECRET-token"}


async def test_what_else_verify_says_is_kept_as_bounded_json_without_the_echo(server, play):
    others = {"accuracy": 0.25, "seen": ["SECRET-token", "two\nlines \ud800"], "log": "x" * 5000}
    server.routes["/verify"] = lambda request: request.body | {"reward": 0.5, **others}
    callback, _ = await play("Done.", answer="007", metadata={"goal": 3})
    assert (callback.outcome.reward, callback.outcome.reward_parts) == (0.5, {})
    said = callback.outcome.grader_output
    assert json.loads(said) == {"accuracy": 0.25, "seen": ["...", "two\nlines \ud800"], "_left_out": 1}
    assert said.isascii() and "\n" not in said

    server.routes["/verify"] = lambda request: {"reward": 1, **{f"key {n}": n for n in range(1000)}}
    said = (await play("Done."))[0].outcome.grader_output
    assert 3900 < len(said) <= 4000 and len(kept := json.loads(said)) - 1 + kept["_left_out"] == 1000


async def test_verify_gets_the_row_and_all_that_the_episode_did(project, server, play):
    reader(project, max_turns=2, system_prompt="Ours.")
    metadata = {"id": 2**70, "responses_create_params": {"parallel_tool_calls": False}}
    strict = {**ADD, "function": {**ADD["function"], "strict": True}}
    turns = ["<tool_call>{</tool_call>", "<think>Hm.</think>One." + call("add", count=1)]
    callback, _ = await play(*turns, answer="007", metadata=metadata, **with_tools(strict))
    assert ending(callback) == ("max_turns", 1)
    [seeded], [body] = server.bodies("/seed_session"), server.bodies("/verify")
    response, parameters = body.pop("response"), seeded["responses_create_params"]
    assert body == seeded == {"id": 2**70, "expected_answer": "007", "responses_create_params": parameters}
    assert [message["role"] for message in parameters.pop("input")] == ["user"]
    assert parameters == {"parallel_tool_calls": False, "tools": [{"type": "function", **strict["function"]}]}
    *said, result = response["output"]
    parsed = Response.model_validate({**response, "output": said})
    assert [item.type for item in parsed.output] == ["message", "reasoning", "message", "function_call"]
    assert parsed.output_text == "<tool_call>{</tool_call>One." and parsed.output[-1].arguments == '{"count": 1}'
    assert result == {"type": "function_call_output", "call_id": parsed.output[-1].call_id, "output": '{"count": 1}'}


async def test_verify_is_one_of_several_rewards_for_a_class_agent(project, model, server, play):
    source = """
        class Agent:
            def run(self, episode):
                said = episode.chat(episode.messages, episode.tools)
                return "It is " + episode.use(said["tool_calls"][0])["content"]
    """
    reward = [{"kind": "verify", "weight": 0.5}, {"kind": "regex", "pattern": "It is", "weight": 0.25}]
    reader(project, kind=f"{write_module(project, source)}:Agent", reward=reward)
    callback, _ = await play(call("add", count=1), **with_tools(ADD))
    assert (callback.outcome.reward, callback.outcome.reward_parts) == (0.75, {"verify": 1, "regex": 1})
    assert server.bodies("/verify")[0]["response"]["output"][-1]["content"][0]["text"] == 'It is {"count": 1}'
    assert "Adds to the counter." in prompts(model)[0]


async def test_the_model_reads_a_4xx_without_secrets_and_no_more_than_the_limit(project, server, play):
    project.configure(sandbox={"max_output_bytes": 40})
    answers = iter(
        [(422, b"count: missing"), (400, b""), (403, f"SECRET-token at {server.url}".encode()), b"x" * 10**6]
    )
    server.routes["/add"] = lambda request: next(answers)
    callback, steps = await play(*[call("add")] * 4, "Done.", **with_tools(ADD))
    assert ending(callback) == ("answered", 0)
    assert outputs(steps) == [
        ("count: missing", True),
        ("Error: status 400", True),
        ("... at ...", True),
        ("x" * 40 + "\n[output truncated]", False),
    ]


MISSING = {"detail": [{"loc": ["body", "goal"], "msg": "Field required", "input": "SECRET-answer"}]}


@pytest.mark.parametrize(
    ("path", "answer", "end_reason", "cause", "tries"),
    [
        ("/seed_session", (422, MISSING), "tool_error", "status 422 (body.goal: Field required)", 1),
        ("/seed_session", "hang", "tool_error", "ran past its `timeout`", 1),
        ("/add", (500, b"SECRET-token"), "tool_error", "at /add, the service gym answered with status 500", 1),
        ("/add", (401, {}), "tool_error", "status 401", 1),
        ("/add", (307, {}), "tool_error", "status 307", 1),
        ("/add", (429, {}), "tool_error", "status 429, on the last of 3 tries", 3),
        ("/add", None, "tool_error", "gave no answer", 1),
        ("/add", "hang", "tool_error", "ran past its `timeout`", 1),
        ("/verify", (500, {"reward": 0}), "grader_error", "status 500", 1),
        ("/verify", (404, {}), "grader_error", "status 404", 1),
        ("/verify", "hang", "grader_error", "ran past its `timeout`", 1),
        ("/verify", b"<html>", "grader_error", "did not answer with JSON", 1),
        ("/verify", {"reward": "1"}, "grader_error", "did not answer with JSON", 1),
        ("/verify", {"reward": None}, "grader_error", "did not answer with JSON", 1),
        ("/verify", {"reward": 10**400}, "grader_error", "did not answer with JSON", 1),
        ("/verify", b'{"reward": NaN}', "grader_error", "returned nan", 1),
        ("/verify", {"reward": 0, "mask_sample": True}, "grader_error", "could not grade", 1),
        ("/verify", {"reward": 0, "_ng_failure_class": "judge_failed"}, "grader_error", "(judge_failed)", 1),
    ],
)
async def test_a_services_failure_is_not_a_zero(project, server, play, path, answer, end_reason, cause, tries):
    server.routes[path] = server.hang if answer == "hang" else lambda request: answer
    if answer == "hang":
        project.configure(services={"gym": {"url": server.url, "timeout": 0.7}})
    callback, steps = await play(call("add", count=1), "Done.", **with_tools(ADD))
    assert ending(callback) == (end_reason, None) and cause in callback.outcome.error
    assert len(server.bodies(path)) == tries and server.requests[-1].path == path
    assert not [secret for secret in ("SECRET", server.url[7:]) if secret in repr([callback, steps])]


async def test_a_service_that_is_down_fails_the_episode_before_it_is_sampled(server, model, play):
    server.stop()
    for row, end_reason in (with_tools(ADD), "tool_error"), ({}, "grader_error"):
        callback, _ = await play("Done.", **row)
        assert ending(callback) == (end_reason, None) and "Connection refused" in callback.outcome.error
        assert str(server.server_port) not in callback.outcome.error and model.exchanges == []


async def test_a_server_needs_no_seed_session_but_one_with_no_known_path_is_a_failure(server, play):
    server.routes = {"/add": lambda request: b"ok", "/verify": lambda request: {"reward": 0.5}}
    assert ending((await play(call("add"), "Done.", **with_tools(ADD)))[0]) == ("answered", 0.5)
    del server.routes["/add"]
    assert ending((await play(call("add"), "Done.", **with_tools(ADD)))[0]) == ("tool_error", None)


async def test_neither_a_row_nor_the_model_can_name_another_path(project, model, server):
    async with open_engine(project.config) as engine:
        for name in ("verify", "../verify", "add?x=1", "%76erify", ".."):
            callback, _ = await run_episode(engine, call(name), "Done.", **with_tools(function(name)))
            assert ending(callback) == ("setup_error", None) and "cannot serve" in callback.outcome.error
        assert server.requests == model.exchanges == []
        _, steps = await run_episode(engine, call("verify"), call("add/../verify"), "Done.", **with_tools(ADD))
    assert [failed for _, failed in outputs(steps)] == [True, True]
    assert [request.path for request in server.requests] == ["/seed_session", "/verify"]


async def test_a_missing_token_stops_the_worker(server, play, monkeypatch):
    monkeypatch.delenv("GYM_TOKEN")
    with pytest.raises(ConfigurationError, match=r"services\.gym\.token_env: set GYM_TOKEN"):
        await play("Done.")


@pytest.mark.parametrize(
    ("metadata", "sent"), [({"answer": "7"}, {}), ({"answer": "worked"}, {"expected_answer": "7"})], ids=str
)
def test_a_service_is_sent_the_tasks_answer_unless_the_row_holds_it(metadata, sent):
    row = row_of(events.task(answer="7", metadata=metadata), [])
    del row["responses_create_params"]
    assert row == metadata | sent

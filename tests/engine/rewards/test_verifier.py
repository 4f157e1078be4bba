import asyncio
import socket
from types import SimpleNamespace

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from rollbook.engine import outside_http
from rollbook.engine.rewards import GradingFailed
from rollbook.schemas.errors import ConfigurationError


@pytest.fixture
async def service(monkeypatch):
    """It gives its `answers` in turn, and then the last again."""
    monkeypatch.setattr(outside_http, "RETRY_DELAYS", (0, 0))
    monkeypatch.setenv("VERIFIER_TOKEN", "SECRET-token\n")
    state = SimpleNamespace(answers=[], requests=[])

    async def answer(request):
        state.requests.append((request.headers.get("Authorization"), await request.json()))
        status, text = state.answers[min(len(state.requests), len(state.answers)) - 1]
        if status == "hang":
            await asyncio.Event().wait()
        if status == "drop":
            request.transport.abort()
        return web.Response(status=status, text=text, headers={"Location": "/SECRET-too"})

    application = web.Application()
    application.router.add_route("*", "/{path}", answer)
    async with TestServer(application, host="127.0.0.1") as server:
        state.reward = {"kind": "http", "url": str(server.make_url("/SECRET")), "token_env": "VERIFIER_TOKEN"}
        yield state


async def test_the_request_is_the_documented_one(grade, service):
    service.answers = [(200, '{"reward": 0.5, "why": "half"}')]
    assert (await grade(service.reward, "Märta", ["a"], {"b.bin": b"\xff"})).reward == 0.5
    body = {"reply": "Märta", "answer": ["a"], "metadata": {"n": 1}, "messages": [], "prompt": []}
    assert service.requests == [("Bearer SECRET-token", {"format": 1, **body, "artifacts": {"b.bin": "/w=="}})]


async def test_other_keys_are_kept_without_the_echo_or_a_secret(grade, service):
    service.answers = [(200, '{"reward": 1, "why": "for SECRET-token", "answer": "a"}'), (200, '{"reward": 1}')]
    assert [(await grade(service.reward)).reward for _ in service.answers] == [1, 1]
    assert grade.output == ['{"why": "for ..."}']


async def test_a_passing_failure_is_tried_again_and_null_is_ungraded(grade, service):
    service.answers = [(429, ""), ("drop", ""), (200, '{"reward": null}')]
    assert ((await grade(service.reward)).reward, len(service.requests)) == (None, 3)


@pytest.mark.parametrize(
    ("answer", "tries", "cause"),
    [
        ((503, "SECRET"), 3, "status 503, on the last of 3 tries"),
        ((401, "SECRET"), 1, "status 401"),
        ((307, ""), 1, "status 307"),
        ((200, "<html>SECRET"), 1, "did not answer with JSON"),
        ((200, '{"score": 1}'), 1, "did not answer with JSON"),
        ((200, '{"reward": "1"}'), 1, "did not answer with JSON"),
        ((200, "[1]"), 1, "did not answer with JSON"),
        ((200, '{"reward": NaN}'), 1, "returned nan"),
        ((200, " " * 2**21), 1, "more than 1,048,576 bytes"),
    ],
    ids=lambda value: str(value)[:30],
)
async def test_a_failure_is_no_score_and_tells_no_secret(grade, service, answer, tries, cause):
    service.answers = [answer]
    with pytest.raises(GradingFailed, match=cause) as raised:
        await grade(service.reward)
    assert len(service.requests) == tries and "SECRET" not in str(raised.value)


async def test_a_service_that_hangs_or_is_down_is_not_named(grade, service):
    service.answers = [("hang", "")]
    with pytest.raises(GradingFailed, match=r"^http ran past its `timeout` of 0\.2 seconds$"):
        await grade(service.reward | {"timeout": 0.2})
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(
            GradingFailed, match=r"^http gave no answer \(Connection refused\), on the last of 3 tries$"
        ):
            await grade({"kind": "http", "url": f"http://127.0.0.1:{closed.getsockname()[1]}/SECRET"})


@pytest.mark.parametrize("token", ["", "SECRET\nInjected: 1"])
async def test_a_token_that_cannot_be_sent_stops_the_worker(grade, service, monkeypatch, token):
    monkeypatch.setenv("VERIFIER_TOKEN", token)
    with pytest.raises(ConfigurationError, match="set VERIFIER_TOKEN") as raised:
        await grade(service.reward)
    assert "SECRET" not in str(raised.value)

import time
from contextlib import nullcontext
from email.utils import formatdate

import pytest

from rollbook.engine.other_models.client import CallFailed, ChatClient
from rollbook.engine.outside_http import TryAgain
from rollbook.schemas.errors import ConfigurationError
from tests.support.chat_server import ChatServer, completion

HELLO = [{"role": "user", "content": "hello"}]
LIMITED = 429, {"error": {"message": "Slow down"}}


@pytest.fixture
def ask(project, configure, chat):
    chat.respond = lambda request: completion("hi")

    async def ask(**model):
        configure(**model)
        return await ChatClient(project.config, "other").complete(HELLO, seed=7)

    return ask


@pytest.mark.parametrize(
    ("given", "path"),
    [
        ("", "/v1/chat/completions"),
        ("/v1/", "/v1/chat/completions"),
        ("/api/v3/chat/completions", "/api/v3/chat/completions"),
        ("/deployments/big?api-version=1", "/deployments/big/chat/completions?api-version=1"),
    ],
)
async def test_an_address_is_taken_as_people_write_it(ask, chat, given, path):
    said = await ask(url=chat.url.removesuffix("/v1") + given, options={"temperature": 0})
    assert (said.text, said.finish_reason, said.prompt_tokens, said.completion_tokens) == ("hi", "stop", 31, 7)
    assert chat.arrivals == [(path, None, {"model": "big", "messages": HELLO, "seed": 7, "temperature": 0})]


@pytest.mark.parametrize("busy", [LIMITED, (503, b""), (529, {}), (200, {"error": {"code": 429}})])
async def test_a_busy_server_is_waited_for_more_often_than_a_broken_one(ask, chat, busy):
    chat.first = [busy] * 8
    assert (await ask()).text == "hi" and len(chat.arrivals) == 9
    chat.first = [(500, b"")] * 8
    with pytest.raises(CallFailed, match="status 500, on the last of 5 tries"):
        await ask()


@pytest.mark.parametrize(
    "first",
    [
        *(completion("SCORE: 1", finish) for finish in ("abort", "error", "insufficient_system_resource")),
        (409, b""),
        (400, b"", {"x-should-retry": "true"}),
    ],
)
async def test_half_an_answer_or_a_passing_fault_is_asked_for_again(ask, chat, first):
    chat.first = [first]
    assert (await ask()).text == "hi"
    chat.first = [first] * 5
    with pytest.raises(CallFailed, match="on the last of 5 tries"):
        await ask()


async def test_a_request_is_not_sent_again_before_the_server_allows(ask, chat):
    chat.first, began = [(*LIMITED, {"Retry-After": "0.3"})], time.monotonic()
    await ask()
    assert time.monotonic() - began >= 0.3


def test_every_spelling_of_a_wait_is_read():
    def seconds_to_wait(headers):
        return TryAgain("busy", headers).seconds

    assert seconds_to_wait({"Retry-After": "2"}) == seconds_to_wait({"Retry-After-Ms": "2000", "Retry-After": "9"}) == 2
    assert 900 < seconds_to_wait({"Retry-After": formatdate(time.time() + 1000, usegmt=True)}) <= 1000
    for nonsense in ("", "soon", "-1", "nan", "1e999", "Mon, 1 Jan 99999999999 00:00:00 GMT"):
        assert seconds_to_wait({"Retry-After": nonsense}) == 0


async def test_the_deadline_ends_a_wait(ask, chat):
    chat.first = [(*LIMITED, {"Retry-After": "3600"})]
    with pytest.raises(CallFailed, match=r"429 \('Slow down'\), and will give no other answer within .* 600 seconds"):
        await ask()
    chat.respond = lambda request: LIMITED
    with pytest.raises(CallFailed, match=r"status 429 .* `timeout` of 1 seconds"):
        await ask(timeout=1)
    chat.holds = lambda request: True
    with pytest.raises(CallFailed, match=r"^gave no answer within its `timeout` of 0.1 seconds"):
        await ask(timeout=0.1)


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ((404, {"error": {"message": "No model big"}}), r"status 404 \('No model big'\)"),
        ((429, {"error": {"code": "insufficient_quota"}}), "status 429$"),
        ((400, [{"error": {"message": "Unknown name"}}]), r"status 400 \('Unknown name'\)"),
        ((500, b"", {"x-should-retry": "false"}), "status 500$"),
        ((200, {"error": {"message": "No route"}}), r"a chat completion \('No route'\)"),
        ((200, {"choices": [{"message": {"content": None, "refusal": "No."}}]}), r"refused to answer \('No.'\)"),
        ((307, b"", {"Location": "/elsewhere"}), "status 307"),
        ((200, b"<html>"), "did not answer with a chat completion"),
        ((200, {"choices": []}), "did not answer with a chat completion"),
        ((200, b"[" * 100_000), "did not answer with a chat completion"),
        ((200, b" " * 5_000_000), "more than 4,194,304 bytes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_what_waiting_cannot_mend_fails_at_once(ask, chat, answer, cause):
    chat.first = [answer]
    with pytest.raises(CallFailed, match=cause):
        await ask()
    assert len(chat.arrivals) == 1


async def test_no_error_holds_the_key_or_the_address(ask, chat, monkeypatch):
    with pytest.raises(ConfigurationError, match=r"models.other.api_key_env: set THE_KEY"):
        await ask(api_key_env="THE_KEY")
    monkeypatch.setenv("THE_KEY", "sk-secret")
    with ChatServer() as gone:
        pass
    for status, words, url in [
        (401, "sk-sec***", chat.url),
        (400, f"sk-secret {chat.url}", chat.url),
        (0, "", gone.url),
    ]:
        chat.first = [(status, {"error": {"message": words}})]
        with pytest.raises(CallFailed) as failure:
            await ask(api_key_env="THE_KEY", url=url)
        assert "sk-" not in str(failure.value) and "127.0.0.1" not in str(failure.value)
    assert {authorization for _, authorization, _ in chat.arrivals} == {"Bearer sk-secret"}


async def test_the_seed_is_left_out_for_an_api_that_refuses_it(ask, chat):
    chat.first = [(400, {"error": {"message": 'Unknown name "seed"'}})]
    await ask()
    await ask(options={"seed": None})
    await ask(options={"seed": 1})
    assert [request.get("seed", "none") for _, _, request in chat.arrivals] == [7, "none", "none", 1]


@pytest.mark.parametrize(("refusals", "seeds"), [(1, [7, None, None]), (2, [7, None, 7])])
async def test_the_seed_stays_out_only_if_leaving_it_out_helped(project, configure, chat, refusals, seeds):
    configure()
    client = ChatClient(project.config, "other")
    chat.first = [(400, {"error": {"message": "Too long: 'plant a seed'"}})] * refusals
    with pytest.raises(CallFailed, match="Too long") if refusals == 2 else nullcontext():
        await client.complete(HELLO, seed=7)
    await client.complete(HELLO, seed=7)
    assert [request.get("seed") for _, _, request in chat.arrivals] == seeds


@pytest.mark.parametrize(
    ("content", "text"),
    [(None, ""), ([{"type": "thinking"}, {"text": "a"}, {"text": "b"}], "ab"), ("half \ud83d", "half ?")],
)
async def test_any_content_becomes_text(ask, chat, content, text):
    chat.first = [completion(content)]
    assert (await ask()).text == text


async def test_the_machines_proxy_is_used_except_for_loopback(ask, chat, monkeypatch):
    monkeypatch.setenv("http_proxy", chat.url.removesuffix("/v1"))
    monkeypatch.setenv("no_proxy", "")
    await ask(url="http://models.invalid/v1")
    await ask()
    assert [path for path, _, _ in chat.arrivals] == [
        "http://models.invalid/v1/chat/completions",
        "/v1/chat/completions",
    ]

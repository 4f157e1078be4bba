"""The receiver's answers over HTTP."""

import asyncio
import base64
import gzip
import json
import logging
import math
from contextlib import AsyncExitStack, closing
from functools import partial
from urllib.parse import urlsplit

import pytest

from rollbook.cli.serving.receiving import Receiver
from rollbook.consumers.judging.judge import Judge
from rollbook.infra.log.events import scan_events
from rollbook.producers.receiver import arrivals
from rollbook.schemas.config import Config
from rollbook.schemas.errors import ConfigurationError, LogError
from rollbook.schemas.events import Callback, Event
from rollbook.schemas.sections.receiver import TOKEN_VARIABLE
from rollbook.schemas.topics import Topic
from tests.support.deliveries import PLAIN_POLAR, counts, envelope, post, result
from tests.support.needs import shared_data

TOKEN = "hunter2-hunter2"


@pytest.fixture
def log_settings():
    return {}


@pytest.fixture
async def start(log, capsys, monkeypatch, caplog):
    """Starts a receiver, and gives a `post` to it."""
    monkeypatch.delenv(TOKEN_VARIABLE, raising=False)
    caplog.set_level(logging.DEBUG)
    async with AsyncExitStack() as stack:

        async def started(gates=PLAIN_POLAR, pins=None, **settings):
            config = Config(
                gates=gates, receiver={"port": 0, "run": "run", **settings}, **({"pins": pins} if pins else {})
            )
            receiver = stack.enter_context(closing(Receiver(config, {}, Judge(config))))
            await stack.enter_async_context(receiver.running(log))
            send = partial(asyncio.to_thread, post, url := capsys.readouterr().out.strip())
            send.url = url
            return send

        yield started


async def written(log, kind=Event):
    return [event async for event in scan_events(log, kind, log.beginning(Topic.CONTROL, Topic.CALLBACKS))]


def nested(levels):
    return json.loads("[" * levels + "]" * levels)


async def test_the_real_traces_are_answered_by_their_findings_and_kept_whole(start, log, caplog):
    send = await start({}, shared_data("gsj/pins.gsj.json"))
    sent = [json.loads(path.read_text()) for path in sorted(shared_data("gsj/traces").iterdir())]
    assert await send(envelope(*sent)) == counts(1, 3)
    assert await send(sent[0]) == counts(1)
    kept = {each.outcome.task_index: json.loads(each.polar_json) for each in await written(log, Callback)}
    assert kept == dict(enumerate(sent))
    assert caplog.text.count("docs/how-to/from-polar.md") == 1
    health = await asyncio.to_thread(post, send.url.replace("callbacks/session_result", "healthz"), None, method="GET")
    assert health == (200, {"status": "ok", "accepted": 1, "rejected": 3})


async def test_a_malformed_delivery_is_refused_whole_with_its_cause(start, log, monkeypatch):
    send = await start(run=None)
    monkeypatch.setattr(arrivals, "MAX_RESULTS", 3)
    for body, query, status, cause in [
        (b"", "run=r", 400, "not JSON"),
        (b'{"a": "\xff"}', "run=r", 400, "not UTF-8"),
        (b"[]", "run=r", 400, "one SessionResult"),
        (b"[" * 10**6, "run=r", 400, "nested more than 100"),
        (b"1" * 10**5, "run=r", 400, "too many digits"),
        (result(tools=nested(97)), "run=r", 400, "nested more than 100"),
        ({"results": 3}, "run=r", 400, "session_id"),
        (envelope(result(), 3), "run=r", 400, "results[1]"),
        (envelope(result(), result("../b")), "run=r", 400, "results[1]"),
        (envelope(result(), {"session_id": "b"}), "run=r", 400, "no trajectory"),
        (envelope(*[result()] * 4), "run=r", 413, "may hold 3 results"),
        (result(), "", 400, "no run is named"),
        (result(), "run=", 400, "a run's name"),
        (result(), "run=%0A", 400, "a run's name"),
        (result(), "run=r&n=2", 400, "run, samples, group_size, token"),
        (result(), "run=r&samples=2&group_size=3", 400, "two values"),
        (result(), "run=r&samples=0", 400, "from 1 to 4096"),
        (result(), "run=r&samples=two", 400, "from 1 to 4096"),
    ]:
        answered, answer = await send(body, query)
        assert answered == status and cause in answer["error"], (query, cause)
    assert await send(envelope(), "run=r") == counts(0)
    assert await written(log) == []
    assert await send(result(tools=nested(96)), "run=r") == counts(1)


async def test_what_is_wrong_inside_a_result_is_a_rejection(start):
    send = await start()
    spoilt = [result(f"lp{n}", response_logprobs=[bad, -1, 0, -1]) for n, bad in enumerate([math.nan, math.inf, None])]
    spoilt += [result("ids", response_ids="many"), result("reason", finish_reason="\ud800")]
    spoilt += [result(f"whole{n}") | {"trajectory": bad} for n, bad in enumerate([None, 3, {"traces": [[]]}])]
    for _ in range(2):
        assert await send(envelope(*spoilt)) == counts(0, len(spoilt))


async def test_the_url_goes_before_the_configuration(start, log):
    send = await start(samples=2)
    assert await send(result()) == await send(result(), "run=other&group_size=3") == counts(1)
    assert {each.run: each.outcome.samples for each in await written(log, Callback)} == {"run": 2, "other": 3}
    assert (await send(result("b"), "samples=3"))[0] == 409


async def test_the_limit_holds_however_the_body_comes(start):
    body = json.dumps(result()).encode()
    send = await start(max_body_bytes=len(body))
    forms = [
        lambda data: send(data),
        lambda data: send(iter([data[:100], data[100:]])),
        lambda data: send(gzip.compress(data), headers={"Content-Encoding": "gzip"}),
    ]
    for sent_as in forms:
        assert await sent_as(body) == counts(1)
        assert await sent_as(body + b" ") == (413, {"error": f"the body is larger than {len(body)} bytes"})
    assert (await send(None, headers={"Content-Length": str(2**40)}))[0] == 413  # without waiting for any of it
    assert (await send(body, headers={"Content-Encoding": "gzip"}))[0] == 400


async def test_pins_that_break_are_a_500_until_they_are_mended(start, log, tmp_path):
    good, pins = shared_data("gsj/pins.gsj.json").read_text(), tmp_path / "pins.json"
    clean, lacking = shared_data("gsj/traces/clean.json").read_bytes(), '{"pins": {"tokenizer_hash": ["a"]}}'
    pins.write_text(lacking)
    with pytest.raises(ConfigurationError, match="a Polar trace needs"):
        await start({}, pins)
    pins.write_text(good)
    send = await start({}, pins)
    for broken in ("{", lacking):
        pins.write_text(broken)
        status, answer = await send(clean)
        assert status == 500 and str(pins) in answer["error"]
    assert await written(log) == []
    pins.write_text(good)
    assert await send(clean) == counts(1)


async def test_a_log_that_is_down_is_a_503_and_the_delivery_can_be_repeated(start, log, monkeypatch):
    async def full(*_):
        raise LogError("the disk is full")

    send = await start(samples=2)
    assert await send(result("a")) == counts(1)
    with monkeypatch.context() as patch:
        patch.setattr(log, "_write", full)
        assert await send(result("b")) == (503, {"error": "the disk is full"})
    assert await send(result("b")) == counts(1)
    assert [each.outcome.sample for each in await written(log, Callback)] == [0, 1]


async def test_a_sender_that_hangs_up_loses_nothing(start, log):
    send, body = await start(), json.dumps(result()).encode()
    address = urlsplit(send.url)
    _, writer = await asyncio.open_connection(address.hostname, address.port)
    writer.write(
        b"POST %b HTTP/1.1\r\nHost: h\r\nContent-Length: %d\r\n\r\n%b" % (address.path.encode(), len(body), body)
    )
    writer.close()
    async with asyncio.timeout(30), log.read(log.beginning(Topic.CALLBACKS)) as reader:
        while not await reader.poll():
            pass


def basic(userinfo):
    return {"Authorization": f"Basic {base64.b64encode(userinfo.encode()).decode()}"}


async def test_a_token_is_enforced_whenever_it_is_set_and_never_told(start, log, monkeypatch, caplog):
    monkeypatch.setenv(TOKEN_VARIABLE, TOKEN)
    send = await start()
    wrong = [{}, {"Authorization": f"Bearer {TOKEN}x"}, {"Authorization": "Basic ?é"}, basic("polar:"), basic(":")]
    answers = [await send(result(), query, headers) for headers in wrong for query in ("", "token=")]
    assert {status for status, _ in answers} == {401}
    bearer = {"Authorization": f"Bearer {TOKEN}"}
    slips = [await send(result(), query, bearer) for query in (TOKEN, f"run=r?token={TOKEN}")]
    assert {status for status, _ in slips} == {400} and await written(log) == []
    for query, headers in (
        ("", bearer),
        (f"token={TOKEN}", {}),
        ("", basic(f"polar:{TOKEN}")),
        ("", basic(f"{TOKEN}:")),
    ):
        assert await send(result(), query, headers) == counts(1)
    assert TOKEN not in f"{caplog.text}{answers}{slips}{await written(log)}"


async def test_a_web_page_cannot_deliver(start, log):
    send = await start()
    assert (await send(result(), headers={"Origin": "null"}))[0] == 403
    assert await written(log) == []

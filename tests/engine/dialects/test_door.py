"""Paths, keys, limits and bad requests, below any client."""

import asyncio
import copy
import gzip
import io
import json
import logging
import random
import stat
import zlib

import aiohttp
import pytest

from rollbook.engine.dialects import guest, wire
from rollbook.engine.dialects.door import open_door
from rollbook.engine.dialects.wire import MAX_BODY_BYTES, MAX_DEPTH
from tests.support.dialect_clients import PATHS

HI = {"messages": [{"role": "user", "content": "hi"}], "input": "hi"}
GOOD = json.dumps(HI).encode()
ANTHROPIC_TYPES = {401: "authentication_error", 413: "request_too_large", 404: "not_found_error"}


async def error_of(response, dialect, status):
    """Its message, once its status and shape are found right."""
    body = await response.json()
    assert (response.status, response.headers["x-should-retry"]) == (status, "false")
    if dialect == "messages":
        assert (body["type"], body["error"]["type"]) == ("error", ANTHROPIC_TYPES.get(status, "invalid_request_error"))
    else:
        assert body.keys() == {"error"} and body["error"].keys() == {"message", "type", "param", "code"}
    return body["error"]["message"]


async def unfinished(start):
    yield start
    await asyncio.Event().wait()


def with_field(value):
    return GOOD[:-1] + b', "metadata": ' + value + b"}"


async def test_the_socket_is_open_to_other_users_and_all_is_gone_afterwards(chat):
    chat.released.clear()
    async with aiohttp.ClientSession() as http:
        async with open_door() as door:
            assert stat.S_IMODE(door.socket.stat().st_mode) == 0o666
            assert stat.S_IMODE(door.socket.parent.stat().st_mode) == 0o711
            url, same = await asyncio.gather(door.loopback_url(), door.loopback_url())
            assert url == same and url.startswith("http://127.0.0.1:")
            admission = door.admitting(chat)
            headers = {"x-api-key": admission.__enter__()}
            asking = asyncio.ensure_future(http.post(url + PATHS["chat"], json=HI, headers=headers))
            await chat.asked.wait()
        assert chat.cancelled.is_set() and not door.socket.parent.exists()
        for request in (asking, http.get(url)):
            with pytest.raises(aiohttp.ClientConnectionError):
                await request


@pytest.mark.parametrize("form", ["{}", "/v1/v1{}", "/v1/{}/", "/v1{}?beta=true"])
async def test_any_usual_base_url_works(http, dialect, form):
    assert (await http.post(form.format(PATHS[dialect].removeprefix("/v1")), json=HI)).status == 200


async def test_either_header_may_hold_the_key(http, key, chat, dialect):
    for headers in (
        {"Authorization": "Bearer x", "x-api-key": key},
        {"Authorization": f"bearer {key}", "x-api-key": "x"},
    ):
        assert (await http.post(PATHS[dialect], json=HI, headers=headers)).status == 200
    for wrong in ("", "Bearer", f"Bearer {key[:-1]}", f"Basic {key}", "Bearer é"):
        await error_of(await http.post(PATHS[dialect], json=HI, headers={"Authorization": wrong}), dialect, 401)
    assert chat.refusals == []


async def test_a_wrong_method_is_no_refused_completion(http, chat, dialect):
    response = await http.get(PATHS[dialect])
    await error_of(response, dialect, 405)
    assert (response.headers["Allow"], chat.refusals) == ("POST", [])


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "JSON"),
        (GOOD[:-1], "JSON"),
        (b"[]", "must be a JSON object"),
        (with_field(b"NaN"), "JSON"),
        (with_field(b"1e999"), "JSON"),
        (with_field(b"9" * 5000), "JSON"),
        (with_field(b'"\xff"'), "JSON"),
        (with_field(b'"\\ud800\0\0"'), "JSON"),
        (with_field(b"[" + b"[]," * 500_000 + b"0]"), "more than 500000 opening brackets"),
        (with_field(b"[" * MAX_DEPTH + b"]" * MAX_DEPTH), "nested more than 128"),
        (with_field(b'{"a":' * 200_000), "nested more than 128"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_a_malformed_body_is_refused_and_noted(http, chat, dialect, data, cause):
    message = await error_of(await http.post(PATHS[dialect], data=data), dialect, 400)
    assert cause in message and chat.refusals == [message]


async def test_bodies_at_the_limits_and_compressed_ones_are_read(http):
    deepest = with_field(b"[" * (MAX_DEPTH - 1) + b"]" * (MAX_DEPTH - 1))
    for data in (deepest, io.BytesIO(GOOD.ljust(MAX_BODY_BYTES)), b"\xef\xbb\xbf" + GOOD):
        assert (await http.post(PATHS["chat"], data=data, expect100=True)).status == 200
    for name, data, status in [
        ("gzip", gzip.compress(GOOD), 200),
        ("deflate", zlib.compress(GOOD), 200),
        ("gzip", GOOD, 400),
        ("br", GOOD, 415),
    ]:
        assert (await http.post(PATHS["chat"], data=data, headers={"Content-Encoding": name})).status == status


async def test_an_oversize_body_is_refused_however_it_comes(http, chat, dialect):
    large = GOOD.ljust(MAX_BODY_BYTES + 1)
    for data, headers in [
        (unfinished(b"{"), {"Content-Length": str(len(large))}),
        (unfinished(large), {}),
        (gzip.compress(large, 1), {"Content-Encoding": "gzip"}),
    ]:
        headers["Connection"] = "close"  # or aiohttp 3.10's client sends the next request into the unfinished body
        async with http.post(PATHS[dialect], data=data, headers=headers) as response:
            assert "16 MiB" in await error_of(response, dialect, 413)
    assert (len(chat.refusals), chat.questions) == (3, [])


async def test_a_body_that_never_ends_is_refused(http, dialect, monkeypatch):
    monkeypatch.setattr(wire, "MAX_BODY_SECONDS", 0.001)
    async with http.post(PATHS[dialect], data=unfinished(b"{")) as response:
        assert "incomplete" in await error_of(response, dialect, 400)


async def test_a_client_that_sends_all_before_it_reads_gets_the_oversize_error(drive, dialect):
    driver = drive(dialect)
    driver.user("x" * 2 * MAX_BODY_BYTES)
    with pytest.raises(Exception, match="16 MiB") as raised:
        await driver.ask()
    assert raised.value.status_code == 413


async def test_keep_alives_go_on_until_the_episode_ends_the_stream(door, http, chat, dialect, monkeypatch):
    monkeypatch.setattr(guest, "KEEP_ALIVE_SECONDS", 0.001)
    chat.released.clear()
    with door.admitting(chat) as key:
        headers = {"Authorization": f"Bearer {key}"}
        response = await http.post(PATHS[dialect], json={**HI, "stream": True}, headers=headers)
        assert len({await response.content.readuntil(b"\n\n") for _ in range(3)}) == 1
    last = (await response.read()).split(b"data: ")[-1]
    assert "episode has ended" in json.loads(last)["error"]["message"]


@pytest.mark.parametrize(
    "rest",
    [
        "Authorization : Bearer KEY\r\n\r\n",
        "Authorization: Bearer KEY\0\r\n\r\n",
        "Authorization: Bearer KEY\r\nTransfer-Encoding: chunked\r\n\r\nzz\r\n",
    ],
)
async def test_broken_http_gets_400_and_its_key_is_not_logged(door, key, caplog, rest):
    caplog.set_level(logging.DEBUG)
    reader, writer = await asyncio.open_unix_connection(door.socket)
    writer.write(f"POST /v1/messages HTTP/1.1\r\nHost: gateway\r\n{rest}".replace("KEY", key).encode())
    assert b" 400 " in await reader.readline()
    writer.close()
    assert key not in caplog.text


def _rich_requests():
    text, schema = [{"type": "text", "text": "t"}], {"type": "object", "properties": {"a": {"type": "string"}}}
    thinking = {"type": "thinking", "thinking": "hm", "signature": "s"}
    common = {"model": "m", "stream": True, "temperature": 1, "n": 1, "stop": ["a"], "tool_choice": {"type": "auto"}}
    turn = {"role": "assistant", "content": [thinking, *text], "reasoning_content": "hm", "thinking_blocks": [thinking]}
    turn["reasoning_details"] = [{"type": "reasoning.text", "text": "hm"}]
    turn["tool_calls"] = [{"id": "c", "type": "function", "function": {"name": "f", "arguments": "{}"}}]
    result = {"type": "tool_result", "tool_use_id": "c", "content": text, "is_error": False}
    requests = {
        "chat": {
            "messages": [
                {"role": "user", "content": text},
                turn,
                {"role": "tool", "tool_call_id": "c", "content": "r"},
            ],
            "tools": [{"type": "function", "function": {"name": "f", "description": "d", "parameters": schema}}],
            "stream_options": {"include_usage": True},
            "modalities": ["text"],
        },
        "responses": {
            "input": [
                {"type": "message", "role": "user", "content": text},
                {"type": "item_reference", "id": "msg_n1"},
                {"type": "reasoning", "id": "rs", "summary": [{"type": "summary_text", "text": "hm"}], "content": []},
                {"role": "assistant", "content": text},
                {"type": "function_call", "id": "fc", "call_id": "c", "name": "f", "arguments": "{}"},
                {"type": "function_call_output", "call_id": "c", "output": text},
            ],
            "tools": [{"type": "function", "name": "f", "description": "d", "parameters": schema}],
            "instructions": "i",
            "previous_response_id": "resp_n1",
            "reasoning": {"summary": "auto"},
            "store": True,
        },
        "messages": {
            "system": text,
            "messages": [
                {"role": "user", "content": "hi"},
                {"role": "assistant", "content": [thinking, {"type": "tool_use", "id": "c", "name": "f", "input": {}}]},
                {"role": "user", "content": [result, *text]},
            ],
            "tools": [{"type": "custom", "name": "f", "input_schema": schema, "input_examples": [{}]}],
            "stop_sequences": ["b"],
        },
    }
    return {name: json.loads(json.dumps(common | request)) for name, request in requests.items()}


def _fields(value):
    """Every (container, key) in a JSON value."""
    for key in list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from _fields(value[key])


REMOVED = object()
ODD = [
    REMOVED,
    None,
    True,
    -1,
    2**80,
    1.5,
    "",
    "\ud800",
    "assistant",
    "reasoning",
    [],
    [None],
    [[]],
    [{}],
    {},
    {"type": []},
]


async def test_no_change_to_a_good_request_is_more_than_a_refusal(http, chat, dialect, caplog):
    good, chance = _rich_requests()[dialect], random.Random(0)
    for body in (HI, good):
        assert (await http.post(PATHS[dialect], json=body)).status == 200
    single = [[(place, value)] for place in range(len(list(_fields(good)))) for value in ODD]
    several = [[change for [change] in chance.sample(single, 3)] for _ in range(300)]
    for changes in single + several:
        body = copy.deepcopy(good)
        places = list(_fields(body))
        for place, value in sorted(dict(changes).items(), reverse=True):
            container, key = places[place]
            if value is REMOVED:
                del container[key]
            else:
                container[key] = value
        noted = len(chat.refusals)
        response = await http.post(PATHS[dialect], json=body)
        assert response.status in (200, 400, 404), (body, caplog.text)
        if response.status == 200:
            await response.read()
            _check_types(chat.questions[-1])
        else:
            assert [await error_of(response, dialect, response.status)] == chat.refusals[noted:]
    assert len(chat.questions) > 100 and len(chat.refusals) > 100 and not caplog.text


def _check_types(question):
    assert question.messages[-1].role in ("system", "user", "tool")
    calls = [call for message in question.messages for call in message.calls]
    functions = [tool["function"] for tool in question.tools]
    texts = [text for message in question.messages for text in (message.content, message.reasoning, message.call_id)]
    texts += [
        *question.stops,
        *(call.name + call.id for call in calls),
        *(f["name"] + f["description"] for f in functions),
    ]
    "".join(texts).encode()
    assert all(type(value) is dict for value in [*(c.arguments for c in calls), *(f["parameters"] for f in functions)])

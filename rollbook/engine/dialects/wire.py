"""Bytes to JSON values and back, within limits."""

import re
from typing import Any

import msgspec
from aiohttp import web

from rollbook.engine.dialects.errors import ApiError
from rollbook.infra.http_body import BadBody, read_bytes

Json = dict[str, Any]

MAX_BODY_BYTES = 16 << 20
MAX_BODY_SECONDS = 60
MAX_DEPTH = 128
MAX_BRACKETS = 500_000  # millions of empty lists fit in a body, and would hold up every episode for seconds

_LONE_SURROGATE = re.compile(rb"\\u(?i:d[89ab][0-9a-f]{2}(?!\\ud[c-f])|(?<!\\ud[89ab]..\\u)d[c-f][0-9a-f]{2})")

encode = msgspec.json.encode


def json_response(value: Json, status: int = 200) -> web.Response:
    return web.Response(body=encode(value), status=status, content_type="application/json")


def event(data: Json) -> bytes:
    """A server-sent event, named after its type if it has one."""
    if "type" in data:
        return b"event: %b\ndata: %b\n\n" % (data["type"].encode(), encode(data))
    return b"data: %b\n\n" % encode(data)


def decode(text: bytes) -> Any:
    """Raises ValueError. Half a surrogate pair, as JavaScript leaves when it cuts a string, becomes U+FFFD."""
    if len(text) > MAX_BRACKETS and text.count(b"[") + text.count(b"{") > MAX_BRACKETS:
        raise ValueError(f"it has more than {MAX_BRACKETS} opening brackets")
    try:
        try:
            value = msgspec.json.decode(text)
        except msgspec.DecodeError:
            # With escaped backslashes hidden as NULs, which no JSON has, each one that is left begins an escape.
            mended, count = _LONE_SURROGATE.subn(rb"\\ufffd", text.replace(rb"\\", b"\0\0"))
            if not count or b"\0" in text:
                raise
            value = msgspec.json.decode(mended.replace(b"\0\0", rb"\\"))
        if not _too_deep(value):
            return value
    except msgspec.DecodeError as error:
        raise ValueError(str(error)) from None
    except RecursionError:
        pass
    raise ValueError(f"it is nested more than {MAX_DEPTH} deep")


def _too_deep(value: Any) -> bool:
    """Level by level, which is several times as fast as recursion, since this sees every request whole."""
    level: list[Any] = [[value]]
    for _ in range(MAX_DEPTH + 1):
        level = [
            inner
            for outer in level
            for inner in (outer.values() if isinstance(outer, dict) else outer)
            if type(inner) is dict or type(inner) is list
        ]
        if not level:
            return False
    return True


async def read_body(request: web.BaseRequest) -> Json:
    try:
        text = await read_bytes(request, MAX_BODY_BYTES, MAX_BODY_SECONDS)
    except BadBody as error:
        code = "request_too_large" if error.status == 413 else None
        raise ApiError(str(error), status=error.status, code=code) from None
    try:
        body = decode(text.removeprefix(b"\xef\xbb\xbf"))
    except ValueError as error:
        raise ApiError(f"the body cannot be read as JSON: {error}") from None
    if not isinstance(body, dict):
        raise ApiError("the body must be a JSON object")
    return body

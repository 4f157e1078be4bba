"""Bytes to JSON values and back, within limits."""

import asyncio
import re
import zlib
from typing import Any

import msgspec
from aiohttp import web
from aiohttp.http import HttpProcessingError

from rollbook.engine.dialects.errors import ApiError

Json = dict[str, Any]

MAX_BODY_BYTES = 16 << 20
MAX_BODY_SECONDS = 60
MAX_DEPTH = 128
MAX_BRACKETS = 500_000  # millions of empty lists fit in a body, and would hold up every episode for seconds

_LONE_SURROGATE = re.compile(rb"\\u(?i:d[89ab][0-9a-f]{2}(?!\\ud[c-f])|(?<!\\ud[89ab]..\\u)d[c-f][0-9a-f]{2})")

encode = msgspec.json.encode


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
    _check_size(request.content_length or 0)
    if request.headers.get("Expect", "").lower() == "100-continue":
        await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
    chunks, size = [], 0
    try:
        async with asyncio.timeout(MAX_BODY_SECONDS):  # aiohttp's C parser tells no reader of a malformed chunk
            while chunk := await request.content.readany():
                chunks.append(chunk)
                size += len(chunk)
                _check_size(size)
    except (TimeoutError, HttpProcessingError, web.RequestPayloadError):
        raise ApiError("the body is incomplete, or its chunks are malformed") from None
    text = _inflated(b"".join(chunks), request.headers.get("Content-Encoding", "").lower())
    try:
        body = decode(text.removeprefix(b"\xef\xbb\xbf"))
    except ValueError as error:
        raise ApiError(f"the body cannot be read as JSON: {error}") from None
    if not isinstance(body, dict):
        raise ApiError("the body must be a JSON object")
    return body


def _inflated(data: bytes, encoding: str) -> bytes:
    if encoding in ("", "identity"):
        return data
    if encoding not in ("gzip", "deflate"):
        raise ApiError(f"Content-Encoding {encoding[:40]!a} is not supported; use gzip, deflate or none", status=415)
    try:
        text = zlib.decompressobj(32 + zlib.MAX_WBITS).decompress(data, MAX_BODY_BYTES + 1)  # 32: either header
    except zlib.error:
        raise ApiError(f"the body is not {encoding} data") from None
    _check_size(len(text))
    return text


def _check_size(size: int) -> None:
    if size > MAX_BODY_BYTES:
        raise ApiError(f"the body is larger than {MAX_BODY_BYTES >> 20} MiB", status=413, code="request_too_large")

"""Reads a request's body within limits. The server must run with `auto_decompress=False`."""

import asyncio
import zlib

from aiohttp import web
from aiohttp.http import HttpProcessingError


class BadBody(Exception):
    def __init__(self, cause: str, status: int = 400) -> None:
        super().__init__(cause)
        self.status = status


async def read_bytes(request: web.BaseRequest, limit: int, seconds: float) -> bytes:
    """The limit holds as it is announced, as it arrives and as it is inflated."""
    _check_size(request.content_length or 0, limit)
    encoding = request.headers.get("Content-Encoding", "").lower() or "identity"
    if encoding not in ("identity", "gzip", "deflate"):
        raise BadBody(f"Content-Encoding {encoding[:40]!a} is not supported; use gzip, deflate or none", 415)
    if request.headers.get("Expect", "").lower() == "100-continue":
        await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
    data = bytearray()
    try:
        async with asyncio.timeout(seconds):  # aiohttp's C parser tells no reader of a malformed chunk
            while chunk := await request.content.readany():
                data += chunk
                _check_size(len(data), limit)
    except (TimeoutError, ConnectionError, HttpProcessingError, web.RequestPayloadError):
        raise BadBody("the body is incomplete, or its chunks are malformed") from None
    if encoding == "identity":
        return bytes(data)
    inflater = zlib.decompressobj(32 + zlib.MAX_WBITS)  # 32: either header
    try:
        inflated = await asyncio.to_thread(inflater.decompress, data, limit + 1)
    except zlib.error:
        raise BadBody(f"the body is not {encoding} data") from None
    _check_size(len(inflated), limit)
    return inflated


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        raise BadBody(f"the body is larger than {f'{limit} bytes' if limit % 2**20 else f'{limit >> 20} MiB'}", 413)

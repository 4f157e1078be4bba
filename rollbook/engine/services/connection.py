"""The caller's end of `portable/host.py`. No call is sent twice, and no message holds an address."""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from typing import Any

import aiohttp

from rollbook.engine.outside_http import NO_ANSWER, json_headers, no_answer
from rollbook.engine.portable import wire
from rollbook.engine.portable.host import CONTENT_TYPE, HEADER, MAX_BYTES, ONE_WRITE, PROTOCOL, Pieces
from rollbook.engine.services.client import ServiceFailed

_CHUNK = 2**20  # what the socket does not take at once is copied, so it is offered little more than it takes


class ServiceRefusal(Exception):
    """The caller's mistake, or an exception in the method. The service is sound, and the words are for the caller."""


def open_http() -> aiohttp.ClientSession:
    timeout = aiohttp.ClientTimeout(sock_connect=10)
    return aiohttp.ClientSession(timeout=timeout, cookie_jar=aiohttp.DummyCookieJar(), read_bufsize=_CHUNK)


def request_for(method: str, args: list[Any], kwargs: dict[str, Any]) -> Pieces:
    """Raises ServiceRefusal."""
    try:
        pieces = wire.encode({"method": method, "args": args, "kwargs": kwargs})
    except (TypeError, ValueError) as error:
        raise ServiceRefusal(str(error)) from None
    if sum(map(len, pieces)) > MAX_BYTES:
        raise ServiceRefusal(f"the arguments have more than {MAX_BYTES >> 20} MiB")
    return pieces


@dataclass(frozen=True)
class Connection:
    http: aiohttp.ClientSession
    url: str = field(repr=False)
    token: str | None = field(repr=False)
    timeout: float

    async def describe(self) -> tuple[str, dict[str, str]]:
        """Its `code` and its methods. Raises ServiceFailed."""
        match await self._post("describe", []):
            case {"code": str(code), "methods": dict(methods)}:
                return code, {name: str(text) for name, text in methods.items()}
        raise ServiceFailed("gave a description that cannot be read")

    async def call(self, request: Pieces) -> Any:
        """Raises ServiceRefusal or ServiceFailed."""
        match await self._post("call", request):
            case {"result": result}:
                return result
            case {"refusal": str(message)}:
                raise ServiceRefusal(message)
        raise ServiceFailed("gave an answer that cannot be read")

    async def _post(self, path: str, pieces: Pieces) -> Any:
        size = sum(map(len, pieces))
        headers = json_headers(self.token) | {"Content-Type": CONTENT_TYPE, "Content-Length": str(size)}
        data = b"".join(pieces) if size <= ONE_WRITE else _chunks(pieces)
        url, limit = f"{self.url}/v{PROTOCOL}/{path}", asyncio.timeout(self.timeout)
        try:
            async with limit, self.http.post(url, data=data, headers=headers, allow_redirects=False) as response:
                _check(response)
                body = bytearray()
                async for chunk, _ in response.content.iter_chunks():
                    body += chunk
        except NO_ANSWER as error:
            late = f"gave no answer within {self.timeout:g} seconds"
            raise ServiceFailed(late if limit.expired() else no_answer(error)) from None
        try:
            return wire.decode(body)
        except ValueError:
            return None


async def _chunks(pieces: Pieces) -> AsyncIterator[memoryview]:
    for piece in pieces:
        for start in range(0, len(piece), _CHUNK):
            yield memoryview(piece)[start : start + _CHUNK]


def _check(response: aiohttp.ClientResponse) -> None:
    if response.status in (401, 403):
        raise ServiceFailed("refused the token; `token_env` should name a variable with the server's own")
    if (version := response.headers.get(HEADER)) is None:
        raise ServiceFailed(f"answered with status {response.status}, and not as `rollbook service` does")
    if version != str(PROTOCOL):
        raise ServiceFailed(f"speaks version {version!r:.20} of the protocol, and this Rollbook speaks {PROTOCOL}")
    if response.status != 200:
        raise ServiceFailed(f"answered with status {response.status}")
    if response.content_length is None or response.content_length > MAX_BYTES:
        raise ServiceFailed(f"answered without a length, or with more than {MAX_BYTES >> 20} MiB")

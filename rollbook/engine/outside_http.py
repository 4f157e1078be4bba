"""What calls to users' HTTP servers share. Their errors go into events, so no words from here hold an address."""

import asyncio
import json
import os
import re
import time
from collections.abc import Awaitable, Callable, Mapping
from email.utils import mktime_tz, parsedate_tz
from typing import TypeVar
from urllib.parse import urlsplit

import aiohttp

from rollbook.schemas.errors import InputError

NO_ANSWER = (aiohttp.ClientError, OSError, ValueError)
RETRY_DELAYS = (0.5, 1.0, 2.0, 4.0)

T = TypeVar("T")


class TryAgain(Exception):
    def __init__(self, cause: str, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(cause)
        self.seconds = _seconds_to_wait(headers or {})


async def with_retries(call: Callable[[], Awaitable[T]], failed: type[Exception]) -> T:
    """Raises `failed` if the last try too ends in TryAgain. The caller bounds its time."""
    delays = iter(RETRY_DELAYS)
    while True:
        try:
            return await call()
        except TryAgain as failure:
            if (delay := next(delays, None)) is None:
                raise failed(f"{failure}, on the last of {len(RETRY_DELAYS) + 1} tries") from None
            await asyncio.sleep(max(delay, failure.seconds))


def _seconds_to_wait(headers: Mapping[str, str]) -> float:
    """As a server asks for them, in any of the usual ways."""
    for name, unit in (("Retry-After-Ms", 0.001), ("Retry-After", 1.0)):
        if re.fullmatch(r"[0-9]{1,12}(\.[0-9]+)?", given := headers.get(name, "")):
            return float(given) * unit
    try:
        return max(mktime_tz(date) - time.time(), 0.0) if (date := parsedate_tz(given)) else 0.0
    except (ValueError, OverflowError):
        return 0.0


def masked(text: str, url: str, token: str | None) -> str:
    """For what a server says."""
    parts = urlsplit(url)
    for secret in filter(None, [token, url, parts.query, parts.netloc if parts.port else None]):
        in_json = json.dumps(secret)[1:-1]
        for spelling in (in_json.replace("/", "\\/"), in_json, secret):
            text = text.replace(spelling, "...")
    return text


def token_in(variable: str | None) -> str | None:
    """Raises InputError."""
    token = os.environ.get(variable, "").strip() if variable else None
    if token is not None and not re.fullmatch(r"[ -~]+", token):
        raise InputError(f"set {variable} to the token, one line of ASCII")
    return token


def json_headers(token: str | None) -> dict[str, str]:
    return {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {token}"} if token else {})


def no_answer(error: Exception) -> str:
    code = getattr(error, "errno", None)
    is_plain = isinstance(code, int) and code > 0 and not isinstance(error, aiohttp.ClientSSLError)
    return f"gave no answer ({os.strerror(code or 0) if is_plain else type(error).__name__})"


async def start_of(response: aiohttp.ClientResponse, limit: int) -> bytes:
    """Its body, which is longer than `limit` only if it has been cut."""
    content = bytearray()
    async for chunk in response.content.iter_any():
        content += chunk
        if len(content) > limit:
            break
    return bytes(content)

"""Chat Completions from any OpenAI-compatible API. Its errors go into events, so they hold no address and no key."""

import asyncio
import json
import random
from dataclasses import dataclass
from itertools import count
from typing import Any
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp

from rollbook.engine.outside_http import NO_ANSWER, json_headers, masked, no_answer, seconds_to_wait, start_of, token_in
from rollbook.infra.hosts import is_loopback
from rollbook.schemas.config import Config
from rollbook.schemas.errors import ConfigurationError, InputError
from rollbook.schemas.text import object_in

FIRST_DELAY = 0.5
_LONGEST_DELAY = 30.0
_TRIES_WHEN_BROKEN = 5
_BUSY = (429, 503, 529)
_MAX_ANSWER_BYTES = 4 * 2**20

Chat = list[dict[str, str]]


class CallFailed(Exception):
    """Its words follow the model's name."""


class _Passing(Exception):
    def __init__(self, cause: str, *, is_busy: bool = False, seconds: float = 0.0) -> None:
        super().__init__(cause)
        self.is_busy = is_busy
        self.seconds = seconds


@dataclass(frozen=True)
class Said:
    text: str
    finish_reason: str
    prompt_tokens: int | None
    completion_tokens: int | None


class ChatClient:
    def __init__(self, config: Config, key: str) -> None:
        """Raises ConfigurationError."""
        self.key = key
        self.settings = config.models[key]
        self._url = _endpoint(self.settings.url)
        self._proxy = _proxy_for(self._url)
        self._takes_a_seed = True
        try:
            self._token = token_in(self.settings.api_key_env)
        except InputError as error:
            raise ConfigurationError(f"{config.file}: models.{key}.api_key_env: {error}") from None

    async def complete(self, messages: Chat, seed: int) -> Said:
        """Raises CallFailed. A busy server is waited for until the model's `timeout`, a broken one for a few tries."""
        allowed, last = self.settings.timeout, "gave no answer"
        too_late = f"within its `timeout` of {allowed:g} seconds"
        try:
            async with asyncio.timeout(allowed) as deadline:
                faults = count(1)
                for tries in count():
                    try:
                        return await self._post(messages, seed)
                    except _Passing as failure:
                        last = f"{failure}, and gave no other answer"
                        if not failure.is_busy and next(faults) == _TRIES_WHEN_BROKEN:
                            raise CallFailed(f"{failure}, on the last of {tries + 1} tries") from None
                        if failure.seconds > (deadline.when() or 0) - asyncio.get_running_loop().time():
                            raise CallFailed(f"{failure}, and will give no other answer {too_late}") from None
                        await asyncio.sleep(failure.seconds + _backoff(tries))
        except TimeoutError:
            pass
        raise CallFailed(f"{last} {too_late}")

    async def _post(self, messages: Chat, seed: int) -> Said:
        adds_seed = self._takes_a_seed and "seed" not in self.settings.options
        body = {"model": self.settings.name, "messages": messages, "seed": seed if adds_seed else None}
        data = json.dumps({key: value for key, value in (body | self.settings.options).items() if value is not None})
        try:
            async with (
                aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(sock_connect=10)) as http,
                http.post(
                    self._url, data=data, headers=json_headers(self._token), allow_redirects=False, proxy=self._proxy
                ) as response,
            ):
                content = await start_of(response, _MAX_ANSWER_BYTES)
        except NO_ANSWER as error:
            raise _Passing(no_answer(error)) from None
        if len(content) > _MAX_ANSWER_BYTES:
            raise CallFailed(f"answered with more than {_MAX_ANSWER_BYTES:,} bytes")
        document = object_in(content)
        if (status := _status(response.status, document)) == 200:
            return _said(document)
        if adds_seed and status in (400, 422) and b"seed" in content:  # some APIs refuse keys that they do not know
            self._takes_a_seed = False
            return await self._post(messages, seed)
        cause = f"answered with status {status}{self._complaint(status, document)}"
        if (status in (408, *_BUSY) or status >= 500) and b"insufficient_quota" not in content:
            raise _Passing(cause, is_busy=status in _BUSY, seconds=seconds_to_wait(response.headers))
        raise CallFailed(cause)

    def _complaint(self, status: int, document: Any) -> str:
        if status in (401, 403):  # its words may repeat a part of the key
            return " (see its `api_key_env`)"
        found = (_at(document, *path) for path in [("error", "message"), ("error",), ("message",), ("detail",)])
        words = next((each for each in found if isinstance(each, str)), "")
        return f" ({masked(words, self._url, self._token)!r:.300})" if words else ""


def _endpoint(url: str) -> str:
    parts = urlsplit(url.strip())
    base = parts.path.rstrip("/").removesuffix("/chat/completions") if parts.path.strip("/") else "/v1"
    return parts._replace(path=f"{base}/chat/completions").geturl()


def _proxy_for(url: str) -> str | None:
    parts = urlsplit(url)
    return None if is_loopback(parts.hostname or "") or proxy_bypass(parts.netloc) else getproxies().get(parts.scheme)


def _backoff(tries: int) -> float:
    """Spread out, or all of a worker's episodes would come back together."""
    return min(FIRST_DELAY * 2.0 ** min(tries, 20), _LONGEST_DELAY) * random.uniform(0.5, 1.0)


def _at(value: Any, *path: str | int) -> Any:
    try:
        for key in path:
            value = value[key]
    except (KeyError, IndexError, TypeError):
        return None
    return value


def _status(of_http: int, document: Any) -> int:
    """A gateway that has already sent 200 puts its provider's status in the body."""
    code = _at(document, "error", "code")
    return code if of_http == 200 and type(code) is int and 400 <= code < 600 else of_http


def _said(document: Any) -> Said:
    if not isinstance(message := _at(document, "choices", 0, "message"), dict):
        raise CallFailed("did not answer with a chat completion")
    content = message.get("content")
    pieces = [_at(part, "text") for part in content] if isinstance(content, list) else [content]
    finish = _at(document, "choices", 0, "finish_reason")
    counts = (_at(document, "usage", name) for name in ("prompt_tokens", "completion_tokens"))
    return Said(
        _storable("".join(piece for piece in pieces if isinstance(piece, str))),
        _storable(finish[:100]) if isinstance(finish, str) else "stop",
        *(number if type(number) is int and 0 <= number < 2**31 else None for number in counts),
    )


def _storable(text: str) -> str:
    return text.encode(errors="replace").decode()

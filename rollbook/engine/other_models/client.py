"""Chat Completions from any OpenAI-compatible API. Its errors go into events, so they hold no address and no key."""

import asyncio
import json
import random
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import count
from typing import Any
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp

from rollbook.engine.outside_http import NO_ANSWER, TryAgain, json_headers, masked, no_answer, start_of, token_in
from rollbook.infra.hosts import is_loopback
from rollbook.schemas.config import Config
from rollbook.schemas.errors import ConfigurationError, InputError

FIRST_DELAY = 0.5
_LONGEST_DELAY = 30.0
_TRIES_WHEN_BROKEN = 5
_BUSY = (429, 503, 529)
_BROKEN_OFF = ("abort", "error", "insufficient_system_resource")  # finish reasons of vLLM, OpenRouter and DeepSeek
_WORDS_AT = [("error", "message"), (0, "error", "message"), ("error",), ("message",), ("detail",)]
_MAX_ANSWER_BYTES = 4 * 2**20

Chat = list[dict[str, str]]


class CallFailed(Exception):
    """Its words follow the model's name."""


class _MentionsSeed(CallFailed):
    pass


class _Busy(TryAgain):
    pass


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
                        return await self._ask(messages, seed)
                    except TryAgain as failure:
                        last = f"{failure}, and gave no other answer"
                        if not isinstance(failure, _Busy) and next(faults) == _TRIES_WHEN_BROKEN:
                            raise CallFailed(f"{failure}, on the last of {tries + 1} tries") from None
                        if failure.seconds > (deadline.when() or 0) - asyncio.get_running_loop().time():
                            raise CallFailed(f"{failure}, and will give no other answer {too_late}") from None
                        await asyncio.sleep(failure.seconds + _backoff(tries))
        except TimeoutError:
            pass
        raise CallFailed(f"{last} {too_late}")

    async def _ask(self, messages: Chat, seed: int) -> Said:
        if not self._takes_a_seed or "seed" in self.settings.options:
            return await self._post(messages, None)
        try:
            return await self._post(messages, seed)
        except _MentionsSeed:  # some APIs refuse keys that they do not know, and others quote the whole request
            said = await self._post(messages, None)
            self._takes_a_seed = False
            return said

    async def _post(self, messages: Chat, seed: int | None) -> Said:
        body = {"model": self.settings.name, "messages": messages, "seed": seed}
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
            raise TryAgain(no_answer(error)) from None
        if len(content) > _MAX_ANSWER_BYTES:
            raise CallFailed(f"answered with more than {_MAX_ANSWER_BYTES:,} bytes")
        document = _json_in(content)
        status = _status(response.status, document)
        if status == 200 and isinstance(_at(document, "choices", 0, "message"), dict):
            return self._said(document)
        if status == 200:
            raise CallFailed(f"did not answer with a chat completion{self._complaint(status, document)}")
        cause = f"answered with status {status}{self._complaint(status, document)}"
        if status in (400, 422) and b"seed" in content:
            raise _MentionsSeed(cause)
        if _may_pass(status, response.headers) and b"insufficient_quota" not in content:
            raise (_Busy if status in _BUSY else TryAgain)(cause, response.headers)
        raise CallFailed(cause)

    def _said(self, document: Any) -> Said:
        choice = document["choices"][0]
        content, finish = choice["message"].get("content"), choice.get("finish_reason")
        if finish in _BROKEN_OFF:
            raise TryAgain(
                f"broke off with the finish reason {finish!r}{self._quoted(_at(choice, 'error', 'message'))}"
            )
        if not content and (refusal := self._quoted(choice["message"].get("refusal"))):
            raise CallFailed(f"refused to answer{refusal}")
        pieces = [_at(part, "text") for part in content] if isinstance(content, list) else [content]
        counts = (_at(document, "usage", name) for name in ("prompt_tokens", "completion_tokens"))
        return Said(
            _storable("".join(piece for piece in pieces if isinstance(piece, str))),
            _storable(finish[:100]) if isinstance(finish, str) else "stop",
            *(number if type(number) is int and 0 <= number < 2**31 else None for number in counts),
        )

    def _complaint(self, status: int, document: Any) -> str:
        if status in (401, 403):  # its words may repeat a part of the key
            return " (see its `api_key_env`)"
        return next(filter(None, (self._quoted(_at(document, *path)) for path in _WORDS_AT)), "")

    def _quoted(self, words: object) -> str:
        return f" ({masked(words, self._url, self._token)!r:.300})" if words and isinstance(words, str) else ""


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


def _json_in(content: bytes) -> Any:
    """Of any kind, since Gemini puts an error in a list."""
    try:
        return json.loads(content)
    except (ValueError, RecursionError):
        return None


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


def _may_pass(status: int, headers: Mapping[str, str]) -> bool:
    """As OpenAI's own client decides it."""
    if (told := headers.get("x-should-retry")) in ("true", "false"):
        return told == "true"
    return status in (408, 409, 429) or status >= 500


def _storable(text: str) -> str:
    return text.encode(errors="replace").decode()

"""One vLLM server, over HTTP. No message from here holds a password or a key, since messages end up in events."""

import asyncio
import logging
import os
import time
from collections.abc import Callable
from typing import Any, TypeVar
from urllib.parse import urlsplit

import aiohttp
import orjson

from rollbook.engine.backends.base import Request
from rollbook.engine.backends.checks import PROBE
from rollbook.engine.backends.vllm import limits, wire
from rollbook.engine.backends.vllm.wire import HungUp, Refused, Transient, Unfit, Unreachable
from rollbook.schemas.errors import ConfigurationError, ModelError
from rollbook.schemas.secrets import variable_in_words
from rollbook.schemas.sections.model import ModelConfig

logger = logging.getLogger(__name__)

T = TypeVar("T")

DEFAULT_KEY_VARIABLE = "VLLM_API_KEY"


def api_key(config: ModelConfig) -> str:
    key = os.environ.get(config.api_key_env or DEFAULT_KEY_VARIABLE, "").strip()
    if config.api_key_env and not key:
        raise ConfigurationError(f"model.api_key_env: {variable_in_words(config.api_key_env)} is not set")
    if not (key.isascii() and key.isprintable()):
        raise ConfigurationError("model: the API key in the environment is not one line of plain characters")
    return key


class Server:
    def __init__(self, url: str, config: ModelConfig, key: str) -> None:
        self._url = url.rstrip("/").removesuffix("/v1")
        parts = urlsplit(self._url)
        self.name = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
        self.model = config.name
        self.is_starting: Callable[[], bool] = lambda: False  # only a launched one is
        self.deaths = 0  # refused connections
        self.era = 0  # grows when its weights change so that the replies then in flight cannot be used
        self.is_reloading = False  # this worker has paused it, and has not resumed it
        self.tells_version = False
        self.takes_few_stops = False  # it is then told only of the first few stop strings
        self._key = key
        self._timeout = config.request_timeout
        self._deadlines: set[asyncio.Timeout] = set()
        self._heard = 0.0
        signed = {"Authorization": f"Bearer {key}"} if key and "@" not in parts.netloc else {}
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=limits.IDLE_SECONDS - 1),
            timeout=aiohttp.ClientTimeout(sock_connect=10),
            headers={"Content-Type": "application/json", **signed},
        )

    async def ask(self, path: str, body: object = None, seconds: float | None = None) -> bytes:
        """A POST if there is a body. Without `seconds` it is work, which waits `request_timeout` or until `abandon`."""
        data = None if body is None else orjson.dumps(body, option=orjson.OPT_SERIALIZE_NUMPY)
        deadline = asyncio.timeout(seconds or self._timeout)
        try:
            async with deadline:
                if seconds is None:
                    self._heard = self._heard if self._deadlines else time.monotonic()
                    self._deadlines.add(deadline)
                try:
                    status, content = await self._exchange(path, data)
                except (aiohttp.ServerDisconnectedError, aiohttp.ClientOSError, ConnectionResetError):
                    status, content = await self._exchange(path, data)  # after a 500, vLLM closes without a word
        except (aiohttp.ClientError, OSError) as error:
            self.deaths += isinstance(getattr(error, "os_error", None), ConnectionRefusedError)
            cause = getattr(error, "strerror", None) or type(error).__name__
            kind = HungUp if isinstance(error, aiohttp.ServerDisconnectedError) else Unreachable
            raise kind(f"{self.name} does not answer: {'timed out' if deadline.expired() else cause}") from None
        finally:
            self._deadlines.discard(deadline)
        if status != 200:
            raise wire.error_of(self.name, status, self._without_key(content))
        return content

    async def _exchange(self, path: str, data: bytes | None) -> tuple[int, bytes]:
        method = "GET" if data is None else "POST"
        async with self._session.request(method, self._url + path, data=data, allow_redirects=False) as reply:
            return reply.status, await reply.read()

    async def ask_if_offered(
        self, path: str, shape: type[T], body: object = None, seconds: float | None = None
    ) -> T | None:
        """For the routes that a server need not have."""
        try:
            return wire.decode(self.name, await self.ask(path, body, seconds), shape)
        except Unreachable:
            raise
        except ModelError:
            return None

    async def complete(self, fields: dict[str, Any]) -> wire.Choice:
        """No route tells how many stop strings it takes. It takes few if it refuses a request only for having more."""
        few = fields["stop"][: limits.DEFAULT_MAX_STOP_STRINGS]
        if not self.takes_few_stops:
            try:
                return await self._complete(fields)
            except Refused as error:
                if error.status != 400 or few == fields["stop"]:
                    raise
        choice = await self._complete({**fields, "stop": few})
        if not self.takes_few_stops:
            self.takes_few_stops = True
            logger.warning(
                "%s refuses %d stop strings, so it may sample tokens that are dropped. Start it with %s=%d",
                *(self.name, len(fields["stop"]), limits.STOP_STRINGS_VARIABLE, limits.AMPLE_STOP_STRINGS),
            )
        return choice

    async def _complete(self, fields: dict[str, Any], seconds: float | None = None) -> wire.Choice:
        content = await self.ask("/v1/completions", fields, seconds)
        self._heard = time.monotonic()
        try:
            return wire.choice_of(self.name, content, wire.asks_for_extras(fields))
        except ModelError:  # again, for a message without the key, which in a sound reply might match mere digits
            return wire.choice_of(self.name, self._without_key(content), wire.asks_for_extras(fields))

    async def probe(self, seconds: float, request: Request = PROBE) -> wire.Choice:
        return await self._complete({**wire.completion_fields(request, self.model), "user": "rollbook-probe"}, seconds)

    async def models(self) -> dict[str, wire.ServedModel]:
        served = wire.decode(self.name, await self.ask("/v1/models", seconds=limits.PROBE_SECONDS), wire.Models)
        return {model.id: model for model in served.data}

    async def is_paused(self) -> bool:
        told = await self.ask_if_offered("/is_paused", wire.Pause, seconds=limits.PROBE_SECONDS)
        return told is not None and told.is_paused

    async def discover(self, seconds: float | None = None) -> str | None:
        """Finds out afresh whether it tells its weight version, as it does in dev mode, and gives that."""
        try:
            told = wire.decode(self.name, await self.ask("/weight_info", seconds=seconds), wire.WeightInfo)
        except ModelError as error:
            if isinstance(error, HungUp) and not self.tells_version:
                await self.models()  # if it still answers, that is how it refuses a route
            elif isinstance(error, Unreachable) or (isinstance(error, Transient) and self.tells_version):
                raise Unreachable(str(error)) from None
            self.tells_version = False
            return None
        self.tells_version = True
        return told.weight_version

    async def weight_version(self) -> str | None:
        if not self.tells_version:
            return None
        try:
            return wire.decode(self.name, await self.ask("/weight_info"), wire.WeightInfo).weight_version
        except Refused as error:
            raise Unfit(str(error)) from None

    def silent_for(self) -> float:
        """Seconds for which work has waited on it with no completion coming back."""
        return time.monotonic() - self._heard if self._deadlines else 0.0

    def abandon(self) -> None:
        """Ends all waiting work, as if it had timed out."""
        for deadline in self._deadlines:
            if not deadline.expired():
                deadline.reschedule(0)

    def _without_key(self, content: bytes) -> bytes:
        return content.replace(self._key.encode(), b"***") if self._key else content

    async def close(self) -> None:
        await self._session.close()

"""vLLM, by token ids over `/v1/completions`. Tested with vLLM 0.32."""

import asyncio
import logging
import time
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

import aiohttp
import msgspec
import numpy as np
import orjson

from rollbook.engine.backends.base import Completion, LogprobMode, Request
from rollbook.schemas.config import ModelConfig, Sampling
from rollbook.schemas.errors import ConfigurationError, ModelError

logger = logging.getLogger(__name__)

RETRY_DELAYS = (0.1, 0.5, 2.0, 5.0, 10.0)

# A field that is left unset would be taken from the model's generation_config.json.
_FIXED = {"logprobs": 0, "return_token_ids": True, "repetition_penalty": 1.0, "min_p": 0.0}


# Only these fields are decoded. The echoed prompt, which grows with every turn, is skipped over.
class _Logprobs(msgspec.Struct):
    token_logprobs: list[float | None] | None = None


class _Choice(msgspec.Struct):
    finish_reason: str | None = None
    stop_reason: int | str | None = None
    token_ids: list[Annotated[int, msgspec.Meta(ge=0, lt=2**31)]] | None = None
    logprobs: _Logprobs | None = None


class _Reply(msgspec.Struct):
    choices: Annotated[list[_Choice], msgspec.Meta(min_length=1, max_length=1)]


class _ServedModel(msgspec.Struct):
    id: str
    max_model_len: int | None = None


class _Models(msgspec.Struct):
    data: list[_ServedModel]


class _Transient(ModelError):
    """The same request may succeed later, or elsewhere."""


class VllmBackend:
    context_window: int
    logprob_mode: LogprobMode = "raw"

    def __init__(self, config: ModelConfig) -> None:
        self._config = config
        self._quiet_until = 0.0
        self._urls = [url.rstrip("/").removesuffix("/v1") for url in config.urls]
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=4),  # vLLM drops idle connections after 5 s
            timeout=aiohttp.ClientTimeout(sock_connect=10),  # a reply is bounded by its episode's own timeout
            headers={"Content-Type": "application/json"},
        )

    @classmethod
    async def start(cls, config: ModelConfig, sampling: Sampling) -> Self:
        backend = cls(config)
        try:
            async with asyncio.timeout(60):
                backend.context_window = min([await backend._window(url) for url in backend._urls])
                if (sampling.temperature, sampling.top_p, sampling.top_k) != (1, 1, None):  # else the modes agree
                    backend.logprob_mode = await backend._probe_mode()
        except BaseException as error:
            await backend.close()
            if isinstance(error, ModelError | TimeoutError):
                raise ConfigurationError(f"model.urls: {str(error) or 'no answer within a minute'}") from None
            raise
        return backend

    async def _window(self, url: str) -> int:
        served = _decode(url, await self._ask("GET", url, "/v1/models"), _Models).data
        model = next((model for model in served if model.id == self._config.name), None)
        if model is None:
            names = ", ".join(model.id for model in served)
            raise ModelError(f"{_shown(url)} does not serve {self._config.name!r}; it serves {names}")
        window = model.max_model_len or self._config.context_window
        if window is None:
            raise ModelError(f"{_shown(url)} does not tell its max_model_len; set model.context_window")
        return int(window)

    async def _probe_mode(self) -> LogprobMode:
        """With one candidate left, a logprob taken after top-k is exactly 0."""
        probe = await self.sample(Request(np.array([100, 101], np.int32), Sampling(top_k=1), 2, 0, frozenset()))
        return "raw" if probe.logprobs.any() else "processed"

    async def sample(self, request: Request) -> Completion:
        fields = {
            "model": self._config.name,
            "prompt": request.prompt_ids,
            "max_tokens": request.max_tokens,
            "temperature": request.sampling.temperature,
            "top_p": request.sampling.top_p,
            "top_k": request.sampling.top_k or 0,
            "seed": request.seed,
            "stop": request.stop_strings,
            "stop_token_ids": sorted(request.stop_ids),
            **_FIXED,
        }
        body = orjson.dumps(fields, option=orjson.OPT_SERIALIZE_NUMPY)
        tries = 0
        while True:
            url = self._urls[(request.affinity + tries) % len(self._urls)]
            try:
                return _completion(url, await self._ask("POST", url, "/v1/completions", body))
            except _Transient as error:
                if tries == len(RETRY_DELAYS):
                    raise
                if time.monotonic() > self._quiet_until:
                    self._quiet_until = time.monotonic() + sum(RETRY_DELAYS)
                    logger.warning("Trying again: %s", error)
            await asyncio.sleep(RETRY_DELAYS[tries])
            tries += 1

    async def _ask(self, method: str, url: str, path: str, body: bytes | None = None) -> bytes:
        try:
            async with self._session.request(method, url + path, data=body, allow_redirects=False) as response:
                content = await response.read()
        except (aiohttp.ClientError, TimeoutError) as error:
            cause = getattr(error, "strerror", None) or type(error).__name__
            raise _Transient(f"{_shown(url)} does not answer: {cause}") from None
        if response.status != 200:
            kind = _Transient if response.status >= 500 or response.status == 429 else ModelError
            raise kind(f"{_shown(url)} answered {response.status}: {_error_message(content)}")
        return content

    async def close(self) -> None:
        await self._session.close()


def _shown(url: str) -> str:
    """Without any user and password, since messages end up in events."""
    parts = urlsplit(url)
    return parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()


def _error_message(content: bytes) -> str:
    try:
        return str(orjson.loads(content)["error"]["message"])
    except (ValueError, KeyError, TypeError):
        return content[:300].decode(errors="replace")


def _decode(url: str, content: bytes, shape: type[Any]) -> Any:
    try:
        return msgspec.json.decode(content, type=shape)
    except msgspec.DecodeError as error:
        raise ModelError(f"{_shown(url)} gave a reply that cannot be read: {error}") from None


def _completion(url: str, content: bytes) -> Completion:
    [choice] = _decode(url, content, _Reply).choices
    if choice.finish_reason not in ("stop", "length"):
        raise _Transient(f"{_shown(url)} ended a completion with {choice.finish_reason!r}")
    ids, logprobs = choice.token_ids, choice.logprobs and choice.logprobs.token_logprobs
    if not ids or not logprobs:
        raise ModelError(f"{_shown(url)} gave no {'logprobs.token_logprobs' if ids else 'token_ids'}")
    if len(ids) != len(logprobs):
        raise ModelError(f"{_shown(url)} gave {len(logprobs)} logprobs for {len(ids)} ids")
    finish: Literal["stop", "stop_sequence", "length"] = choice.finish_reason
    if finish == "stop" and isinstance(choice.stop_reason, str):
        finish = "stop_sequence"
    return Completion(
        np.array(ids, np.int32), np.array(logprobs, np.float32), finish
    )  # a null becomes NaN, for the gates

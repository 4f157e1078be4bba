"""A user's own back end, `module:Class`. It deals in plain values, and all that it returns is checked."""

import asyncio
import logging
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self, cast, get_args

import numpy as np
from numpy.typing import NDArray

from rollbook.engine.backends.base import Completion, LogprobMode, Request, Synced, Weights
from rollbook.engine.backends.checks import mode_of
from rollbook.engine.backends.extras import likeliest, probe_for
from rollbook.engine.user_code.plugins import UserCode, load_object, unusable
from rollbook.schemas.config import Config
from rollbook.schemas.errors import ModelError
from rollbook.schemas.sections.model import ModelConfig

logger = logging.getLogger(__name__)

CLOSE_SECONDS = 30


@dataclass(frozen=True, slots=True)
class PlainRequest:
    """What a `module:Class` back end's `sample` is given."""

    prompt_ids: list[int]
    max_tokens: int
    temperature: float
    top_p: float
    top_k: int | None
    seed: int
    stop_ids: list[int]
    stop_strings: list[str]
    episode: str
    weights: Weights | None
    top_logprobs: int | None = None

    @classmethod
    def of(cls, request: Request) -> Self:
        return cls(
            prompt_ids=request.prompt_ids.tolist(),
            max_tokens=request.max_tokens,
            temperature=request.sampling.temperature,
            top_p=request.sampling.top_p,
            top_k=request.sampling.top_k,
            seed=request.seed,
            stop_ids=sorted(request.stop_ids),
            stop_strings=list(request.stop_strings),
            episode=request.episode,
            weights=request.weights,
            top_logprobs=request.sampling.top_logprobs,
        )


class CustomBackend:
    context_window: int
    logprob_mode: LogprobMode

    def __init__(self, settings: ModelConfig, instance: object) -> None:
        self._settings = settings
        self._instance = instance
        self._loaded: Weights | None = None
        self._is_sure = not self.has("load")  # a server behind it may have been loaded by another worker
        self._synced: Synced | None = None
        self.fails_cleanly = not self.has("load")

    @classmethod
    async def start(cls, config: Config, settings: ModelConfig) -> Self:
        make = load_object(config, "model.backend", settings.backend)
        try:
            backend = cls(settings, await UserCode(make)(**settings.options))
        except Exception as error:
            raise unusable(config, "model.backend", settings.backend, error) from None
        try:
            await backend._check(probe_for(config.sampling))
        except BaseException as error:
            await backend.close()
            if isinstance(error, ModelError):
                raise unusable(config, "model.backend", settings.backend, str(error)) from None
            raise
        return backend

    async def _check(self, probe: Request) -> None:
        if not self.has("sample"):
            raise ModelError("it has no method `sample`")
        window = getattr(self._instance, "context_window", None) or self._settings.context_window
        if not isinstance(window, int | np.integer) or window < 1:
            raise ModelError("it needs a whole number as its `context_window`, or else set model.context_window")
        self.context_window = int(window)
        probed, declared = await self.sample(probe), getattr(self._instance, "logprob_mode", None)
        if declared is not None and declared not in get_args(LogprobMode):
            raise ModelError(f"its `logprob_mode` should be 'raw' or 'processed', not {declared!r:.60}")
        found = mode_of(probed.logprobs)
        self.logprob_mode = cast(LogprobMode, declared or found)

    def has(self, method: str) -> bool:
        return callable(getattr(self._instance, method, None))

    async def _call(self, method: str, *arguments: object, seconds: float) -> Any:
        deadline = asyncio.timeout(seconds)
        try:
            async with deadline:
                return await UserCode(getattr(self._instance, method))(*arguments)
        except Exception as error:
            cause = (
                f"took over {seconds:g} seconds" if deadline.expired() else f"raised {type(error).__name__}: {error}"
            )
            raise ModelError(f"{self._settings.backend}.{method} {cause}") from None

    async def sample(self, request: Request) -> Completion:
        reply = await self._call("sample", PlainRequest.of(request), seconds=self._settings.request_timeout)
        try:
            return _completion(reply, request)
        except ValueError as error:
            raise ModelError(f"{self._settings.backend}.sample {error}") from None

    def recall(self, synced: Synced | None) -> None:
        if not self.has("load"):  # so only a trainer or a restart changes its weights
            self._synced, self._loaded = synced, synced.weights if synced else None

    async def load(self, weights: Weights | None) -> None:
        if weights == self._loaded and self._is_sure:
            return
        if weights is None or weights.folder is not None:
            if not self.has("load"):
                cause = f"{self._settings.backend} has no method `load`, so it cannot change its weights"
                raise ModelError(f"{cause}. {self._synced.way_out}" if self._synced and weights is None else cause)
            try:
                await self._put(weights)
            except ModelError:
                if weights != self._loaded and (self._loaded is None or self._loaded.folder is not None):
                    with suppress(ModelError):
                        await self._put(self._loaded)  # it may have failed halfway
                raise
        self._loaded, self._is_sure = weights, True

    async def _put(self, weights: Weights | None) -> None:
        self._is_sure = False
        await self._call("load", weights, seconds=self._settings.request_timeout)
        self._is_sure = True

    async def close(self) -> None:
        if self.has("close"):
            try:
                await self._call("close", seconds=CLOSE_SECONDS)
            except ModelError as error:
                logger.warning("%s", error)


def _completion(reply: object, request: Request) -> Completion:
    if isinstance(reply, tuple) and len(reply) in (2, 3):
        reply = dict(zip(("ids", "logprobs", "finish_reason"), reply, strict=False))

    def field(name: str) -> Any:
        return reply.get(name) if isinstance(reply, Mapping) else getattr(reply, name, None)

    ids, logprobs = _numbers("ids", field("ids"), "iu"), _numbers("logprobs", field("logprobs"), "iuf")
    if ids.min() < 0 or ids.max() >= 2**31:
        raise ValueError(f"gave `ids` from {ids.min()} to {ids.max()}, which no tokeniser has")
    if len(logprobs) != len(ids):
        raise ValueError(f"gave {len(logprobs)} `logprobs` for {len(ids)} `ids`")
    if len(ids) > request.max_tokens:
        raise ValueError(f"gave {len(ids)} `ids` for a max_tokens of {request.max_tokens}")
    finish = field("finish_reason")
    if finish is None:
        stopped = "stop_sequence" if request.stop_strings else "stop"
        finish = "stop" if int(ids[-1]) in request.stop_ids else "length" if len(ids) == request.max_tokens else stopped
    if not isinstance(finish, str) or finish not in ("stop", "stop_sequence", "length"):
        raise ValueError(f"gave the `finish_reason` {finish!r:.60}, not 'stop', 'stop_sequence' or 'length'")
    count = request.sampling.top_logprobs
    extras = likeliest(_candidates(field("top_ids"), field("top_logprobs")), len(ids), count) if count else None
    return Completion(ids.astype(np.int32), logprobs.astype(np.float32), cast(Any, finish), extras=extras)


def _candidates(ids: Any, logprobs: Any) -> list[dict[int, float]]:
    if ids is None or logprobs is None:
        raise ValueError("must give `top_ids` and `top_logprobs`, since sampling.top_logprobs is set")
    ids, logprobs = (each.tolist() if hasattr(each, "tolist") else each for each in (ids, logprobs))
    if isinstance(ids, list | tuple) and isinstance(logprobs, list | tuple) and len(ids) == len(logprobs):
        keys = [_numbers("top_ids", row, "iu").tolist() for row in ids]
        values = [_numbers("top_logprobs", row, "iuf").tolist() for row in logprobs]
        if [*map(len, keys)] == [*map(len, values)]:
            return [dict(zip(*row, strict=True)) for row in zip(keys, values, strict=True)]
    raise ValueError("gave `top_ids` and `top_logprobs` that are not two tables of one shape, with a row for each id")


def _numbers(name: str, value: Any, kinds: str) -> NDArray[Any]:
    if value is None:
        raise ValueError(f"gave no `{name}`")
    value = value.tolist() if hasattr(value, "tolist") else value  # a tensor may be on a GPU
    if isinstance(value, list | tuple):
        if not value:
            raise ValueError(f"gave empty `{name}`")
        if all(isinstance(each, int | float | np.number | None) and not isinstance(each, bool) for each in value):
            array = np.array([np.nan if each is None else each for each in value])  # NaN is for the gates to find
            if array.dtype.kind in kinds:
                return array
    raise ValueError(f"gave `{name}` that are not a list of {'' if 'f' in kinds else 'whole '}numbers: {value!r:.60}")

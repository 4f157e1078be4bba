"""Requests and replies as vLLM 0.32 spells them. No I/O."""

import json
from collections.abc import Mapping
from typing import Annotated, Any, TypeVar

import msgspec
import numpy as np
import orjson

from rollbook.engine.backends.base import Completion, Request
from rollbook.schemas.errors import ModelError
from rollbook.schemas.files.text import without_controls

T = TypeVar("T")

# A field that is left unset would be taken from the model's generation_config.json, or from the server's options.
_FIXED = {
    "logprobs": 0,
    "return_token_ids": True,
    "min_p": 0.0,
    "repetition_penalty": 1.0,
    "presence_penalty": 0.0,
    "frequency_penalty": 0.0,
    "watermarking": False,
    "skip_special_tokens": False,  # or a stop string could not hold one
    "spaces_between_special_tokens": False,
}
_FULL = "Service Unavailable"  # the error's type. That of a request which failed is spelt ServiceUnavailableError


class Refused(ModelError):
    """The server finds fault with the request."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class Transient(ModelError):
    """The same request may succeed later, or elsewhere."""


class Interrupted(Transient):
    """A sound server's reply cannot be used, because of a pause or a change of weights."""


class Full(Transient):
    """A sound server's queue is at the limit that it was started with."""


class Unfit(Transient):
    """No request should go to this server until it has been checked again."""


class Unreachable(Unfit):
    pass


class HungUp(Unreachable):
    """It took the request, and closed the connection."""


# Only these fields are decoded. The echoed prompt, which grows with every turn, is skipped over.
class _Logprobs(msgspec.Struct):
    token_logprobs: list[float | None] | None = None


class _TopLogprobs(_Logprobs):
    top_logprobs: list[dict[str, float]] | None = None


Ids = list[Annotated[int, msgspec.Meta(ge=0, lt=2**31)]]


class Choice(msgspec.Struct):
    text: str | None = None
    finish_reason: str | None = None
    stop_reason: int | str | None = None
    token_ids: Ids | None = None
    logprobs: _Logprobs | None = None


class _Reply(msgspec.Struct):
    choices: list[Choice] = []
    error: Any = None


class ChoiceWithExtras(Choice):
    logprobs: _TopLogprobs | None = None
    routed_experts: str | None = None


class _ReplyWithExtras(msgspec.Struct):
    choices: list[ChoiceWithExtras] = []
    error: Any = None


class ServedModel(msgspec.Struct):
    id: str
    root: str | None = None
    max_model_len: Annotated[int, msgspec.Meta(ge=1)] | None = None


class Models(msgspec.Struct):
    data: list[ServedModel]


class WeightInfo(msgspec.Struct):
    weight_version: str


class Pause(msgspec.Struct):
    is_paused: bool


class Tokens(msgspec.Struct):
    tokens: Ids


def completion_fields(request: Request, model: str) -> dict[str, Any]:
    fields = {
        "model": model,
        "prompt": np.ascontiguousarray(request.prompt_ids),
        "max_tokens": request.max_tokens,
        "temperature": request.sampling.temperature,
        "top_p": request.sampling.top_p,
        "top_k": request.sampling.top_k or 0,
        "seed": request.seed,
        "stop": request.stop_strings,
        "stop_token_ids": sorted(request.stop_ids),
        **_FIXED,
    }
    if request.sampling.top_logprobs:
        fields |= {"logprobs": request.sampling.top_logprobs, "return_tokens_as_token_ids": True}
    if request.sampling.routed_experts:
        fields["routed_experts_prompt_start"] = request.routes_known
    return fields


def asks_for_extras(fields: Mapping[str, object]) -> bool:
    return bool(fields.get("logprobs")) or "routed_experts_prompt_start" in fields


def decode(server: str, content: bytes, shape: type[T]) -> T:
    try:
        try:
            return msgspec.json.decode(content, type=shape)
        except msgspec.DecodeError:  # perhaps at NaN or -Infinity, which are kept for the gates to find
            return msgspec.convert(json.loads(content), shape)
    except (msgspec.ValidationError, ValueError, RecursionError) as error:
        raise ModelError(f"{server} gave a reply that cannot be read: {error}") from None


def error_of(server: str, status: int, content: bytes) -> ModelError:
    cause = None
    try:
        body = orjson.loads(content)
        cause = body.get("error") or body.get("detail") or body["message"]
        said = str(cause["message"] if isinstance(cause, dict) else cause)
    except (ValueError, KeyError, AttributeError):
        said = content[:300].decode(errors="replace")
    message = f"{server} answered {status}: {without_controls(said[:1000])}"
    if status == 503 and isinstance(cause, dict) and cause.get("type") == _FULL:
        return Full(message)
    return Transient(message) if status >= 500 or status in (408, 429) else Refused(message, status)


def choice_of(server: str, content: bytes, with_extras: bool = False) -> Choice:
    reply = decode(server, content, _ReplyWithExtras) if with_extras else decode(server, content, _Reply)
    if reply.error:
        code = reply.error.get("code") if isinstance(reply.error, dict) else None
        raise error_of(server, code if isinstance(code, int) and code >= 400 else 500, content)
    if len(reply.choices) != 1:
        raise ModelError(f"{server} gave {len(reply.choices)} choices, not one")
    return reply.choices[0]


def completion_of(server: str, choice: Choice, max_tokens: int) -> Completion:
    ids, logprobs, finish = choice.token_ids, choice.logprobs and choice.logprobs.token_logprobs, choice.finish_reason
    if finish == "abort":  # the ids so far are dropped: the rest might be sampled under other weights
        raise Interrupted(f"{server} ended a completion with 'abort'")
    if finish not in ("stop", "length", "repetition"):
        raise Transient(f"{server} ended a completion with {finish!r:.60}")
    if ids == []:
        raise Transient(f"{server} gave no token_ids: the completion is empty")
    if ids is None or not logprobs:
        missing = [name for name, field in (("token_ids", ids), ("logprobs.token_logprobs", logprobs)) if not field]
        raise ModelError(f"{server} gave no {' and no '.join(missing)}")
    if len(ids) != len(logprobs):
        raise ModelError(f"{server} gave {len(logprobs)} logprobs for {len(ids)} ids")
    if len(ids) > max_tokens:
        raise ModelError(f"{server} gave {len(ids)} token_ids for a max_tokens of {max_tokens}")
    return Completion(
        np.array(ids, np.int32),
        np.array(logprobs, np.float32),  # a null becomes NaN, for the gates
        "length" if finish != "stop" else "stop_sequence" if isinstance(choice.stop_reason, str) else "stop",
    )

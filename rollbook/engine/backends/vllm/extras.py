"""Top logprobs and routed experts as vLLM 0.32 spells them. No I/O."""

import base64
import io
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rollbook.engine.backends.base import Request
from rollbook.engine.backends.extras import likeliest, new_routes
from rollbook.engine.backends.vllm.limits import DEFAULT_MAX_LOGPROBS
from rollbook.engine.backends.vllm.wire import ChoiceWithExtras
from rollbook.schemas.errors import ModelError
from rollbook.schemas.events import TokenArray
from rollbook.schemas.sections.model import Sampling

_ID = "token_id:"
ADVICE = {
    "top_logprobs": f"Lower sampling.top_logprobs, or raise its --max-logprobs ({DEFAULT_MAX_LOGPROBS} unless set)",
    "routed_experts": (
        "Serve a mixture-of-experts model with --enable-return-routed-experts, or turn sampling.routed_experts off"
    ),
}


def server_options(sampling: Sampling) -> list[str]:
    count = sampling.top_logprobs or 0
    options = [f"--max-logprobs={count}"] if count > DEFAULT_MAX_LOGPROBS else []
    return [*options, "--enable-return-routed-experts"] if sampling.routed_experts else options


def extras_of(server: str, choice: ChoiceWithExtras, request: Request) -> list[TokenArray]:
    extras, sampled = [], len(choice.token_ids or ())
    try:
        if count := request.sampling.top_logprobs:
            extras += likeliest(_candidates(choice), sampled, count)
        if request.sampling.routed_experts:
            extras.append(new_routes(_routes(choice), request, sampled))
    except ValueError as error:
        raise ModelError(f"{server} {error}") from None
    return extras


def _candidates(choice: ChoiceWithExtras) -> list[dict[int, float]]:
    """The sampled token comes first in each, and is one too many if it is not among the likeliest."""
    if not (rows := choice.logprobs and choice.logprobs.top_logprobs):
        raise ValueError("gave no `logprobs.top_logprobs`")
    return [{_token_id(key): logprob for key, logprob in row.items()} for row in rows]


def _token_id(key: str) -> int:
    if not (key.startswith(_ID) and key[len(_ID) :].isdecimal()):  # text cannot be turned back into its id
        raise ValueError("gave `top_logprobs` by text, and so ignores `return_tokens_as_token_ids`")
    return int(key[len(_ID) :])


def _routes(choice: ChoiceWithExtras) -> NDArray[Any]:
    if choice.routed_experts is None:
        raise ValueError("gave no `routed_experts`")
    try:
        return np.lib.format.read_array(io.BytesIO(base64.b64decode(choice.routed_experts)), allow_pickle=False)
    except (ValueError, TypeError, MemoryError, OverflowError, SyntaxError, TokenError):
        raise ValueError("gave `routed_experts` that are not a .npy file in base64") from None

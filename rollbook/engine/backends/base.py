"""What the gateway asks of a model back end."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, Protocol

import numpy as np
from numpy.typing import NDArray

from rollbook.schemas.config import Sampling

Decode = Callable[[NDArray[np.int32]], str]
LogprobMode = Literal["raw", "processed"]


@dataclass(frozen=True, slots=True)
class Request:
    prompt_ids: NDArray[np.int32]
    sampling: Sampling
    max_tokens: int  # `sampling.max_tokens`, or less where the window is nearly full
    seed: int
    stop_ids: frozenset[int]
    stop_strings: tuple[str, ...] = ()
    affinity: int = 0  # requests with the same number share a prefix, so they do best on one server


@dataclass(frozen=True, slots=True)
class Completion:
    """Every sampled id with its logprob, including the stop token or the tokens of a stop string."""

    ids: NDArray[np.int32]
    logprobs: NDArray[np.float32]
    finish_reason: Literal["stop", "stop_sequence", "length"]
    policy_version: int = 0


class Backend(Protocol):
    context_window: int
    logprob_mode: LogprobMode  # raw logprobs are the model's own, before temperature, top-k and top-p

    async def sample(self, request: Request) -> Completion:
        """Raises ModelError if no completion can be had. Cancelling frees the request's place."""

    async def close(self) -> None: ...

"""What the gateway asks of a model back end."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, Protocol

import numpy as np
from numpy.typing import NDArray

from rollbook.schemas.events import TokenArray, release_command
from rollbook.schemas.sections.model import Sampling

Decode = Callable[[NDArray[np.int32]], str]
LogprobMode = Literal["raw", "processed"]


@dataclass(frozen=True, slots=True)
class Weights:
    """One published version of a policy."""

    policy: str
    version: int
    label: str  # never the same for two different weights, and safe in a URL: it names adapters and salts caches
    folder: str | None  # None if the trainer has put them on the server itself
    is_adapter: bool = False  # a LoRA adapter over the model as it started


@dataclass(frozen=True, slots=True)
class Synced:
    """What the log says that a trainer has left on the servers. A back end with `recall` is told before each load."""

    weights: Weights
    was_seen: bool  # whether a worker has taken them up, and so marked the servers that can be marked

    @property
    def way_out(self) -> str:
        """For a server that can neither tell what it holds, nor load the starting model."""
        version, policy = self.weights.version, self.weights.policy
        return (
            f"It may still hold version {version} of policy {policy!r}, which its trainer synced. "
            f"Restart it, then run {release_command(policy, restarted=True)}"
        )


@dataclass(frozen=True, slots=True)
class Request:
    prompt_ids: NDArray[np.int32]
    sampling: Sampling
    max_tokens: int  # `sampling.max_tokens`, or less where the window is nearly full
    seed: int
    stop_ids: frozenset[int]
    stop_strings: tuple[str, ...] = ()
    affinity: int = 0  # requests with the same number share a prefix, so they do best on one server
    policy: str = ""
    weights: Weights | None = None  # the policy's version in service; None is the model as it started
    episode: str = ""  # the same for all of an episode's requests, which stay with one server
    routes_known: int = 0  # tokens at the prompt's start whose routed experts an earlier call gave


@dataclass(frozen=True, slots=True)
class Completion:
    """Every sampled id with its logprob, including the stop token or the tokens of a stop string."""

    ids: NDArray[np.int32]
    logprobs: NDArray[np.float32]
    finish_reason: Literal["stop", "stop_sequence", "length"]
    policy_version: int = 0  # the oldest that may have sampled any of it
    last_policy_version: int | None = None  # the newest, if that is another
    extras: list[TokenArray] | None = None  # those that `sampling` asks for


class Backend(Protocol):
    context_window: int
    logprob_mode: LogprobMode  # raw logprobs are the model's own, before temperature, top-k and top-p

    async def sample(self, request: Request) -> Completion:
        """Raises ModelError if no completion can be had. Cancelling frees the request's place."""

    async def load(self, weights: Weights | None) -> None:
        """Puts them in service while requests are in flight; None brings back the model as it started.

        It may be called again with the same weights. Raises ModelError, and the former weights then stay in service.
        """

    async def close(self) -> None: ...

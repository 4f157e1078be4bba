"""Per-token extras from a model server's reply, checked and in their stored form. Faults raise ValueError."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rollbook.engine.backends.base import Request
from rollbook.engine.backends.checks import PROBE
from rollbook.schemas.errors import ConfigurationError
from rollbook.schemas.events import TokenArray
from rollbook.schemas.extras import IMPOSSIBLE, ROUTED_EXPERTS, TOP_IDS, TOP_LOGPROBS, stored
from rollbook.schemas.sections.model import ModelConfig, Sampling


def probe_for(sampling: Sampling) -> Request:
    """It asks for the extras too, so that a server without them is found out before any work."""
    return replace(PROBE, sampling=PROBE.sampling.model_copy(update=sampling.extras))


def require_backend_for(sampling: Sampling, model: ModelConfig) -> None:
    if sampling.routed_experts and not model.backend_kind.routed_experts:
        raise ConfigurationError(f"sampling.routed_experts: only the vllm back end gives them, not {model.backend}")


def likeliest(candidates: Sequence[Mapping[int, float]], tokens: int, count: int) -> list[TokenArray]:
    """From `count` or more ids with their logprobs for each token, in any order."""
    if len(candidates) != tokens:
        raise ValueError(f"gave `top_logprobs` for {len(candidates)} of {tokens} tokens")
    if (fewest := min(map(len, candidates))) < count:
        raise ValueError(f"gave {fewest} `top_logprobs` for a token, and sampling.top_logprobs is {count}")
    rows = [sorted(row, key=row.__getitem__, reverse=True)[:count] for row in candidates]
    if not all(min(row) >= 0 and max(row) < 2**31 for row in rows):
        raise ValueError("gave `top_logprobs` of an id that no tokeniser has")
    logprobs = np.array([[given[token] for token in row] for given, row in zip(candidates, rows, strict=True)], float)
    return top(np.array(rows, np.int32), logprobs)


def top(ids: NDArray[np.int32], logprobs: NDArray[Any]) -> list[TokenArray]:
    return [stored(TOP_IDS, ids), stored(TOP_LOGPROBS, np.maximum(logprobs, IMPOSSIBLE).astype(np.float32))]


def new_routes(routes: NDArray[Any], request: Request, sampled: int) -> TokenArray:
    if routes.ndim != 3 or routes.dtype.kind not in "iu" or not routes.size:
        raise ValueError(
            f"gave `routed_experts` of {routes.dtype} and shape {routes.shape}, not tokens, layers, experts"
        )
    read = len(request.prompt_ids) + sampled - 1
    if len(routes) == read:  # a server may send the known rows as well
        routes = routes[request.routes_known :]
    if len(routes) != read - request.routes_known:
        raise ValueError(f"gave `routed_experts` for {len(routes)} tokens, not {read - request.routes_known}")
    if routes.min() < 0 or routes.max() >= 2**15:
        raise ValueError(f"gave `routed_experts` from {routes.min()} to {routes.max()}, which no model has")
    return stored(ROUTED_EXPERTS, routes.astype(np.uint8 if routes.max() < 256 else np.int16))

"""Per-token extras as they are stored, with no row twice. Which rows each name has is a stored format.

`top_ids` and `top_logprobs` have a row for each sampled token of a call or a trace. `routed_experts` has one for each
token of a trace but the last, which the model never read; a call has the rows that the calls before it lack.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rollbook.schemas.events import TokenArray, Trace

TOP_IDS, TOP_LOGPROBS, ROUTED_EXPERTS = "top_ids", "top_logprobs", "routed_experts"
IMPOSSIBLE = -9999.0  # for a logprob of minus infinity, as in vLLM. Times a probability of 0, it makes no NaN

_DTYPES = {TOP_IDS: ("int32",), TOP_LOGPROBS: ("float32",), ROUTED_EXPERTS: ("uint8", "int16")}
_AXES = {TOP_IDS: 2, TOP_LOGPROBS: 2, ROUTED_EXPERTS: 3}


def stored(name: str, values: NDArray[Any]) -> TokenArray:
    data = values.astype(values.dtype.newbyteorder("<"), copy=False).tobytes()
    return TokenArray(name=name, dtype=values.dtype.name, shape=[*values.shape], data=np.frombuffer(data, np.uint8))


def values_of(extra: TokenArray) -> NDArray[Any]:
    """Of one that `is_whole`."""
    return extra.data.view(np.dtype(extra.dtype).newbyteorder("<")).reshape(extra.shape)


def is_whole(extra: TokenArray) -> bool:
    """Whether it is of a known kind, and its bytes are as many as it says."""
    if extra.dtype not in _DTYPES.get(extra.name, ()) or len(extra.shape) != _AXES[extra.name]:
        return False
    return min(extra.shape) > 0 and len(extra.data) == math.prod(extra.shape) * np.dtype(extra.dtype).itemsize


def fits(extra: TokenArray, tokens: int, sampled: int) -> bool:
    """Whether it has the rows of a trace with so many tokens, and so many sampled ones."""
    return is_whole(extra) and extra.shape[0] == (tokens - 1 if extra.name == ROUTED_EXPERTS else sampled)


def named(extras: Iterable[TokenArray] | None, name: str) -> TokenArray | None:
    return next((extra for extra in extras or () if extra.name == name), None)


def fitting(trace: Trace) -> list[TokenArray]:
    """Those of a quarantined episode may not fit its tokens."""
    if not trace.extras:
        return []
    tokens, sampled = len(trace.prompt_ids) + len(trace.response_ids), int(np.count_nonzero(trace.loss_mask))
    return [extra for extra in trace.extras if fits(extra, tokens, sampled)]


def lined_up(trace: Trace, name: str) -> NDArray[Any] | None:
    """As a user reads it, with a row of zeros for each token of the response that was not sampled."""
    if (extra := named(fitting(trace), name)) is None:
        return None
    if name == ROUTED_EXPERTS:
        return values_of(extra)
    values = np.zeros((len(trace.loss_mask), extra.shape[1]), extra.dtype)
    values[trace.loss_mask != 0] = values_of(extra)
    values.flags.writeable = False
    return values


def of_trace(calls: Sequence[list[TokenArray] | None], shared_routes: TokenArray | None) -> list[TokenArray] | None:
    """Each extra that all its calls have alike. The gates find the lack of any other."""
    joined = []
    for first in calls[0] or ():
        before = [shared_routes] if shared_routes and first.name == ROUTED_EXPERTS else []
        parts = [*before, *(named(call, first.name) for call in calls)]
        alike = [part for part in parts if part and is_whole(part) and part.shape[1:] == first.shape[1:]]
        if len(alike) == len(parts):
            joined.append(stored(first.name, np.concatenate([*map(values_of, alike)])))
    return joined or None


def routes_shared(extras: list[TokenArray] | None, shared_tokens: int) -> TokenArray | None:
    """What a fork takes over from a trace with these extras."""
    routes = named(extras, ROUTED_EXPERTS)
    return stored(ROUTED_EXPERTS, values_of(routes)[: shared_tokens - 1]) if routes and shared_tokens > 1 else None

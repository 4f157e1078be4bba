"""Builds traces anew from step events, apart from the engine's own code, so that the two can be compared.

They are compared by checksum, which an episode carries to where its steps are not. The recipe is a stored format.
"""

import math
import zlib
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rollbook.pins.tokens import extremes
from rollbook.schemas.events import ModelCall, TokenArray, Trace
from rollbook.schemas.extras import of_trace, routes_shared

_NO_TRACE = -1  # which no checksum equals


def trace_checksum(trace: Trace) -> int:
    logprobs = trace.response_logprobs
    if not math.isfinite(sum(extremes(logprobs))):  # JSON has only null for these
        logprobs = np.where(np.isfinite(logprobs), logprobs, np.float32("nan"))
    arrays: tuple[NDArray[Any], ...] = (trace.prompt_ids, trace.response_ids, trace.loss_mask, logprobs)
    checksum = zlib.crc32(repr([*map(len, arrays), trace.policy_versions, trace.last_policy_versions]).encode())
    for array in arrays:
        checksum = zlib.crc32(array.data, checksum)
    for extra in trace.extras or ():
        checksum = zlib.crc32(repr([extra.name, extra.dtype, extra.shape]).encode(), checksum)
        checksum = zlib.crc32(extra.data.data, checksum)
    return checksum


def step_checksums(calls: Iterable[ModelCall]) -> list[int]:
    """One for each trace that an attempt's model calls, in order, add up to."""
    starts: list[NDArray[np.int32]] = []
    routes: list[TokenArray | None] = []  # of each one's start
    turns: list[list[ModelCall]] = []
    for call in calls:
        if call.trace == len(turns):
            source = call.forked_from
            if source is not None and not 0 <= source < len(turns):
                return [_NO_TRACE]
            shared = call.context_ids[:0] if source is None else _ids(starts[source], turns[source])
            starts.append(shared[: call.shared_tokens])
            of_source = None if source is None else _extras(routes[source], turns[source])
            routes.append(routes_shared(of_source, call.shared_tokens))
            turns.append([])
        if not 0 <= call.trace < len(turns) or len(call.logprobs) != len(call.sampled_ids):
            return [_NO_TRACE]
        turns[call.trace].append(call)
    return [trace_checksum(_trace(*parts)) for parts in zip(starts, routes, turns, strict=True)]


def _ids(start: NDArray[np.int32], calls: Sequence[ModelCall]) -> NDArray[np.int32]:
    return np.concatenate([start, *(ids for call in calls for ids in (call.context_ids, call.sampled_ids))])


def _extras(routes: TokenArray | None, calls: Sequence[ModelCall]) -> list[TokenArray] | None:
    return of_trace([call.extras for call in calls], routes)


def _trace(start: NDArray[np.int32], routes: TokenArray | None, calls: Sequence[ModelCall]) -> Trace:
    ids, place = _ids(start, calls), len(start)
    mask, logprobs = np.zeros(len(ids), np.uint8), np.zeros(len(ids), np.float32)
    for call in calls:
        span = slice(place + len(call.context_ids), place := place + len(call.context_ids) + len(call.sampled_ids))
        mask[span], logprobs[span] = 1, call.logprobs
    prompt = len(start) + len(calls[0].context_ids)
    return Trace(
        prompt_ids=ids[:prompt],
        response_ids=ids[prompt:],
        loss_mask=mask[prompt:],
        response_logprobs=logprobs[prompt:],
        finish_reason=calls[-1].finish_reason,
        policy_versions=[call.policy_version for call in calls],
        last_policy_versions=[
            call.policy_version if call.last_policy_version is None else call.last_policy_version for call in calls
        ],
        extras=_extras(routes, calls),
    )

"""Traces' per-token extras, lined up with a batch's tokens."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rollbook.schemas import extras
from rollbook.schemas.events import Trace
from rollbook.schemas.extras import ROUTED_EXPERTS, TOP_IDS, TOP_LOGPROBS

_TENSOR_DTYPES = {TOP_IDS: np.int64, TOP_LOGPROBS: np.float32, ROUTED_EXPERTS: np.int16}


class Kind(NamedTuple):
    name: str
    per_token: tuple[int, ...]  # the shape of one token's values


def kinds_of(trace: Trace) -> tuple[Kind, ...]:
    return tuple(Kind(extra.name, tuple(extra.shape[1:])) for extra in extras.fitting(trace))


def by_token(kind: Kind, traces: Sequence[Trace], widths: Sequence[int]) -> NDArray[Any]:
    """The traces end to end, each padded to its width."""
    values: NDArray[Any] = np.zeros((sum(widths), *kind.per_token), _TENSOR_DTYPES[kind.name])
    for trace, width, start in zip(traces, widths, accumulate(widths, initial=0), strict=False):
        own, extra = values[start : start + width], extras.named(trace.extras, kind.name)
        rows = values[:0] if extra is None else extras.values_of(extra)
        if kind.name == ROUTED_EXPERTS:
            own[: len(rows)], own[len(rows) :] = rows, np.arange(kind.per_token[-1])  # a choice that a router can make
        else:
            own[len(trace.prompt_ids) + np.flatnonzero(trace.loss_mask)] = rows
    return values

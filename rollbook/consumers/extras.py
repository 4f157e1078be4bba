"""A trace's per-token extras, lined up with its tokens."""

from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rollbook.schemas import extras
from rollbook.schemas.calls import TokenArray
from rollbook.schemas.events import Trace
from rollbook.schemas.extras import ROUTED_EXPERTS, TOP_IDS, TOP_LOGPROBS

_TENSOR_DTYPES = {TOP_IDS: np.int64, TOP_LOGPROBS: np.float32, ROUTED_EXPERTS: np.int16}


class Kind(NamedTuple):
    name: str
    per_token: tuple[int, ...]  # the shape of one token's values


class TraceWithExtras(Trace):
    """Each is None if it was not asked for, or does not fit the tokens of a quarantined episode."""

    @cached_property
    def top_ids(self) -> NDArray[np.int32] | None:
        """Aligned with `response_ids`, most likely first. What was not sampled has 0, here and in `top_logprobs`."""
        return self._by_response_token(TOP_IDS)

    @cached_property
    def top_logprobs(self) -> NDArray[np.float32] | None:
        return self._by_response_token(TOP_LOGPROBS)

    @property
    def routed_experts(self) -> NDArray[np.integer[Any]] | None:
        """Tokens, layers, experts: for the prompt and the response, but for the last token."""
        return next((extras.values_of(each) for each in _fitting(self) if each.name == ROUTED_EXPERTS), None)

    def _by_response_token(self, name: str) -> NDArray[Any] | None:
        if (extra := extras.named(_fitting(self), name)) is None:
            return None
        values = np.zeros((len(self.loss_mask), extra.shape[1]), extra.dtype)
        values[self.loss_mask != 0] = extras.values_of(extra)
        values.flags.writeable = False
        return values


def kinds_of(trace: Trace) -> tuple[Kind, ...]:
    return tuple(Kind(extra.name, tuple(extra.shape[1:])) for extra in _fitting(trace))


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


def _fitting(trace: Trace) -> list[TokenArray]:
    if not trace.extras:
        return []
    tokens, sampled = len(trace.prompt_ids) + len(trace.response_ids), int(np.count_nonzero(trace.loss_mask))
    return [extra for extra in trace.extras if extras.fits(extra, tokens, sampled)]

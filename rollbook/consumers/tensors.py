"""Groups of episodes as the arrays that a model and a loss take, padded or packed."""

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from rollbook.pins.tokens import spans
from rollbook.schemas.errors import InputError
from rollbook.schemas.events import Trace

Arrays = dict[str, NDArray[Any]]

_FILLER_TOKENS = 2  # so that one is left after the shift against the logits


class Graded(Protocol):
    @property
    def episode_id(self) -> str: ...
    @property
    def reward(self) -> float | None: ...
    @property
    def traces(self) -> Sequence[Trace]: ...


class _Row(NamedTuple):
    trace: Trace | None
    length: int
    reward: float
    advantage: float
    group: int
    episode: int


def padded(groups: Sequence[Sequence[Graded]], pad_id: int) -> Arrays:
    rows = _rows(groups)
    width = max(row.length for row in rows)
    arrays = _by_token(rows, range(0, len(rows) * width, width), (len(rows), width), pad_id)
    attention, positions = np.zeros((len(rows), width), np.int64), np.empty((len(rows), width), np.int64)
    positions[:] = np.arange(width)
    for number, row in enumerate(rows):
        attention[number, : row.length] = 1
    return {"attention_mask": attention, "position_ids": positions, **arrays, **_by_row(rows)}


def packed(groups: Sequence[Sequence[Graded]], pad_id: int) -> Arrays:
    """It has no attention mask: given one, transformers would let each trace attend to those before it."""
    rows = _rows(groups)
    *starts, total = bounds = [0, *accumulate(row.length for row in rows)]
    arrays = _by_token(rows, starts, (1, total), pad_id)
    positions, owners = np.empty((1, total), np.int64), np.empty((1, total), np.int64)
    counting = np.arange(max(row.length for row in rows))
    for number, (row, start) in enumerate(zip(rows, starts, strict=True)):
        positions[0, start : start + row.length] = counting[: row.length]
        owners[0, start : start + row.length] = number
    layout = {"position_ids": positions, "trace_index": owners, "cu_seqlens": np.array(bounds, np.int32)}
    return {**layout, **arrays, **_by_row(rows)}


def advantages(rewards: Sequence[float | None]) -> list[float]:
    """Each reward minus the mean of the graded ones, or 0 if it is not one of them."""
    graded = [reward for reward in rewards if reward is not None and math.isfinite(reward)]
    if not graded:
        return [0.0] * len(rewards)
    mean = graded[0] + sum(reward - graded[0] for reward in graded) / len(graded)  # equal rewards give exactly 0
    return [reward - mean if reward is not None and math.isfinite(reward) else 0.0 for reward in rewards]


def _rows(groups: Sequence[Sequence[Graded]]) -> list[_Row]:
    rows, index = [], 0
    for number, group in enumerate(groups):
        for episode, advantage in zip(group, advantages([episode.reward for episode in group]), strict=True):
            reward = math.nan if episode.reward is None else episode.reward
            for trace in episode.traces:
                if not len(trace.response_ids) == len(trace.loss_mask) == len(trace.response_logprobs):
                    raise InputError(f"episode {episode.episode_id} has a mask or logprobs that do not fit its ids")
                length = len(trace.prompt_ids) + len(trace.response_ids)
                rows.append(_Row(trace, length, reward, advantage, number, index))
            index += 1
    return rows or [_Row(None, _FILLER_TOKENS, math.nan, 0.0, -1, -1)]


def _by_row(rows: Sequence[_Row]) -> Arrays:
    return {
        "rewards": np.array([row.reward for row in rows], np.float32),
        "advantages": np.array([row.advantage for row in rows], np.float32),
        "group_index": np.array([row.group for row in rows], np.int64),
        "episode_index": np.array([row.episode for row in rows], np.int64),
    }


def _by_token(rows: Sequence[_Row], starts: Sequence[int], shape: tuple[int, int], pad_id: int) -> Arrays:
    """Both layouts are one flat run of tokens. They differ only in where each row starts."""
    size = math.prod(shape)
    ids, mask, logprobs = np.full(size, pad_id, np.int64), np.zeros(size, np.int64), np.zeros(size, np.float32)
    oldest, newest = np.full(size, -1, np.int64), np.full(size, -1, np.int64)
    for row, start in zip(rows, starts, strict=True):
        if (trace := row.trace) is None:
            continue
        response, end = start + len(trace.prompt_ids), start + row.length
        ids[start:response] = trace.prompt_ids
        ids[response:end] = trace.response_ids
        mask[response:end] = trace.loss_mask
        logprobs[response:end] = trace.response_logprobs
        turns = spans(trace.loss_mask != 0)
        for array, versions in ((oldest, trace.policy_versions), (newest, trace.last_policy_versions)):
            if len(versions) == len(turns):
                for (first, last), version in zip(turns, versions, strict=True):
                    array[response + first : response + last] = version
    flat = {"input_ids": ids, "loss_mask": mask, "logprobs": logprobs}
    flat |= {"policy_versions": oldest, "last_policy_versions": newest}
    return {name: array.reshape(shape) for name, array in flat.items()}

"""Groups of episodes as the arrays that a model and a loss take, padded or packed."""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rollbook.consumers.trainer.extras import Kind, by_token, kinds_of
from rollbook.pins.tokens import spans
from rollbook.schemas.errors import InputError
from rollbook.schemas.events import Trace

Arrays = dict[str, NDArray[Any]]

_FILLER_TOKENS = 2  # so that one is left after the shift against the logits
_NO_TOKENS = Trace.model_construct(
    prompt_ids=np.empty(0, np.int32),
    response_ids=np.empty(0, np.int32),
    loss_mask=np.empty(0, np.uint8),
    response_logprobs=np.empty(0, np.float32),
    finish_reason="",
    policy_versions=[],
)


class Graded(Protocol):
    @property
    def episode_id(self) -> str: ...
    @property
    def reward(self) -> float | None: ...
    @property
    def traces(self) -> Sequence[Trace]: ...
    @property
    def turn_rewards(self) -> Sequence[float | None] | None: ...


class Layout(NamedTuple):
    """The keys that only some runs have. A subscription keeps them from batch to batch, so they do not come and go."""

    turn_rewards: bool = False
    extras: tuple[Kind, ...] = ()

    def widened_by(self, episodes: Sequence[Graded]) -> "Layout":
        has_turn_rewards = self.turn_rewards or any(episode.turn_rewards is not None for episode in episodes)
        with_extras = next((trace for episode in episodes for trace in episode.traces if trace.extras), None)
        return Layout(has_turn_rewards, kinds_of(with_extras) if with_extras else self.extras)


class _Row(NamedTuple):
    trace: Trace
    length: int
    reward: float
    advantage: float
    group: int
    episode: int
    turn_rewards: Sequence[float | None] = ()


def padded(groups: Sequence[Sequence[Graded]], pad_id: int, layout: Layout) -> Arrays:
    rows = _rows(groups, layout)
    width = max(row.length for row in rows)
    flat = _by_token(rows, [width] * len(rows), pad_id) | _optional(rows, [width] * len(rows), layout)
    flat["attention_mask"] = _runs([1, 0] * len(rows), [n for row in rows for n in (row.length, width - row.length)])
    flat["position_ids"] = np.concatenate([np.arange(width, dtype=np.int64)] * len(rows))
    return {name: _in_rows(array, len(rows)) for name, array in flat.items()} | _by_row(rows)


def packed(groups: Sequence[Sequence[Graded]], pad_id: int, layout: Layout) -> Arrays:
    """It has no attention mask: given one, transformers would let each trace attend to those before it."""
    rows = _rows(groups, layout)
    lengths = [row.length for row in rows]
    flat, counting = _by_token(rows, lengths, pad_id), np.arange(max(lengths), dtype=np.int64)
    flat["position_ids"] = np.concatenate([counting[:length] for length in lengths])
    flat |= _optional(rows, lengths, layout)
    flat["trace_index"] = _runs(range(len(rows)), lengths)
    bounds = {"cu_seqlens": np.cumsum([0, *lengths], dtype=np.int32)}
    return {name: _in_rows(array, 1) for name, array in flat.items()} | _by_row(rows) | bounds


def advantages(rewards: Sequence[float | None]) -> list[float]:
    """Each reward minus the mean of the graded ones, or 0 if it is not one of them."""
    graded = [reward for reward in rewards if reward is not None and math.isfinite(reward)]
    if not graded:
        return [0.0] * len(rewards)
    mean = graded[0] + sum(reward - graded[0] for reward in graded) / len(graded)  # equal rewards give exactly 0
    return [reward - mean if reward is not None and math.isfinite(reward) else 0.0 for reward in rewards]


def _in_rows(flat: NDArray[Any], rows: int) -> NDArray[Any]:
    return flat.reshape(rows, len(flat) // rows, *flat.shape[1:])


def _rows(groups: Sequence[Sequence[Graded]], layout: Layout) -> list[_Row]:
    rows, index = [], 0
    for number, group in enumerate(groups):
        for episode, advantage in zip(group, advantages([episode.reward for episode in group]), strict=True):
            reward = math.nan if episode.reward is None else episode.reward
            for trace, turn_rewards in zip(episode.traces, _turn_rewards_by_trace(episode), strict=True):
                if not len(trace.response_ids) == len(trace.loss_mask) == len(trace.response_logprobs):
                    raise InputError(f"episode {episode.episode_id} has a mask or logprobs that do not fit its ids")
                if (layout.extras or trace.extras) and not _has_extras(trace, layout):
                    raise InputError(f"episode {episode.episode_id} has extras that do not fit its ids or its batch")
                length = len(trace.prompt_ids) + len(trace.response_ids)
                rows.append(_Row(trace, length, reward, advantage, number, index, turn_rewards))
            index += 1
    return rows or [_Row(_NO_TOKENS, _FILLER_TOKENS, math.nan, 0.0, -1, -1)]


def _has_extras(trace: Trace, layout: Layout) -> bool:
    return kinds_of(trace) == layout.extras and len(trace.extras or ()) == len(layout.extras)


def _turn_rewards_by_trace(episode: Graded) -> list[Sequence[float | None]]:
    if (rewards := episode.turn_rewards) is None:
        return [()] * len(episode.traces)
    ends = [0, *accumulate(len(spans(trace.loss_mask.astype(np.bool_))) for trace in episode.traces)]
    if len(rewards) != ends[-1]:
        raise InputError(f"episode {episode.episode_id} has {len(rewards)} turn rewards for {ends[-1]} turns")
    return [rewards[start:end] for start, end in pairwise(ends)]


def _by_row(rows: Sequence[_Row]) -> Arrays:
    return {
        "rewards": np.array([row.reward for row in rows], np.float32),
        "advantages": np.array([row.advantage for row in rows], np.float32),
        "group_index": np.array([row.group for row in rows], np.int64),
        "episode_index": np.array([row.episode for row in rows], np.int64),
    }


def _by_token(rows: Sequence[_Row], widths: Sequence[int], pad_id: int) -> Arrays:
    """The rows end to end, each padded to its width. Memory sets the pace, so each byte is written once."""
    widest = max(widths)
    pads, unmasked, zeros = np.full(widest, pad_id, np.int64), np.zeros(widest, np.uint8), np.zeros(widest, np.float32)
    ids: list[NDArray[Any]] = []
    mask: list[NDArray[Any]] = []
    logprobs: list[NDArray[Any]] = []
    edges, oldest, newest, start = [0], [-1], [-1], 0  # of runs of tokens, by turns unsampled and sampled
    for row, width in zip(rows, widths, strict=True):
        trace = row.trace
        before, after = len(trace.prompt_ids), width - len(trace.prompt_ids) - len(trace.response_ids)
        ids += trace.prompt_ids, trace.response_ids, pads[:after]
        mask += unmasked[:before], trace.loss_mask, unmasked[:after]
        logprobs += zeros[:before], trace.response_logprobs, zeros[:after]
        turns, response = spans(trace.loss_mask.astype(np.bool_)), start + before
        edges += [response + edge for turn in turns for edge in turn]
        oldest += _with_gaps(trace.policy_versions, len(turns))
        newest += _with_gaps(trace.last_policy_versions, len(turns))
        start += width
    lengths = np.diff([*edges, start])
    return {
        "input_ids": np.concatenate(ids, dtype=np.int64),
        "loss_mask": np.concatenate(mask, dtype=np.int64),
        "logprobs": np.concatenate(logprobs, dtype=np.float32),
        "policy_versions": _runs(oldest, lengths),
        "last_policy_versions": _runs(newest, lengths),
    }


def _optional(rows: Sequence[_Row], widths: Sequence[int], layout: Layout) -> Arrays:
    arrays = {kind.name: by_token(kind, [row.trace for row in rows], widths) for kind in layout.extras}
    return arrays | ({"turn_rewards": _on_last_tokens(rows, widths)} if layout.turn_rewards else {})


def _on_last_tokens(rows: Sequence[_Row], widths: Sequence[int]) -> NDArray[np.float32]:
    rewards = np.zeros(sum(widths), np.float32)
    for row, start in zip(rows, accumulate(widths, initial=0), strict=False):
        for (_, end), reward in zip(spans(row.trace.loss_mask.astype(np.bool_)), row.turn_rewards, strict=False):
            rewards[start + len(row.trace.prompt_ids) + end - 1] = reward or 0.0
    return rewards


def _with_gaps(versions: list[int], turns: int) -> list[int]:
    """Each span's version, and -1 for the tokens after it. It is all -1 if they do not match one to one."""
    values = [-1] * (2 * turns)
    if len(versions) == turns:
        values[::2] = versions
    return values


def _runs(values: Sequence[int], lengths: ArrayLike) -> NDArray[np.int64]:
    return np.repeat(np.array(values, np.int64), np.asarray(lengths))

"""The gates on one trace's ids, mask and logprobs, whatever its source.

On arrays of this size numpy's calls cost more than their work, so there are few, and `argmin` stands for `min`.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from rollbook.schemas.events import Trace
from rollbook.schemas.sections.gates import GateConfig

# What a mask holds for a JSON value that is no byte. `true` and 1.0 are faults too, but gsj counts them as sampled.
NOT_BINARY, LIKE_ONE = 254, 255


def where(code: str, faulty: NDArray[np.bool_]) -> Iterator[str]:
    if count := np.count_nonzero(faulty):
        yield f"{code}:first={faulty.argmax()}:count={count}"


def sampled(trace: Trace) -> NDArray[np.bool_]:
    mask = trace.loss_mask
    return mask.view(np.bool_) if _is_binary(mask) else np.isin(mask, (1, LIKE_ONE))


def _is_binary(mask: NDArray[np.uint8]) -> bool:
    return not len(mask) or mask.item(mask.argmax()) <= 1


def spans(is_sampled: NDArray[np.bool_]) -> list[tuple[int, int]]:
    """The start and end of each turn in `response_ids`."""
    flags, found, end = is_sampled.tobytes() + b"\0", [], 0
    while (start := flags.find(1, end)) >= 0:
        found.append((start, end := flags.index(0, start)))
    return found


def has_sound_ids(ids: NDArray[np.int32]) -> bool:
    return bool(len(ids)) and ids.item(ids.argmin()) >= 0


def extremes(logprobs: NDArray[np.float32]) -> tuple[float, float]:
    """Both are NaN if any value is."""
    return (logprobs.item(logprobs.argmin()), logprobs.item(logprobs.argmax())) if len(logprobs) else (0.0, 0.0)


def logprob_findings(
    trace: Trace, is_sampled: NDArray[np.bool_], settings: GateConfig, *, has_logprobs: bool, is_greedy: bool = False
) -> Iterator[str]:
    length, mask, logprobs = len(trace.response_ids), trace.loss_mask, trace.response_logprobs
    if length and not len(mask):
        yield "LP7:empty_loss_mask"
    if len(mask) and len(mask) != length:
        yield f"LP8:loss_mask_length_ne_response_ids:{len(mask)}!={length}"
    if not _is_binary(mask):
        yield from where("LP9:loss_mask_value_not_binary", mask > 1)
    total = np.count_nonzero(is_sampled)
    if not has_logprobs:
        if total or (length and not len(mask)):
            yield "LP1:response_logprobs_absent"
        return
    if len(logprobs) != length:
        yield f"LP2:response_logprobs_length_ne_response_ids:{len(logprobs)}!={length}"
    both = min(len(mask), len(logprobs))
    lowest, highest = extremes(logprobs)
    if not settings.sentinel_logprob < lowest <= highest <= 0:
        finite = np.isfinite(logprobs)
        sentinels = finite & (logprobs <= settings.sentinel_logprob)
        yield from where("LP3:sentinel_logprob_at_mask1", is_sampled[:both] & sentinels[:both])
        yield from where("LP4:nonfinite_logprob", ~finite)
        yield from where("LP5:positive_logprob", finite & (logprobs > 0))
    if total and not is_greedy:
        zeros = np.count_nonzero(is_sampled[:both] & (logprobs[:both] == 0))
        if zeros / total > settings.max_zero_logprob_rate:
            yield f"LP6:zero_logprob_rate_at_mask1:{zeros}/{total}>{settings.max_zero_logprob_rate}"


def turn_openings(trace: Trace, turns: Sequence[tuple[int, int]]) -> Iterator[NDArray[np.int32]]:
    """For each turn, the ids between it and the turn before."""
    before = 0
    for start, end in turns:
        between = trace.response_ids[before:start]
        yield between if before else np.concatenate([trace.prompt_ids, between]) if start else trace.prompt_ids
        before = end


def tail_findings(trace: Trace, is_sampled: NDArray[np.bool_], tails: tuple[bytes, ...]) -> Iterator[str]:
    """Each of `turn_openings` must end in a tail. They are compared in place, as bytes."""
    ids, size = trace.prompt_ids.tobytes() + trace.response_ids.tobytes(), trace.response_ids.itemsize
    faulty, response, before = [], trace.prompt_ids.nbytes, 0
    for turn, (start, end) in enumerate(spans(is_sampled), 1):
        if not ids.endswith(tails, before, response + start * size):
            faulty.append(turn)
        before = response + end * size
    if faulty[:1] == [1]:
        yield "G6:prompt_suffix_ne_tail_ids"
        del faulty[0]
    if faulty:
        yield f"G6:interstitial_ne_tail_ids:first={faulty[0]}:count={len(faulty)}"

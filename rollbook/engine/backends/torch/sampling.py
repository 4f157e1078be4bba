"""Draws one token from a row of logprobs, or ranks them."""

import numpy as np
from numpy.typing import NDArray

from rollbook.schemas.sections.model import Sampling


def draw(logprobs: NDArray[np.float32], sampling: Sampling, rng: np.random.Generator) -> int:
    """Applies temperature, then top-k, then top-p."""
    if sampling.temperature == 0:
        return int(logprobs.argmax())
    with np.errstate(over="ignore"):
        weights = np.exp((logprobs.astype(np.float64) - logprobs.max()) / sampling.temperature)
    if sampling.top_k is not None or sampling.top_p < 1:
        mass = np.sort(weights)[::-1][: sampling.top_k].cumsum()
        count = len(mass) if sampling.top_p == 1 else int(mass.searchsorted(sampling.top_p * mass[-1])) + 1
        weights *= _likeliest(logprobs, count)
    # A race of exponentials: unlike a search of the cumulative sum, it is rarely swayed by the rounding of a batch.
    return int((weights / rng.standard_exponential(len(weights))).argmax())


def ranked(logprobs: NDArray[np.float32], count: int) -> NDArray[np.intp]:
    """The ids of the `count` likeliest tokens, in that order."""
    ids = np.flatnonzero(_likeliest(logprobs, count))
    return ids[np.argsort(-logprobs[ids], kind="stable")]


def _likeliest(logprobs: NDArray[np.float32], count: int) -> NDArray[np.bool_]:
    """Marks exactly `count` tokens. Ties, which are common in 16 bits, go to the lower id."""
    least = np.partition(logprobs, -count)[-count]
    kept: NDArray[np.bool_] = logprobs > least
    kept[np.flatnonzero(logprobs == least)[: count - kept.sum()]] = True
    return kept

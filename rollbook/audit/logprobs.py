"""How far a sampler's logprob of one token is from what a row of logits gives it.

Top-k and top-p are not continuous: rounding decides whether a token at the edge is kept, and that moves every other
logprob by its whole share. So a processed logprob is held to the nearest of the cuts that rounding could explain.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rollbook.schemas.sections.model import Sampling

FAR = 1e4  # in place of an infinite difference


class Comparison(NamedTuple):
    recomputed: float
    difference: float


def compare(
    logits: NDArray[np.float32], token: int, recorded: float, processed_by: Sampling | None, rounding: float
) -> Comparison:
    """`processed_by` is None for a raw logprob. `rounding` is how far the sampler's logits may be from these."""
    sampling = processed_by or Sampling()
    temperature = sampling.temperature or 1.0
    with np.errstate(over="ignore"):
        scores = np.maximum((logits.astype(np.float64) - logits.max()) / temperature, -FAR)
    own = scores[token]
    if sampling.temperature and sampling.top_k is None and sampling.top_p == 1:
        recomputed = float(own - np.log(np.exp(scores).sum()))
        return Comparison(recomputed, abs(recomputed - recorded))

    ranked = np.sort(scores)[::-1]
    masses = np.exp(ranked).cumsum()
    fewest, most = _cuts(ranked, masses, sampling, min(rounding / temperature, 30))
    totals, edge = masses[fewest - 1 : most], ranked[most - 1]
    if not sampling.temperature:  # some servers then give 0, and some ignore top-k and top-p
        totals, edge = np.concatenate([totals, masses[[0, -1]]]), ranked[0]
    # A token beyond the edge is taken as lying on it, and is off by at least its distance from there.
    candidates = max(own, edge) - np.log(totals)
    recomputed = float(candidates[np.abs(candidates - recorded).argmin()])
    return Comparison(recomputed, max(abs(recomputed - recorded), float(edge - own)))


def _cuts(ranked: NDArray[np.float64], masses: NDArray[np.float64], sampling: Sampling, slack: float) -> list[int]:
    """The fewest and the most tokens that the sampler may have kept. Some keep every tie for the last of the top k."""
    k = min(sampling.top_k or len(ranked), len(ranked))
    counts = [k, int(np.count_nonzero(ranked >= ranked[k - 1] - slack))]
    if sampling.top_p == 1:
        return counts
    odds = sampling.top_p / (1 - sampling.top_p) * np.exp([-slack, slack])
    return [
        min(int(masses.searchsorted(share * masses[count - 1])) + 1, count)
        for share, count in zip(odds / (1 + odds), counts, strict=True)
    ]

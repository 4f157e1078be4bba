"""Ends a completion at a stop string that its server was not told of. No I/O."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import replace

from rollbook.engine.backends.base import Completion, Decode
from rollbook.schemas.extras import stored, values_of


def until_a_stop(completion: Completion, stops: Sequence[str], decode: Decode) -> Completion:
    """No token depends on later ones, so what is left is what a server that knew of all the `stops` would give."""

    def has_a_stop(count: int) -> bool:
        text = decode(completion.ids[:count])
        return any(stop in text for stop in stops)

    sampled = len(completion.ids)
    if not has_a_stop(sampled):
        return completion
    kept = bisect_left(range(sampled), True, lo=1, key=has_a_stop)
    extras = completion.extras and [
        stored(extra.name, values_of(extra)[: extra.shape[0] - (sampled - kept)]) for extra in completion.extras
    ]
    ids, logprobs = completion.ids[:kept], completion.logprobs[:kept]
    return replace(completion, ids=ids, logprobs=logprobs, finish_reason="stop_sequence", extras=extras)

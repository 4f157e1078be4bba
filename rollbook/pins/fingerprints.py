"""Hashes of what a trainer is given. They depend on tokens alone, so a repeat shows whatever it is called."""

import hashlib
from collections.abc import Iterable

from rollbook.schemas.events import Trace


def episode_fingerprint(traces: Iterable[Trace]) -> str:
    digest = hashlib.sha256()
    for trace in traces:
        for array in (trace.prompt_ids, trace.response_ids, trace.loss_mask):
            digest.update(len(array).to_bytes(8, "little"))
            digest.update(array.data)
    return digest.hexdigest()[:16]


def batch_fingerprint(episode_fingerprints: Iterable[str]) -> str:
    """The same episodes in another order are the same batch."""
    return hashlib.sha256("".join(sorted(episode_fingerprints)).encode()).hexdigest()[:16]

"""The gates on a trace's per-token extras."""

from collections.abc import Iterator, Mapping
from functools import lru_cache

import numpy as np

from rollbook.schemas import extras
from rollbook.schemas.events import TokenArray, Trace
from rollbook.schemas.extras import ROUTED_EXPERTS, TOP_IDS, TOP_LOGPROBS
from rollbook.schemas.files.text import object_in


@lru_cache(64)
def asked_for(sampling_json: str) -> Mapping[str, object]:
    """Their names, each with its width where the settings tell that."""
    sampling = object_in(sampling_json) or {}
    count = sampling.get("top_logprobs")
    asked = {TOP_IDS: count, TOP_LOGPROBS: count} if count else {}
    return asked | ({ROUTED_EXPERTS: None} if sampling.get("routed_experts") else {})


def extra_findings(trace: Trace, asked: Mapping[str, object]) -> Iterator[str]:
    names = [extra.name for extra in trace.extras or ()]
    yield from (f"EX1:missing_evidence:{name}" for name in asked if name not in names)
    tokens, sampled = len(trace.prompt_ids) + len(trace.response_ids), int(np.count_nonzero(trace.loss_mask))
    for extra in trace.extras or ():
        if extra.name not in asked or names.count(extra.name) > 1:
            yield f"EX2:extra_not_asked_for:{extra.name:.60}"
        elif not extras.fits(extra, tokens, sampled) or asked[extra.name] not in (None, extra.shape[1]):
            yield f"EX3:extra_shape_ne_tokens:{extra.name}"
        elif not _has_sound_values(extra):
            yield f"EX4:extra_value_out_of_range:{extra.name}"


def _has_sound_values(extra: TokenArray) -> bool:
    values = extras.values_of(extra)
    if extra.name != TOP_LOGPROBS:
        return bool(values.min() >= 0)
    return bool(extras.IMPOSSIBLE <= values.min() <= values.max() <= 0 and (values[:, 1:] <= values[:, :-1]).all())

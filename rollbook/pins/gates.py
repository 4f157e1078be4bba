"""The gates. The validator and the trainer's client run these same functions, and missing evidence is a finding.

A finding is `ID:slug[:detail]`, in gsj's spelling, because users grep for them.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from rollbook.schemas.config import GateConfig
from rollbook.schemas.events import Callback, Trace

SENTINEL_LOGPROB = -9000.0
ALLOWED_FINISH_REASONS = ("stop", "tool_calls", "stop_sequence", "length")


def judge(callback: Callback, settings: GateConfig) -> list[str]:
    """An episode's findings. It is accepted if there are none."""
    findings = list(_admission(callback))
    for trace in callback.traces:
        findings += _trace(trace, settings)
    findings += _page_cutoff(callback)
    return list(dict.fromkeys(findings))


def _admission(callback: Callback) -> Iterator[str]:
    if callback.outcome.status != "COMPLETED":
        yield f"ADM1:status_not_completed:{callback.outcome.status}"
    if not callback.traces:
        yield "ADM4:no_traces"
    if callback.outcome.split not in ("train", "eval"):
        yield f"TR3:split_not_train_or_eval:{callback.outcome.split}"


def _where(code: str, faulty: NDArray[np.bool_]) -> Iterator[str]:
    if faulty.any():
        yield f"{code}:first={faulty.argmax()}:count={np.count_nonzero(faulty)}"


def _trace(trace: Trace, settings: GateConfig) -> Iterator[str]:
    ids, mask, logprobs = trace.response_ids, trace.loss_mask, trace.response_logprobs
    if not len(trace.prompt_ids) or trace.prompt_ids.min() < 0 or ids.min(initial=0) < 0:
        yield "ADM5:malformed_trace"
    if not len(logprobs):
        yield "LP1:response_logprobs_absent"
    elif len(logprobs) != len(ids):
        yield f"LP2:response_logprobs_length_ne_response_ids:{len(logprobs)}!={len(ids)}"

    trainable = mask == 1
    aligned = len(mask) == len(logprobs)
    finite = np.isfinite(logprobs)
    if aligned:
        yield from _where("LP3:sentinel_logprob_at_mask1", trainable & finite & (logprobs <= SENTINEL_LOGPROB))
    yield from _where("LP4:nonfinite_logprob", ~finite)
    yield from _where("LP5:positive_logprob", finite & (logprobs > 0))
    if aligned:
        zeros, total = np.count_nonzero(trainable & (logprobs == 0)), np.count_nonzero(trainable)
        if zeros > settings.max_zero_logprob_rate * total:
            yield f"LP6:zero_logprob_rate_at_mask1:{zeros}/{total}>{settings.max_zero_logprob_rate}"

    if not mask.any():
        yield "LP7:empty_loss_mask"
    if len(mask) and len(mask) != len(ids):
        yield f"LP8:loss_mask_length_ne_response_ids:{len(mask)}!={len(ids)}"
    yield from _where("LP9:loss_mask_value_not_binary", mask > 1)
    if trace.finish_reason not in ALLOWED_FINISH_REASONS:
        yield f"TR1:finish_reason_not_allowed:{trace.finish_reason}"


def _page_cutoff(callback: Callback) -> Iterator[str]:
    timestep, workspace = callback.outcome.timestep, callback.workspace
    if callback.outcome.case_id is None and workspace is None:
        return
    if timestep is None:
        yield "G5:missing_evidence:timestep"
    if workspace is None:
        yield "G5:missing_evidence:workspace"
    if timestep is None or workspace is None:
        return
    for page in workspace.searched_pages:
        if page > timestep:
            yield f"G5:search_page_gt_timestep:{page}>{timestep}"
    if workspace.first_page != 1 or workspace.page_count != workspace.last_page:
        yield f"G5:checkout_pages_not_contiguous:{workspace.first_page}-{workspace.last_page}/{workspace.page_count}"
    if workspace.last_page != timestep:
        yield f"G5:checkout_max_page_ne_timestep:{workspace.last_page}!={timestep}"

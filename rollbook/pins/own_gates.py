"""The gates on an episode that Rollbook ran."""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from rollbook.pins import pages, tokens
from rollbook.pins.approved import Claim, Pins
from rollbook.pins.extra_gates import asked_for, extra_findings
from rollbook.pins.hashes import NO_SYSTEM_PROMPT, NO_TOOLS, UNHASHABLE
from rollbook.pins.steps import trace_checksum
from rollbook.schemas.events import Callback, Evidence, Trace
from rollbook.schemas.files.text import object_in
from rollbook.schemas.sections.gates import GateConfig

# Having none is a choice like any other, and can be approved. Where it is not, gsj has a code for it.
ABSENCES = {
    ("system_prompt_hash", NO_SYSTEM_PROMPT): "G2:missing_evidence:system_prompt",
    ("tool_roster_hash", NO_TOOLS): "G3:missing_evidence:tools",
}
_LARGEST_FLOAT32 = float(np.finfo(np.float32).max)
_NOTHING_RECORDED = (
    "G3:missing_evidence:tools",
    "G2:missing_evidence:system_prompt",
    "G1:missing_evidence:prompt_source",
    "G7:missing_evidence:settings",
    "G4:missing_evidence:tokenizer",
    "G4:missing_evidence:chat_template",
)


def own_findings(callback: Callback, settings: GateConfig, pins: Pins | None) -> list[str]:
    findings, extras = [*_admission(callback)], asked_for(callback.sampling_json)
    for trace in callback.traces:
        findings += _trace(trace, settings, pins, _is_greedy(callback.sampling_json))
        if extras or trace.extras:
            findings += extra_findings(trace, extras)
    if (turn_rewards := callback.outcome.turn_rewards) is not None and callback.outcome.status == "COMPLETED":
        findings += _turn_rewards(turn_rewards, callback.traces)
    findings += _page_cutoff(callback)
    if pins is not None:
        findings += _approvals(callback, pins)
    if evidence := callback.evidence:  # which episodes from before there were pins lack
        findings += _against_steps(callback.traces, evidence.step_checksums)
        is_offered = any(shown.tools != NO_TOOLS for shown in evidence.traces)
        if settings.reject_toolless_roster and is_offered and not callback.outcome.tool_calls:
            findings.append("H41:roster_offered_zero_tool_calls")
    return [finding for finding in dict.fromkeys(findings) if not settings.skips(finding)]


def own_claims(callback: Callback, evidence: Evidence) -> Iterator[Claim]:
    """What must be approved, but for the tails, which are compared with the ids themselves."""
    return map(Claim._make, _claimed(callback, evidence))


def _claimed(callback: Callback, evidence: Evidence) -> Iterator[tuple[str, str, str | None]]:
    """Plain tuples, since making a `Claim` costs more than judging it."""
    for shown in evidence.traces:
        yield "tool_roster_hash", shown.tools, None
        for prompt in shown.system_prompts or [NO_SYSTEM_PROMPT]:
            yield "system_prompt_hash", prompt, None
    if evidence.skill_card is not None:
        yield "skill_card_hash", evidence.skill_card, None
    for settings in evidence.settings:
        yield "settings_hash", settings, None
    yield "tokenizer_hash", evidence.tokenizer, None
    yield "chat_template_hash", evidence.chat_template, None
    yield sampling_claim(callback.sampling_json)
    yield "logprob_mode", callback.logprob_mode, None
    if evidence.corpus is not None:
        yield "corpus_hash", evidence.corpus, None


@lru_cache(64)
def sampling_claim(sampling_json: str) -> Claim:
    """Without unset values, so that a new setting leaves the hash as it was."""
    if (sampling := object_in(sampling_json)) is None:
        return Claim("sampling_hash", UNHASHABLE)
    return Claim.of_json("sampling_hash", {name: value for name, value in sampling.items() if value is not None})


@lru_cache(64)
def _is_greedy(sampling_json: str) -> bool:
    sampling = object_in(sampling_json) or {}
    return sampling.get("temperature") == 0 or sampling.get("top_k") == 1


def _admission(callback: Callback) -> Iterator[str]:
    if callback.outcome.status != "COMPLETED":
        yield f"ADM1:status_not_completed:{callback.outcome.status}"
    if not callback.traces:
        yield "ADM4:no_traces"
    if callback.outcome.split not in ("train", "eval"):
        yield f"TR3:split_not_train_or_eval:{callback.outcome.split}"


def _trace(trace: Trace, settings: GateConfig, pins: Pins | None, is_greedy: bool) -> Iterator[str]:
    if not tokens.has_sound_ids(trace.prompt_ids) or (len(ids := trace.response_ids) and not tokens.has_sound_ids(ids)):
        yield "ADM5:malformed_trace"
    if not np.count_nonzero(trace.loss_mask):
        yield "LP7:empty_loss_mask"
    is_sampled, has_logprobs = tokens.sampled(trace), bool(len(trace.response_logprobs))
    yield from tokens.logprob_findings(trace, is_sampled, settings, has_logprobs=has_logprobs, is_greedy=is_greedy)
    if trace.finish_reason not in settings.finish_reasons:
        yield f"TR1:finish_reason_not_allowed:{trace.finish_reason}"
    if pins is not None:
        yield from tokens.tail_findings(trace, is_sampled, pins.tails)


def _turn_rewards(rewards: list[float | None], traces: list[Trace]) -> Iterator[str]:
    turns = sum(len(tokens.spans(tokens.sampled(trace))) for trace in traces)
    if len(rewards) != turns:
        yield f"RW1:turn_rewards_length_ne_spans:{len(rewards)}!={turns}"
    unfit = [not abs(reward or 0.0) <= _LARGEST_FLOAT32 for reward in rewards]  # NaN too
    if any(unfit):
        yield from tokens.where("RW2:nonfinite_turn_reward", np.array(unfit))


def _page_cutoff(callback: Callback) -> Iterator[str]:
    timestep, workspace = callback.outcome.timestep, callback.workspace
    if callback.outcome.case_id is None and workspace is None:
        return
    if timestep is None:
        yield "G5:missing_evidence:timestep"
    if workspace is None:
        yield "G5:missing_evidence:workspace"
    if timestep is not None and workspace is not None:
        yield from pages.later_pages(workspace.searched_pages, timestep)
        yield from pages.gaps(workspace.first_page, workspace.last_page, workspace.page_count)
        yield from pages.wrong_end(workspace.last_page, timestep)


def _approvals(callback: Callback, pins: Pins) -> Iterator[str]:
    if (evidence := callback.evidence) is None:
        yield from _NOTHING_RECORDED
        return
    if len(evidence.traces) != len(callback.traces):
        yield from _NOTHING_RECORDED[:2]
    if evidence.prompt_source != "free" and evidence.skill_card is None:
        yield "G1:missing_evidence:skill_card_hash"
    if not evidence.settings:
        yield "G7:missing_evidence:settings"
    if callback.outcome.case_id is not None and evidence.corpus is None:
        yield "G9:missing_evidence:corpus"
    for key, value, _ in _claimed(callback, evidence):
        if not pins.approves(key, value):
            yield ABSENCES.get((key, value)) or next(pins.unapproved(key, value))


def _against_steps(traces: list[Trace], checksums: list[int]) -> Iterator[str]:
    if traces and not checksums:
        yield "ST1:missing_evidence:steps"
    elif len(traces) != len(checksums):
        yield f"ST1:trace_count_ne_steps:{len(traces)}!={len(checksums)}"
    elif (found := list(map(trace_checksum, traces))) != checksums:
        yield from tokens.where("ST1:trace_ne_steps", np.array([*map(int.__ne__, found, checksums)]))

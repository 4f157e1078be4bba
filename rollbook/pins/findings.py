"""Every finding that the gates give, and what can be told from its spelling, `ID:slug[:detail]`."""

from typing import Literal, NamedTuple


class Meaning(NamedTuple):
    cause: str
    remedy: str
    only: Literal["Rollbook", "Polar"] | None = None  # whose episodes can have it, if not everyone's


_APPROVE = "Read `pins diff`. If the change is meant, `pins approve` and `revalidate`."
_MEND_SAMPLER = "Check the model server with `doctor`."
_MEND_SENDER = "Mend what wrote the trace."
_MEND_HARNESS = "Mend the harness, or skip the code."
_MEND_WORKSPACE = "Check the corpus with `corpus validate`, or the harness's checkout."
_MEND_EXTRAS = "Mend the back end, or turn the extra off in `sampling`."
_STATE_IT = "Have the harness state it, or skip the code."
_SUSPECT_LOG = "Look for lost or altered records, with `doctor`."

CODES = {
    "ADM1:status_not_completed": Meaning("The episode failed.", "Read its `end_reason` and `error`, with `show`."),
    "ADM2:builder_findings_present": Meaning(
        "gsj's builder reported findings, which follow this one.", "Read those.", "Polar"
    ),
    "ADM3:trajectory_missing": Meaning("The result has no trajectory.", "Read Polar's log.", "Polar"),
    "ADM4:no_traces": Meaning("Nothing was sampled.", "Read its `error`, with `show`."),
    "ADM5:malformed_trace": Meaning(
        "A trace is no object, its prompt is empty, an id is no token id, or its reward is no number.", _MEND_SENDER
    ),
    "LP1:response_logprobs_absent": Meaning("It has sampled tokens and no logprobs.", _MEND_SAMPLER),
    "LP2:response_logprobs_length_ne_response_ids": Meaning("There is not one logprob for each id.", _MEND_SENDER),
    "LP3:sentinel_logprob_at_mask1": Meaning(
        "A trainable logprob is a placeholder: `gates.sentinel_logprob` or less.", _MEND_SAMPLER
    ),
    "LP4:nonfinite_logprob": Meaning("A logprob is NaN, infinite or no number.", _MEND_SAMPLER),
    "LP5:positive_logprob": Meaning("A logprob is above 0.", _MEND_SAMPLER),
    "LP6:zero_logprob_rate_at_mask1": Meaning(
        "Too many trainable logprobs are exactly 0. Rollbook's greedy episodes are exempt.",
        "A small `top_p` or temperature gives true zeros in processed logprobs: raise `gates.max_zero_logprob_rate`.",
    ),
    "LP7:empty_loss_mask": Meaning("No token is marked as sampled.", _MEND_SENDER),
    "LP8:loss_mask_length_ne_response_ids": Meaning("There is not one mask value for each id.", _MEND_SENDER),
    "LP9:loss_mask_value_not_binary": Meaning("A mask value is not 0 or 1. Nor is `true`.", _MEND_SENDER),
    "TR1:finish_reason_not_allowed": Meaning(
        "Sampling stopped for a reason outside `gates.finish_reasons`.", "Find out why, or add it there."
    ),
    "TR2:reasoning_loss_mask_masked_tokens": Meaning("Polar masked reasoning tokens.", _MEND_HARNESS, "Polar"),
    "TR3:split_not_train_or_eval": Meaning("Its split is neither `train` nor `eval`.", "Mend the task's `split`."),
    "G1:skill_card_hash_not_approved": Meaning(
        "The task's `prompt_source` is `skill:NAME`, and its text is not approved.", _APPROVE
    ),
    "G1:missing_evidence": Meaning("It has no `prompt_source`, or no hash of its skill card.", _STATE_IT),
    "G2:system_prompt_hash_not_approved": Meaning("A system message is not approved.", _APPROVE),
    "G2:missing_evidence": Meaning("It has no system message.", "Approve having none. For Polar, skip the code."),
    "G3:tool_roster_hash_not_approved": Meaning("The list of tools is not approved.", _APPROVE),
    "G3:missing_evidence": Meaning("It has no tools.", "Approve having none. For Polar, skip the code."),
    "G4:tokenizer_hash_not_approved": Meaning("The tokeniser is not approved.", _APPROVE, "Rollbook"),
    "G4:chat_template_hash_not_approved": Meaning("The chat template is not approved.", _APPROVE, "Rollbook"),
    "G4:missing_evidence": Meaning("It is from before there were pins.", "Judge it unpinned.", "Rollbook"),
    "G5:search_page_gt_timestep": Meaning(
        "A search of the case returned a later page.", "Mend the search. The episode has seen the future."
    ),
    "G5:checkout_pages_not_contiguous": Meaning("Its pages do not run from 1 without a gap.", _MEND_WORKSPACE),
    "G5:checkout_max_page_ne_timestep": Meaning("Its last page is not its timestep.", _MEND_WORKSPACE),
    "G5:checkout_history_posture": Meaning("Its clone is not shallow, or has a remote.", _MEND_HARNESS, "Polar"),
    "G5:workspace_branch_ne_timestep": Meaning("Its clone is not on `gates.polar.branch`.", _MEND_HARNESS, "Polar"),
    "G5:missing_evidence": Meaning("It has no timestep, or no record of its workspace.", _STATE_IT),
    "G6:prompt_suffix_ne_tail_ids": Meaning(
        "The first turn does not open with an approved generation prompt.", _APPROVE
    ),
    "G6:interstitial_ne_tail_ids": Meaning("A later turn does not. `first` counts turns from 1.", _APPROVE),
    "G6:missing_evidence": Meaning("A trace has no sampled turn.", _MEND_SENDER, "Polar"),
    "G7:settings_hash_not_approved": Meaning("The agent's settings are not approved.", _APPROVE),
    "G7:chains_total_ne_1": Meaning("Polar split the episode into several chains.", _MEND_HARNESS, "Polar"),
    "G7:chains_truncated": Meaning("Polar cut a chain short.", _MEND_HARNESS, "Polar"),
    "G7:completions_merged_ne_total": Meaning("Polar did not merge every completion.", _MEND_HARNESS, "Polar"),
    "G7:raw_completions_ne_total": Meaning("Polar dropped completions before merging.", _MEND_HARNESS, "Polar"),
    "G7:missing_evidence": Meaning("It has no settings, or lacks Polar's `reconstruction_stats`.", _STATE_IT),
    "G8:sampling_hash_not_approved": Meaning("The `sampling` section is not approved.", _APPROVE, "Rollbook"),
    "G8:logprob_mode_not_approved": Meaning(
        "Its logprobs are raw where processed ones are approved, or the other way round.", _APPROVE, "Rollbook"
    ),
    "G9:corpus_hash_not_approved": Meaning("The corpus of its case is not approved.", _APPROVE, "Rollbook"),
    "G9:missing_evidence": Meaning("It has a case, and no corpus's hash.", "Skip the code.", "Rollbook"),
    "ST1:trace_ne_steps": Meaning(
        "A trace is not what its step events add up to. `first` is that trace's number.", _SUSPECT_LOG, "Rollbook"
    ),
    "ST1:trace_count_ne_steps": Meaning("Its steps add up to another number of traces.", _SUSPECT_LOG, "Rollbook"),
    "ST1:missing_evidence": Meaning("It has traces and no steps.", _SUSPECT_LOG, "Rollbook"),
    "RW1:turn_rewards_length_ne_spans": Meaning("It has not one turn reward for each turn.", _MEND_SENDER, "Rollbook"),
    "RW2:nonfinite_turn_reward": Meaning(
        "A turn's reward is NaN, infinite or too large for a float32. `first` is the turn, from 0.",
        "Mend the reward or the environment.",
        "Rollbook",
    ),
    "EX1:missing_evidence": Meaning("A trace lacks an extra that `sampling` asks for.", _MEND_EXTRAS, "Rollbook"),
    "EX2:extra_not_asked_for": Meaning("It has another extra, or one twice.", "Mend the back end.", "Rollbook"),
    "EX3:extra_shape_ne_tokens": Meaning(
        "An extra's rows do not fit the tokens, or its width is not `sampling.top_logprobs`.", _MEND_EXTRAS, "Rollbook"
    ),
    "EX4:extra_value_out_of_range": Meaning(
        "An id is negative, or a top logprob is NaN, positive or out of order.", _MEND_EXTRAS, "Rollbook"
    ),
    "H41:roster_offered_zero_tool_calls": Meaning(
        "With `gates.reject_toolless_roster`: it had tools and called none.", "Check `tool_format` or the tool parser."
    ),
    "UG1:gate_raised": Meaning("A gate of your own raised, or returned a wrong type.", "Mend it, and `revalidate`."),
    "UG1:gate_timed_out": Meaning("A gate of your own ran past `gates.timeout`.", "Mend it, and `revalidate`."),
}


def code_of(finding: str) -> str:
    return ":".join(finding.split(":")[:2])


def is_unsound(finding: str) -> bool:
    """Whether the episode did not complete, or its arrays cannot be relied on."""
    return finding.startswith(("ADM", "LP", "RW", "EX"))

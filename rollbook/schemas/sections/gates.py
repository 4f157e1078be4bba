"""The `gates` section: the rules that belong to one corpus or agent."""

import re
from typing import Annotated

from pydantic import AfterValidator, Field

from rollbook.schemas.errors import did_you_mean
from rollbook.schemas.sections.base import Seconds, Section, names_code

# The other gates guard what every trainer relies on.
SKIPPABLE = (
    "G1:skill_card_hash_not_approved",
    "G1:missing_evidence",
    "G2:system_prompt_hash_not_approved",
    "G2:missing_evidence",
    "G3:tool_roster_hash_not_approved",
    "G3:missing_evidence",
    "G4:tokenizer_hash_not_approved",
    "G4:chat_template_hash_not_approved",
    "G4:missing_evidence",
    "G5:search_page_gt_timestep",
    "G5:checkout_history_posture",
    "G5:checkout_pages_not_contiguous",
    "G5:workspace_branch_ne_timestep",
    "G5:checkout_max_page_ne_timestep",
    "G5:missing_evidence:timestep",
    "G5:missing_evidence:workspace",
    "G6:prompt_suffix_ne_tail_ids",
    "G6:interstitial_ne_tail_ids",
    "G7:settings_hash_not_approved",
    "G7:chains_total_ne_1",
    "G7:chains_truncated",
    "G7:completions_merged_ne_total",
    "G7:raw_completions_ne_total",
    "G7:missing_evidence:settings",
    "G7:missing_evidence:reconstruction_stats",
    "G8:sampling_hash_not_approved",
    "G8:logprob_mode_not_approved",
    "G9:corpus_hash_not_approved",
    "G9:missing_evidence",
    "TR2:reasoning_loss_mask_masked_tokens",
)


def falls_under(finding: str, code: str) -> bool:
    """`code` is a gate's id, or more of a finding's start."""
    return finding == code or finding.startswith((f"{code}:", f"{code}."))


def _skippable(code: str) -> str:
    if not any(falls_under(known, code) for known in SKIPPABLE):
        hint = did_you_mean(code, SKIPPABLE)
        raise ValueError(f"should be one of G1 to G9 or TR2, or one of their codes, not {code!r:.60}{hint}")
    return code


def _function(reference: str) -> str:
    if not names_code(reference):
        raise ValueError(f"should be module:function, not {reference!r:.60}")
    return reference


def _page_pattern(pattern: str) -> str:
    try:
        groups = re.compile(pattern).groups
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"is no regular expression: {error}") from None
    if groups != 1:
        raise ValueError("should have one group, around the page's number")
    return pattern


Skipped = list[Annotated[str, AfterValidator(_skippable)]]


class PolarRules(Section):
    """The defaults are gsj's."""

    search_tools: list[str] = ["mcp_gsj_search_case"]
    """Tools whose results must not name a later page."""
    status_tools: list[str] = ["mcp_gsj_case_status"]
    """Tools whose result gives the timestep, if the metadata does not."""
    page_patterns: list[Annotated[str, AfterValidator(_page_pattern)]] = [
        r'"page"\s*:\s*(\d+)',
        r"md/page_(\d{4})\.md",
    ]
    """How a result names a page: regular expressions with one group, around its number."""
    branch: str = "timestep-{timestep}"
    """The branch that the workspace must be on."""
    workspace_key: str = "gsj_workspace"
    """Where a trace's metadata describes its workspace."""
    settings_key: str = "gsj_settings"
    """Where a trace's metadata has the agent's settings."""
    skip: Skipped = []
    """As `gates.skip`, for Polar's results alone."""


class GateConfig(Section):
    max_zero_logprob_rate: Annotated[float, Field(ge=0, le=1)] = 0.25
    """LP6's limit on the share of trainable logprobs that are exactly 0. Healthy bf16 traces reach 0.14."""
    sentinel_logprob: Annotated[float, Field(lt=0, ge=-1e38)] = -9000.0
    """LP3 takes a trainable logprob at or below this for a placeholder."""
    finish_reasons: list[str] = ["stop", "tool_calls", "stop_sequence", "length"]
    """What TR1 allows."""
    reject_toolless_roster: bool = False
    """Turns H41 on, which quarantines an episode that had tools and called none."""
    skip: Skipped = []
    """Gates (`G9`) or codes (`G7:chains_total_ne_1`) to leave out, of G1 to G9 and TR2. Verdicts record them."""
    custom: list[Annotated[str, AfterValidator(_function)]] = []
    """Gates of your own: functions of an episode that return a finding, a list of them, or None."""
    timeout: Seconds = 60.0
    """Seconds that each of those may take."""
    polar: PolarRules = PolarRules()
    """How the evidence is read from Polar's results. The defaults fit gsj's harness."""

    def skips(self, finding: str, *, from_polar: bool = False) -> bool:
        return any(falls_under(finding, code) for code in (*self.skip, *(self.polar.skip if from_polar else ())))

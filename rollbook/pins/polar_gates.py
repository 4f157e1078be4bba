"""The gates on a result that Polar made. Codes, details and their order are gsj's."""

from collections.abc import Iterator

from rollbook.pins import pages, tokens
from rollbook.pins import polar_reading as read
from rollbook.pins.approved import Pins
from rollbook.pins.hashes import json_hash, text_hash
from rollbook.pins.polar_reading import Json, is_integer, list_at, object_at, spelt
from rollbook.schemas.events import Trace
from rollbook.schemas.sections.gates import GateConfig, PolarRules

_STATS = (
    "chains_total",
    "chains_reconstructed_truncated",
    "completions_total",
    "completions_merged",
    "raw_completions_total",
)


def polar_findings(result: Json, settings: GateConfig, pins: Pins | None) -> list[str]:
    findings, unusable = [*_admission(result)], list[str]()
    if isinstance(trajectory := result.get("trajectory"), dict):
        findings += _reconstruction(object_at(trajectory, "metadata", "reconstruction_stats"))
        if trajectory.get("status") in ("TIMEOUT", "ERROR"):
            unusable.append(f"ADM1:status_not_completed:{trajectory['status']}")
        for trace in list_at(trajectory, "traces"):
            if isinstance(trace, dict):
                arrays = read.arrays_of(trace)
                findings += _trace(trace, arrays, settings, pins)
                unusable += _unusable(trace, arrays)
            else:
                findings.append("ADM5:malformed_trace")
    # gsj does not look for what is `unusable`. Whatever it does refuse has its findings and no more.
    return [finding for finding in findings if not settings.skips(finding, from_polar=True)] or unusable


def _unusable(trace: Json, arrays: Trace) -> Iterator[str]:
    is_sound = {
        "prompt_ids": tokens.has_sound_ids(arrays.prompt_ids),
        "response_ids": tokens.has_sound_ids(arrays.response_ids),
        "loss_mask": arrays.loss_mask.any(),
        "reward": read.has_sound_reward(trace),
    }
    return (f"ADM5:malformed_trace:{field}" for field in is_sound if not is_sound[field])


def _admission(result: Json) -> Iterator[str]:
    if result.get("status") != "COMPLETED":
        yield f"ADM1:status_not_completed:{spelt(result.get('status'))}"
    if not isinstance(trajectory := result.get("trajectory"), dict):
        yield "ADM3:trajectory_missing"
        return
    if reported := object_at(trajectory, "metadata", "gsj_validation").get("findings"):
        reported = reported if isinstance(reported, list) else [reported]
        yield f"ADM2:builder_findings_present:{len(reported)}"
        yield from map(spelt, reported)
    if not list_at(trajectory, "traces"):
        yield "ADM4:no_traces"


def _reconstruction(stats: Json) -> Iterator[str]:
    if lacking := next((name for name in _STATS if not is_integer(stats.get(name))), None):
        yield "G7:missing_evidence:reconstruction_stats" + (f".{lacking}" if stats else "")
        return
    chains, truncated, total, merged, raw = (spelt(stats[name]) for name in _STATS)
    if chains != "1":
        yield f"G7:chains_total_ne_1:{chains}"
    if truncated != "0":
        yield f"G7:chains_truncated:{truncated}"
    if merged != total:
        yield f"G7:completions_merged_ne_total:{merged}!={total}"
    if raw != total:
        yield f"G7:raw_completions_ne_total:{raw}!={total}"


def _trace(trace: Json, arrays: Trace, settings: GateConfig, pins: Pins | None) -> Iterator[str]:
    is_sampled, has_logprobs = tokens.sampled(arrays), isinstance(trace.get("response_logprobs"), list)
    yield from tokens.logprob_findings(arrays, is_sampled, settings, has_logprobs=has_logprobs)
    yield from _tripwires(trace, settings)
    yield from _page_cutoff(trace, settings.polar)
    yield from _approvals(trace, settings.polar, pins)
    if not is_sampled.any():
        yield "G6:missing_evidence:turns"
    elif pins is not None:
        yield from tokens.tail_findings(arrays, is_sampled, pins.tails)
    has_calls = any(list_at(message, "tool_calls") for message in read.messages_of(trace))
    if settings.reject_toolless_roster and list_at(trace, "tools") and not has_calls:
        yield "H41:roster_offered_zero_tool_calls"


def _tripwires(trace: Json, settings: GateConfig) -> Iterator[str]:
    metadata = object_at(trace, "metadata")
    if trace.get("finish_reason") not in settings.finish_reasons:
        yield f"TR1:finish_reason_not_allowed:{spelt(trace.get('finish_reason'))}"
    if metadata.get("split", "train") not in ("train", "eval"):
        yield f"TR3:split_not_train_or_eval:{spelt(metadata['split'])}"
    if (masked := object_at(metadata, "reasoning_loss_mask").get("masked_tokens")) not in (None, 0, "0", ""):
        yield f"TR2:reasoning_loss_mask_masked_tokens:{spelt(masked)}"


def _page_cutoff(trace: Json, rules: PolarRules) -> Iterator[str]:
    if (timestep := read.timestep_of(trace, rules)) is None:
        yield "G5:missing_evidence:timestep"
    else:
        yield from pages.later_pages(read.searched_pages(trace, rules), timestep)
    if not (workspace := object_at(trace, "metadata", rules.workspace_key)):
        yield "G5:missing_evidence:workspace"
        return
    shallow, remotes = workspace.get("shallow"), workspace.get("remotes")
    if shallow is not True or remotes is False or remotes != 0:
        yield f"G5:checkout_history_posture:shallow={spelt(shallow)},remotes={spelt(remotes)}"
    counted = object_at(workspace, "pages")
    if not all(is_integer(counted.get(name)) for name in ("min", "max", "count")):
        yield "G5:missing_evidence:workspace.pages"
        return
    yield from pages.gaps(counted["min"], counted["max"], counted["count"])
    if timestep is not None:
        if workspace.get("branch") != (branch := rules.branch.replace("{timestep}", str(timestep))):
            yield f"G5:workspace_branch_ne_timestep:{spelt(workspace.get('branch'))}!={branch}"
        yield from pages.wrong_end(counted["max"], timestep)


def _approvals(trace: Json, rules: PolarRules, pins: Pins | None) -> Iterator[str]:
    """Missing evidence is a finding with or without pins."""

    def held(key: str, values: list[str], if_none: str) -> Iterator[str]:
        if not values:
            yield if_none
        elif pins is not None:
            yield from (finding for value in values for finding in pins.unapproved(key, value))

    metadata, tools = object_at(trace, "metadata"), list_at(trace, "tools")
    yield from held("tool_roster_hash", [json_hash(tools)] if tools else [], "G3:missing_evidence:tools")
    prompts = [text_hash(prompt) for prompt in read.system_prompts(trace)]
    yield from held("system_prompt_hash", prompts, "G2:missing_evidence:system_prompt")
    if read.names_skill(source := metadata.get("prompt_source")):
        card = metadata.get("skill_card_hash")
        cards = [spelt(card)] if card and isinstance(card, str) else []
        yield from held("skill_card_hash", cards, "G1:missing_evidence:skill_card_hash")
    elif source != "free":
        yield "G1:missing_evidence:prompt_source"
    echoed = object_at(metadata, rules.settings_key)
    yield from held("settings_hash", [json_hash(echoed)] if echoed else [], "G7:missing_evidence:settings")

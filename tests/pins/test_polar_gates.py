import json
import math
from random import Random

import pytest

from rollbook.pins.gates import judge, judge_result
from rollbook.pins.received import Seat, received_callback
from rollbook.schemas import codec
from rollbook.schemas.sections.gates import SKIPPABLE, GateConfig, falls_under
from tests.support.mutations import GONE, any_json, changed, fields

TRACE, STATS = "trajectory.traces.0", "trajectory.metadata.reconstruction_stats"
META, WORKSPACE = f"{TRACE}.metadata", f"{TRACE}.metadata.gsj_workspace"
LOGPROBS, SEARCH_RESULT = f"{TRACE}.response_logprobs", f"{TRACE}.response_messages.1.content"
ARRAYS = ("prompt_ids", "response_ids", "loss_mask", "response_logprobs")
SHA_OF_X = "2d711642b726b04401627ca9fbac32f5c8530fb1903cc4db02258717921a4881"

ONE_CHANGE = [
    ("status", "TIMEOUT", ["ADM1:status_not_completed:TIMEOUT"]),
    ("status", GONE, ["ADM1:status_not_completed:None"]),
    ("trajectory.status", "ERROR", ["ADM1:status_not_completed:ERROR"]),
    ("trajectory.metadata.gsj_validation.findings", ["S1:x"], ["ADM2:builder_findings_present:1", "S1:x"]),
    ("trajectory", None, ["ADM3:trajectory_missing"]),
    ("trajectory.traces", [], ["ADM4:no_traces"]),
    (TRACE, "text", ["ADM5:malformed_trace"]),
    (f"{TRACE}.prompt_ids.5", "7", ["ADM5:malformed_trace:prompt_ids"]),
    (f"{TRACE}.response_ids.5", -1, ["ADM5:malformed_trace:response_ids"]),
    (f"{TRACE}.reward", math.nan, ["ADM5:malformed_trace:reward"]),
    (f"{TRACE}.reward", 1e300, ["ADM5:malformed_trace:reward"]),
    (LOGPROBS, None, ["LP1:response_logprobs_absent"]),
    (LOGPROBS, [], ["LP2:response_logprobs_length_ne_response_ids:0!=3990"]),
    (f"{LOGPROBS}.3", -9000, ["LP3:sentinel_logprob_at_mask1:first=3:count=1"]),
    (f"{LOGPROBS}.3", -1e300, ["LP3:sentinel_logprob_at_mask1:first=3:count=1"]),
    (f"{LOGPROBS}.3", "-1", ["LP4:nonfinite_logprob:first=3:count=1"]),
    (f"{LOGPROBS}.3", False, ["LP4:nonfinite_logprob:first=3:count=1"]),
    (f"{LOGPROBS}.3", 1e-60, ["LP5:positive_logprob:first=3:count=1"]),
    (LOGPROBS, [0.0] * 3990, ["LP6:zero_logprob_rate_at_mask1:510/510>0.25"]),
    (f"{TRACE}.loss_mask", [], ["LP7:empty_loss_mask", "G6:missing_evidence:turns"]),
    (f"{TRACE}.loss_mask.3989", GONE, ["LP8:loss_mask_length_ne_response_ids:3989!=3990"]),
    (f"{TRACE}.loss_mask.3", True, ["LP9:loss_mask_value_not_binary:first=3:count=1"]),
    (f"{TRACE}.loss_mask.3989", 2, ["LP9:loss_mask_value_not_binary:first=3989:count=1"]),
    (f"{TRACE}.finish_reason", "abort", ["TR1:finish_reason_not_allowed:abort"]),
    (f"{META}.reasoning_loss_mask", {"masked_tokens": 4}, ["TR2:reasoning_loss_mask_masked_tokens:4"]),
    (f"{META}.split", None, ["TR3:split_not_train_or_eval:None"]),
    (f"{META}.prompt_source", "skill: ", ["G1:missing_evidence:prompt_source"]),
    (f"{META}.prompt_source", "skill:summarize", ["G1:missing_evidence:skill_card_hash"]),
    (f"{TRACE}.prompt_messages.0.content", [{"text": "x"}], [f"G2:system_prompt_hash_not_approved:{SHA_OF_X}"]),
    (f"{TRACE}.prompt_messages.0.content", "\ud800", ["G2:system_prompt_hash_not_approved:unhashable"]),
    (f"{TRACE}.prompt_messages.0", GONE, ["G2:missing_evidence:system_prompt"]),
    (f"{TRACE}.tools.0.type", math.nan, ["G3:tool_roster_hash_not_approved:unhashable"]),
    (f"{TRACE}.tools", [], ["G3:missing_evidence:tools"]),
    (SEARCH_RESULT, '{"page": 13}', ["G5:search_page_gt_timestep:13>12"]),
    (SEARCH_RESULT, "md/page_0020.md", ["G5:search_page_gt_timestep:20>12"]),
    (f"{WORKSPACE}.shallow", False, ["G5:checkout_history_posture:shallow=False,remotes=0"]),
    (f"{WORKSPACE}.remotes", 1, ["G5:checkout_history_posture:shallow=True,remotes=1"]),
    (f"{WORKSPACE}.pages.count", 11, ["G5:checkout_pages_not_contiguous:1-12/11"]),
    (f"{WORKSPACE}.branch", "main", ["G5:workspace_branch_ne_timestep:main!=timestep-12"]),
    (f"{WORKSPACE}.pages", {"min": 1, "max": 13, "count": 13}, ["G5:checkout_max_page_ne_timestep:13!=12"]),
    (f"{WORKSPACE}.pages.max", "12", ["G5:missing_evidence:workspace.pages"]),
    (WORKSPACE, {}, ["G5:missing_evidence:workspace"]),
    (f"{TRACE}.prompt_ids.2964", 0, ["G6:prompt_suffix_ne_tail_ids"]),
    (f"{TRACE}.loss_mask.3", 0, ["G6:interstitial_ne_tail_ids:first=2:count=1"]),
    (f"{TRACE}.loss_mask", [0] * 3990, ["G6:missing_evidence:turns"]),
    (f"{META}.gsj_settings.compaction", math.inf, ["G7:settings_hash_not_approved:unhashable"]),
    (f"{META}.gsj_settings", GONE, ["G7:missing_evidence:settings"]),
    (f"{STATS}.chains_total", 2, ["G7:chains_total_ne_1:2"]),
    (f"{STATS}.chains_reconstructed_truncated", 1, ["G7:chains_truncated:1"]),
    (f"{STATS}.completions_merged", 1, ["G7:completions_merged_ne_total:1!=2"]),
    (f"{STATS}.raw_completions_total", 3, ["G7:raw_completions_ne_total:3!=2"]),
    (f"{STATS}.chains_total", True, ["G7:missing_evidence:reconstruction_stats.chains_total"]),
    (STATS, GONE, ["G7:missing_evidence:reconstruction_stats"]),
]


def findings(result, pins, **settings):
    return judge_result(result, GateConfig(**settings), pins)


def stored(result):
    callback = received_callback(result, json.dumps(result), Seat("run", "e", "t", 0, 0, 1), GateConfig().polar)
    return codec.decode("callbacks", codec.encode(callback))


@pytest.mark.parametrize(("path", "value", "expected"), ONE_CHANGE, ids=[row[2][0][:50] for row in ONE_CHANGE])
def test_one_change_to_a_real_result_gives_its_finding(clean, gsj_pins, path, value, expected):
    with changed(clean, path, value):
        assert findings(clean, gsj_pins) == judge(stored(clean), GateConfig(), gsj_pins) == expected
    assert findings(clean, gsj_pins) == []


def test_every_finding_of_a_gate_that_can_be_skipped_can_be_named():
    fired = [finding for *_, expected in ONE_CHANGE for finding in expected if finding.startswith("G")]
    unnamed = {finding for finding in fired if not any(falls_under(finding, code) for code in SKIPPABLE)}
    assert unnamed == {"G6:missing_evidence:turns"}


def test_a_skill_needs_an_approved_card(clean, gsj_pins):
    metadata = clean["trajectory"]["traces"][0]["metadata"]
    metadata |= {"prompt_source": "skill:summarize", "skill_card_hash": gsj_pins.listed["skill_card_hash"][0]}
    assert findings(clean, gsj_pins) == []
    metadata["skill_card_hash"] = SHA_OF_X
    assert findings(clean, gsj_pins) == [f"G1:skill_card_hash_not_approved:{SHA_OF_X}"]


def test_the_timestep_may_come_from_the_tasks_metadata_or_the_status_tool(clean, gsj_pins):
    metadata = clean["trajectory"]["traces"][0]["metadata"]
    del metadata["timestep"]
    assert findings(clean, gsj_pins) == []
    assert findings(clean, gsj_pins, polar={"status_tools": []}) == ["G5:missing_evidence:timestep"]
    metadata["task_metadata"] = {"timestep": 12}
    assert findings(clean, gsj_pins, polar={"status_tools": []}) == []


def test_tools_that_were_never_called_are_a_finding_on_request(clean, gsj_pins):
    assert findings(clean, gsj_pins, reject_toolless_roster=True) == []
    with changed(clean, f"{TRACE}.response_messages.0.tool_calls", []):
        assert findings(clean, gsj_pins) == []
        assert findings(clean, gsj_pins, reject_toolless_roster=True) == ["H41:roster_offered_zero_tool_calls"]


@pytest.mark.parametrize(
    ("value", "finding"),
    [
        (-9999, "LP3:sentinel_logprob_at_mask1:first=7:count=1"),
        (-math.inf, "LP4:nonfinite_logprob:first=7:count=1"),
        (math.nan, "LP4:nonfinite_logprob:first=7:count=1"),
        (None, "LP4:nonfinite_logprob:first=7:count=1"),
        (GONE, "LP2:response_logprobs_length_ne_response_ids:3989!=3990"),
        (0.0, None),
    ],
)
def test_a_bad_logprob_is_named_with_its_place_and_never_repaired(clean, gsj_pins, value, finding):
    with changed(clean, f"{LOGPROBS}.7", value):
        sent, callback = json.dumps(clean), stored(clean)
        assert judge(callback, GateConfig(), gsj_pins) == ([finding] if finding else [])
        assert callback.polar_json == sent == json.dumps(clean)


@pytest.mark.parametrize(
    ("path", "value", "settings"),
    [
        (SEARCH_RESULT, '"page": 13', {"polar": {"search_tools": ["find"]}}),
        (SEARCH_RESULT, '"page": 13', {"polar": {"page_patterns": [r"p\. (\d+)"]}}),
        (f"{WORKSPACE}.branch", "as-of/12", {"polar": {"branch": "as-of/{timestep}"}}),
        (f"{TRACE}.finish_reason", "eos", {"finish_reasons": ["eos"]}),
        (f"{LOGPROBS}.3", -9999, {"sentinel_logprob": -1e9}),
        (f"{STATS}.chains_total", 2, {"skip": ["G7:chains_total_ne_1"]}),
        (f"{WORKSPACE}.pages", None, {"polar": {"skip": ["G5:missing_evidence:workspace"]}}),
        (WORKSPACE, GONE, {"polar": {"skip": ["G5"]}}),
    ],
)
def test_one_corpus_or_agents_rules_are_settings(clean, gsj_pins, path, value, settings):
    with changed(clean, path, value):
        assert findings(clean, gsj_pins)
        assert findings(clean, gsj_pins, **settings) == []


def test_the_evidence_may_lie_under_other_keys(clean, gsj_pins):
    metadata = clean["trajectory"]["traces"][0]["metadata"]
    metadata |= {"checkout": metadata.pop("gsj_workspace"), "agent": metadata.pop("gsj_settings")}
    assert findings(clean, gsj_pins, polar={"workspace_key": "checkout", "settings_key": "agent"}) == []


def test_skipping_every_gate_that_can_be_skipped_passes_no_trace_without_a_turn(clean):
    with changed(clean, f"{TRACE}.loss_mask", [0] * 3990):
        assert findings(clean, None, skip=["G6"]) == ["ADM5:malformed_trace:loss_mask"]


def test_unpinned_nothing_needs_approval_but_evidence_must_be_there(clean):
    with changed(clean, f"{TRACE}.tools", [{}]), changed(clean, f"{TRACE}.prompt_ids.2964", 0):
        assert findings(clean, None) == []
    with changed(clean, f"{TRACE}.tools", None):
        assert findings(clean, None) == ["G3:missing_evidence:tools"]


def test_a_stored_result_is_refused_if_the_trainer_would_get_something_else(clean, gsj_pins):
    callback = stored(clean)
    [trace] = callback.traces
    for change in (
        {"traces": [trace.model_copy(update={"response_logprobs": trace.response_logprobs * 2})]},
        {"outcome": callback.outcome.model_copy(update={"reward": 1.0})},
    ):
        assert judge(callback.model_copy(update=change), GateConfig(), gsj_pins) == ["ADM5:malformed_trace"]
    assert judge(callback.model_copy(update={"polar_json": "["}), GateConfig()) == ["ADM3:trajectory_missing"]


def has_sound_tokens(result):
    """Written apart from the gates, on purpose."""
    try:
        [trace] = result["trajectory"]["traces"]
        arrays = prompt, ids, mask, logprobs = [trace[key] for key in ARRAYS]
        return (
            all(type(array) is list and array for array in arrays)
            and all(type(each) is int and 0 <= each < 2**31 for each in prompt + ids)
            and all(type(flag) is int and flag in (0, 1) for flag in mask)
            and all(type(each) in (int, float) and math.isfinite(each) and each <= 0 for each in logprobs)
            and min(each for each, flag, _ in zip(logprobs, mask, ids, strict=True) if flag) > -9000
        )
    except (TypeError, KeyError, ValueError, OverflowError):
        return False


PINNED = (
    f"{TRACE}.tools",
    f"{TRACE}.prompt_messages.0",
    f"{TRACE}.prompt_ids.2964",
    f"{META}.gsj_settings",
    f"{WORKSPACE}.pages",
    f"{WORKSPACE}.branch",
    f"{WORKSPACE}.shallow",
    f"{STATS}.chains_total",
)


def test_no_change_to_any_field_raises_or_passes_what_became_invalid(clean, gsj_pins):
    random, verdicts = Random(5), []
    for path, before in list(fields(clean, random)):
        name = ".".join(map(str, path))
        is_pinned = any(f"{name}.".startswith(f"{part}.") or part.startswith(f"{name}.") for part in PINNED)
        for value in [GONE, *(any_json(random) for _ in range(15 if {*path} & {*ARRAYS} else 2))]:
            with changed(clean, path, value):
                found = findings(clean, gsj_pins)
                verdicts.append(bool(found))
                if not found:
                    assert has_sound_tokens(clean), (path, value)
                    assert not is_pinned or repr(value) == repr(before), (path, value)
                if random.random() < 0.1:
                    assert judge(stored(clean), GateConfig(), gsj_pins) == found, (path, value)
    assert verdicts.count(True) > 500 and verdicts.count(False) > 300

"""Evidence and pins on our own episodes, as events and in Polar's shape."""

import json
import math
from random import Random

import pytest

from rollbook.pins.approved import TAIL_IDS, Pins
from rollbook.pins.exported import Conversation, as_result
from rollbook.pins.gates import judge, judge_result
from rollbook.pins.hashes import NO_SYSTEM_PROMPT, NO_TOOLS, git_blob_id, json_hash, text_hash
from rollbook.pins.steps import step_checksums, trace_checksum
from rollbook.schemas.events import Evidence, ModelCall, TraceEvidence
from rollbook.schemas.sections.gates import GateConfig
from tests.support.events import callback, outcome, trace
from tests.support.mutations import GONE, any_json, changed, fields

PROMPT, TOOLS, SAMPLING = "Be brief.", [{"type": "function", "function": {"name": "read"}}], {"temperature": 1.0}
TEXTS = {text_hash(PROMPT): PROMPT, json_hash(TOOLS): json.dumps(TOOLS), NO_TOOLS: "[]"}
LISTED = {
    "system_prompt_hash": [text_hash(PROMPT)],
    "tool_roster_hash": [json_hash(TOOLS)],
    "skill_card_hash": ["card"],
    "settings_hash": ["settings"],
    "tokenizer_hash": ["tokenizer"],
    "chat_template_hash": ["template"],
    "sampling_hash": [json_hash(SAMPLING)],
    "logprob_mode": ["raw"],
    "corpus_hash": ["corpus"],
    TAIL_IDS: [[2, 3], [7]],
}
PINS = Pins(LISTED)


def turn(context, sampled, logprobs, **changes):
    fields = {"messages_json": "[]", "text": "", "finish_reason": "stop", "policy_version": 0, **changes}
    return ModelCall(context_ids=context, sampled_ids=sampled, logprobs=logprobs, **fields)


STEPS = [turn([1, 2, 3], [4, 5], [-0.5, -1]), turn([6, 7], [8, 9], [-0.25, -2])]


def sound(**changes):
    return trace(**{"last_policy_versions": [0, 0], **changes})


def shown(prompts=(PROMPT,), tools=TOOLS):
    return [TraceEvidence(system_prompts=[*map(text_hash, prompts)], tools=json_hash(tools))]


def episode(of_callback=(), **changes):
    fields = {"prompt_source": "skill:sum", "skill_card": "card", "settings": ["settings"], "tokenizer": "tokenizer"}
    fields |= {"traces": shown(), "chat_template": "template", "tails": [], "corpus": "corpus"}
    evidence = Evidence(**{**fields, "step_checksums": step_checksums(STEPS), **changes})
    whole = {"traces": [sound()], "evidence": evidence, "sampling_json": json.dumps(SAMPLING), **dict(of_callback)}
    return callback().model_copy(update=whole)


def sampled_as(*traces, **of_callback):
    """With steps that agree."""
    checksums = [*map(trace_checksum, traces)]
    return episode({"traces": [*traces], **of_callback}, traces=shown() * len(traces), step_checksums=checksums)


def exported(callback):
    result = as_result(callback, [Conversation([], [])] * len(callback.traces), lambda value: TEXTS.get(value, "x"))
    return json.loads(json.dumps(result, default=lambda array: array.tolist()))


def findings(callback, pins=PINS, **settings):
    found = judge(callback, GateConfig(**settings), pins)
    assert judge_result(exported(callback), GateConfig(**settings), pins) == found
    return found


def test_the_hashes_are_sha_256_and_gits():
    assert text_hash("é") == "4a99557e4033c3539de2eb65472017cad5f9557f7a0625a09f1c3f6e2ba69c4c"
    assert json_hash({"b": "é", "a": [1, None]}) == text_hash('{"a":[1,null],"b":"é"}')
    assert git_blob_id(b"hello\n") == "ce013625030ba8dba906f756967f9e9ca394464a"


def test_the_checksum_of_steps_keeps_its_stored_recipe():
    assert step_checksums(STEPS) == [trace_checksum(sound())] == [2136441620]


@pytest.mark.parametrize(
    "clean",
    [
        episode(),
        episode(prompt_source="free", skill_card=None),
        episode({"outcome": outcome(case_id=None, timestep=None), "workspace": None}, corpus=None),
        sampled_as(sound(), sound(finish_reason="length")),
    ],
    ids=["a skill", "a free prompt", "no case", "two traces"],
)
def test_an_approved_episode_passes(clean):
    assert findings(clean) == findings(clean, None) == []


@pytest.mark.parametrize(
    ("spoilt", "finding"),
    [
        (episode(skill_card="other"), "G1:skill_card_hash_not_approved:other"),
        (episode(skill_card=None), "G1:missing_evidence:skill_card_hash"),
        (episode(traces=shown([PROMPT, "x"])), f"G2:system_prompt_hash_not_approved:{text_hash('x')}"),
        (episode(traces=shown([])), "G2:missing_evidence:system_prompt"),
        (episode(traces=shown(tools=[])), "G3:missing_evidence:tools"),
        (episode(tokenizer="other"), "G4:tokenizer_hash_not_approved:other"),
        (episode(chat_template="other"), "G4:chat_template_hash_not_approved:other"),
        (sampled_as(sound(prompt_ids=[1, 3])), "G6:prompt_suffix_ne_tail_ids"),
        (sampled_as(sound(response_ids=[4, 5, 6, 6, 8, 9])), "G6:interstitial_ne_tail_ids:first=2:count=1"),
        (episode(settings=["settings", "echoed"]), "G7:settings_hash_not_approved:echoed"),
        (episode(settings=[]), "G7:missing_evidence:settings"),
        (episode({"sampling_json": '{"top_p": 0.5}'}), f"G8:sampling_hash_not_approved:{json_hash({'top_p': 0.5})}"),
        (episode({"logprob_mode": "processed"}), "G8:logprob_mode_not_approved:processed"),
        (episode(corpus="other"), "G9:corpus_hash_not_approved:other"),
        (episode(corpus=None), "G9:missing_evidence:corpus"),
    ],
)
def test_one_unapproved_thing_gives_its_finding_but_only_under_pins(spoilt, finding):
    assert findings(spoilt) == [finding]
    assert findings(spoilt, None) == findings(spoilt, skip=[finding[:2]]) == []


@pytest.mark.parametrize(
    ("rewards", "found"),
    [
        ([None, -1.5], []),
        ([], ["RW1:turn_rewards_length_ne_spans:0!=2"]),
        ([1, 2, 3], ["RW1:turn_rewards_length_ne_spans:3!=2"]),
        ([0, math.nan], ["RW2:nonfinite_turn_reward:first=1:count=1"]),
        ([-math.inf, 1e39], ["RW2:nonfinite_turn_reward:first=0:count=2"]),
    ],
)
def test_turn_rewards_fit_the_spans_and_a_float32(rewards, found):
    assert findings(episode({"outcome": outcome(turn_rewards=rewards)})) == found


def test_other_tools_need_approval():
    assert judge(episode(traces=shown(tools=TOOLS * 2)), GateConfig(), PINS) == [
        f"G3:tool_roster_hash_not_approved:{json_hash(TOOLS * 2)}"
    ]


def test_having_no_system_prompt_and_no_tools_can_be_approved():
    pins = Pins(LISTED | {"system_prompt_hash": [NO_SYSTEM_PROMPT], "tool_roster_hash": [NO_TOOLS]})
    assert findings(episode(traces=shown([], [])), pins) == []


@pytest.mark.parametrize("key", LISTED)
def test_a_key_that_the_pins_lack_approves_nothing(key):
    assert findings(episode(), Pins({name: values for name, values in LISTED.items() if name != key}))


def test_an_episode_from_before_there_were_pins_passes_only_unpinned():
    assert findings(callback(), None) == []
    assert [finding.partition(":missing_evidence:")[2] for finding in findings(callback())] == [
        *("tools", "system_prompt", "prompt_source", "settings", "tokenizer", "chat_template")
    ]


@pytest.mark.parametrize(
    "change",
    [
        {"prompt_ids": [0, 2, 3]},
        {"response_ids": [4, 4, 6, 7, 8, 9]},
        {"loss_mask": [1, 1, 0, 0, 1, 0]},
        {"response_logprobs": [-0.5, -1.0, 0, 0, -0.25, -2.0000005]},
        {"policy_versions": [0, 1]},
    ],
)
def test_a_trace_must_be_what_its_steps_add_up_to(change):
    assert findings(episode({"traces": [sound(**change)]}), None) == ["ST1:trace_ne_steps:first=0:count=1"]


def test_steps_that_are_missing_or_make_another_trace_are_findings():
    assert findings(episode(step_checksums=[]), None) == ["ST1:missing_evidence:steps"]
    fork = turn([7], [3], [-1], trace=1, forked_from=0, shared_tokens=5)
    both = step_checksums([*STEPS, fork])
    assert findings(episode(step_checksums=both), None) == ["ST1:trace_count_ne_steps:1!=2"]
    forked = {"prompt_ids": [1, 2, 3, 4, 5, 7], "response_ids": [3], "loss_mask": [1], "response_logprobs": [-1]}
    assert both[1] == trace_checksum(trace(**forked, policy_versions=[0], last_policy_versions=[0]))


@pytest.mark.parametrize("change", [{"trace": 2}, {"trace": -1}, {"trace": 1, "forked_from": 1}, {"logprobs": [-1]}])
def test_steps_that_add_up_to_nothing_match_no_trace(change):
    checksums = step_checksums([STEPS[0], STEPS[1].model_copy(update=change)])
    assert findings(episode(step_checksums=checksums), None) == ["ST1:trace_ne_steps:first=0:count=1"]


@pytest.mark.parametrize("bad", [math.nan, -math.inf])
def test_a_logprob_that_json_cannot_hold_gives_the_same_finding_there(bad):
    spoilt = sampled_as(sound(response_logprobs=[-1, bad, 0, 0, -1, -1]))
    with changed(exported(spoilt), "trajectory.traces.0.response_logprobs.1", None) as result:
        assert judge_result(result, GateConfig()) == findings(spoilt) == ["LP4:nonfinite_logprob:first=1:count=1"]


@pytest.mark.parametrize(("sampling", "passes"), [({"temperature": 0}, True), ({"top_k": 1}, True), (SAMPLING, False)])
def test_logprobs_may_all_be_zero_only_if_sampling_was_greedy(sampling, passes):
    zeros = sampled_as(sound(response_logprobs=[0] * 6), sampling_json=json.dumps(sampling))
    assert findings(zeros, None) == ([] if passes else ["LP6:zero_logprob_rate_at_mask1:4/4>0.25"])


def test_tools_that_were_never_called_are_a_finding_on_request():
    idle = {"outcome": outcome(tool_calls=0)}
    assert findings(episode(idle), reject_toolless_roster=True) == ["H41:roster_offered_zero_tool_calls"]
    assert findings(episode(idle)) == findings(episode(), reject_toolless_roster=True) == []
    assert findings(episode(idle, traces=shown(tools=[])), None, reject_toolless_roster=True) == []


GUARDED = {
    "prompt_ids",
    "response_ids",
    "loss_mask",
    "response_logprobs",
    "prompt_messages",
    "tools",
    "policy_versions",
}
GUARDED |= {
    "status",
    "tokenizer",
    "chat_template",
    "settings",
    "corpus",
    "step_checksums",
    "sampling_json",
    "logprob_mode",
}


def test_no_change_to_any_field_of_an_export_raises_or_passes_with_other_tokens_or_evidence():
    random, result, passed = Random(5), exported(episode()), 0
    for path, before in list(fields(result, random)):
        for value in [GONE, *(any_json(random) for _ in range(25))]:
            with changed(result, path, value):
                if not judge_result(result, GateConfig(), PINS):
                    passed += 1
                    assert GUARDED.isdisjoint(path) or value == before, (path, value)
    assert passed > 100

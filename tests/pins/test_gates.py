import math

import pytest

from rollbook.pins.fingerprints import batch_fingerprint, episode_fingerprint
from rollbook.pins.gates import judge
from rollbook.schemas.sections.gates import GateConfig
from tests.support.events import callback, outcome, trace, workspace


def findings(**changes):
    return judge(callback(**changes), GateConfig())


def logprobs(*first):
    return trace(response_logprobs=[*first, *[-0.5, -1.0, 0, 0, -0.25, -2.0][len(first) :]])


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"outcome": outcome(reward=None)},
        {"outcome": outcome(case_id=None, timestep=None), "workspace": None},
        {"traces": [trace(), trace(finish_reason="length")]},
        {"traces": [logprobs(0.0)]},
        {"traces": [logprobs(-1, -1, -9999)]},
    ],
    ids=["clean", "ungraded", "no case", "two traces", "one true zero", "sentinel at mask 0"],
)
def test_a_sound_episode_passes(changes):
    assert findings(**changes) == []


@pytest.mark.parametrize(
    ("spoilt", "finding"),
    [
        (trace(prompt_ids=[]), "ADM5:malformed_trace"),
        (trace(response_ids=[4, 5, 6, 7, 8, -1]), "ADM5:malformed_trace"),
        (trace(response_logprobs=[]), "LP1:response_logprobs_absent"),
        (trace(response_logprobs=[-1] * 5), "LP2:response_logprobs_length_ne_response_ids:5!=6"),
        (logprobs(-1, -9000), "LP3:sentinel_logprob_at_mask1:first=1:count=1"),
        (logprobs(-math.inf), "LP4:nonfinite_logprob:first=0:count=1"),
        (logprobs(-1, math.nan, math.nan), "LP4:nonfinite_logprob:first=1:count=2"),
        (logprobs(-1, -1, 0.01), "LP5:positive_logprob:first=2:count=1"),
        (logprobs(0, 0), "LP6:zero_logprob_rate_at_mask1:2/4>0.25"),
        (trace(loss_mask=[]), "LP7:empty_loss_mask"),
        (trace(loss_mask=[0] * 6), "LP7:empty_loss_mask"),
        (trace(loss_mask=[1, 1, 0, 0, 1, 1, 1]), "LP8:loss_mask_length_ne_response_ids:7!=6"),
        (trace(loss_mask=[1, 2, 0, 0, 1, 1]), "LP9:loss_mask_value_not_binary:first=1:count=1"),
        (trace(finish_reason="abort"), "TR1:finish_reason_not_allowed:abort"),
    ],
)
def test_one_fault_in_any_trace_gives_its_finding(spoilt, finding):
    assert findings(traces=[trace(), spoilt]) == [finding]


@pytest.mark.parametrize(
    ("changes", "finding"),
    [
        ({"outcome": outcome(status="TIMEOUT")}, "ADM1:status_not_completed:TIMEOUT"),
        ({"traces": []}, "ADM4:no_traces"),
        ({"outcome": outcome(split="test")}, "TR3:split_not_train_or_eval:test"),
        ({"workspace": workspace(searched_pages=[2, 4])}, "G5:search_page_gt_timestep:4>3"),
        ({"workspace": workspace(page_count=2)}, "G5:checkout_pages_not_contiguous:1-3/2"),
        ({"workspace": workspace(last_page=4, page_count=4)}, "G5:checkout_max_page_ne_timestep:4!=3"),
        ({"workspace": None}, "G5:missing_evidence:workspace"),
        ({"outcome": outcome(timestep=None)}, "G5:missing_evidence:timestep"),
    ],
)
def test_one_fault_in_an_episode_gives_its_finding(changes, finding):
    assert findings(**changes) == [finding]


def test_the_share_of_zero_logprobs_is_a_setting():
    assert judge(callback(traces=[logprobs(0, 0)]), GateConfig(max_zero_logprob_rate=0.5)) == []


def test_fingerprints_follow_tokens_and_masks_alone():
    clean = episode_fingerprint([trace()])
    assert episode_fingerprint([logprobs(-3)]) == clean
    others = [trace(prompt_ids=[1, 2, 4]), trace(response_ids=[4] * 6), trace(loss_mask=[1] * 6)]
    assert len({clean, *(episode_fingerprint([other]) for other in others)}) == 4
    assert batch_fingerprint(["a", "b"]) == batch_fingerprint(["b", "a"]) != batch_fingerprint(["a", "b", "b"])

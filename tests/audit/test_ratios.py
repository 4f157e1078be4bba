import json
import math

import numpy as np
import pytest
import torch

from rollbook import audit as pth
from tests.support.findings import verdicts

IDLE, QUIET, WARNED = [("fail", pth.IDLE_CLIP)], [], [("warn", "")]
RNG = np.random.default_rng(0)
LEARNER = -RNG.uniform(2, 6, (8, 64))
NOISE = RNG.normal(size=LEARNER.shape)
LAGGING, CLOSE = LEARNER + 0.6 * NOISE, LEARNER + 0.01 * NOISE
DRIFT = {update: 1e-4 * 1.1**update for update in range(100)}  # past 0.05 from update 66


@pytest.mark.parametrize(
    ("sampler", "options", "expected"),
    [
        (LAGGING, {"logp_old": LEARNER}, IDLE),
        (LAGGING, {"logp_old": LEARNER, "is_weighted": True}, QUIET),
        (LAGGING, {"logp_old": LEARNER, "kl_tol": 1}, QUIET),
        (LAGGING, {"logp_old": LAGGING}, QUIET),
        (LAGGING, {"logp_old": CLOSE}, WARNED),
        (LAGGING, {"logp_old": CLOSE, "one_tol": 0.1}, IDLE),
        (LAGGING, {"logp_old": LEARNER - 0.3 * NOISE}, QUIET),
        (LAGGING, {}, WARNED),
        (CLOSE, {"logp_old": LEARNER}, QUIET),
        (LEARNER, {}, QUIET),
    ],
)
def test_the_clip_is_idle_only_under_lag_that_nothing_corrects(sampler, options, expected):
    assert verdicts(pth.ratio_report(LEARNER, sampler, **options)) == expected


def test_k3_estimates_the_kl_from_the_sampler_to_the_old_policy():
    sampler, old = np.array([0.9, 0.1]), np.array([0.5, 0.5])
    tokens = [0] * 9 + [1]
    stats = pth.ratio_report(np.log(old)[tokens], np.log(sampler)[tokens]).stats
    exact = float((sampler * np.log(sampler / old)).sum())
    assert (stats["kl_sampler_to_old"], stats["mean_log_q_minus_log_old"]) == pytest.approx((exact, exact))
    spread = stats["ratio_to_sampler"]
    assert (spread["min"], spread["p50"], spread["max"]) == pytest.approx((5 / 9, 5 / 9, 5))
    assert (spread["outside_clip_range"], spread["max_abs_log_ratio"]) == pytest.approx((1, math.log(5)))
    assert stats["tokens"] == 10 and "ratio_to_old" not in stats


@pytest.mark.parametrize(
    "form",
    [
        lambda rows: rows,
        lambda rows: [*rows[0], *rows[1]],
        lambda rows: [torch.tensor(row, dtype=torch.bfloat16, requires_grad=True) for row in rows],
        lambda rows: [*torch.tensor([*rows[0], *rows[1]], requires_grad=True)],
        lambda rows: np.array([np.float32(row) for row in rows], dtype=object),
        lambda rows: torch.nested.nested_tensor(rows, layout=torch.jagged),
    ],
)
def test_ragged_rows_in_any_container(form):
    report = pth.ratio_report(form([[-1.0, -2.0], [-0.5]]), form([[-2.0, -2.0], [-0.5]]))
    assert report.stats["tokens"] == 3
    assert report.stats["kl_sampler_to_old"] == pytest.approx((math.e - 2) / 3)


@pytest.mark.parametrize("junk", [math.nan, -math.inf])
def test_junk_is_ignored_only_under_the_mask(junk):
    learner, sampler = torch.tensor([[-1.0, -2.0]]), torch.tensor([[-1.0, junk]])
    assert verdicts(pth.ratio_report(learner, sampler, torch.tensor([[True, False]]))) == QUIET
    report = pth.ratio_report(learner, sampler, [[1, 1]])
    assert verdicts(report) == [("fail", "")] and "logp_sampler is not finite on 1 of 2" in str(report)


def test_a_ratio_that_overflows_is_a_lag():
    report = pth.ratio_report([-1, -1], [-9999, -1], logp_old=[-1, -1])
    assert verdicts(report) == IDLE and json.loads(report.to_json())["stats"]["kl_sampler_to_old"] is None


def test_no_tokens_are_no_evidence():
    report = pth.ratio_report(LEARNER, LAGGING, np.zeros_like(LEARNER))
    assert verdicts(report) == WARNED and report.no_evidence


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((LEARNER, LEARNER.T), "differ in shape"),
        ((LEARNER, LEARNER[:, 1:]), "differ in shape"),
        (([[-1, -1], [-1]], [[-1], [-1, -1]]), "differ in shape"),
        ((LEARNER, None), "logp_sampler should hold"),
        (([-1], ["word"]), "logp_sampler should hold"),
        (([-1], [-1], [math.nan]), "mask should be"),
        (([-1], [-1], None, None, 0.2, math.nan), "kl_tol should be"),
    ],
)
def test_what_cannot_be_compared_is_refused(arguments, cause):
    with pytest.raises(pth.UnusableEvidence, match=cause):
        pth.ratio_report(*arguments)


@pytest.mark.parametrize(
    ("clip", "expected"),
    [
        (lambda update: 0, IDLE),
        (lambda update: 0.01 * (update == 3), IDLE),
        (lambda update: 0.01 * (update == 80), WARNED),
        (lambda update: 0.01 * (update < 66), WARNED),
        (lambda update: 1e-5, WARNED),
        (lambda update: 0.1 * (update >= 66), QUIET),
    ],
)
def test_what_matters_is_the_clip_on_lagging_updates(clip, expected):
    clips = {update: clip(update) for update in DRIFT}
    assert verdicts(pth.scan_clip_vs_kl(clips, DRIFT)) == expected
    assert verdicts(pth.scan_clip_vs_kl(clips, DRIFT, is_weighted=True)) == QUIET
    assert verdicts(pth.scan_clip_vs_kl(clips, DRIFT, kl_tol=2)) == QUIET


def test_series_may_be_lists_or_come_from_json():
    report = pth.scan_clip_vs_kl(np.zeros(120), json.loads(json.dumps(DRIFT)))
    assert verdicts(report) == IDLE
    expected = {"updates": 100, "max_clip_fraction": 0, "max_kl": DRIFT[99], "lagging_updates": 34}
    assert report.stats == pytest.approx(expected | {"kl_growth": 1.1**99})


@pytest.mark.parametrize(
    ("clip", "kl"), [({0: 0}, {1: 0}), ([], []), ([0, 0], [0, math.nan]), ([math.nan], [1]), ([0], [None])]
)
def test_updates_that_cannot_be_judged_are_not_a_pass(clip, kl):
    report = pth.scan_clip_vs_kl(clip, kl)
    assert verdicts(report) == WARNED and report.no_evidence


def test_a_lag_where_no_clip_fraction_was_logged_is_not_a_pass():
    report = pth.scan_clip_vs_kl([0] * 20, DRIFT)
    assert verdicts(report) == WARNED and report.no_evidence and "lags on 34 updates without" in str(report)
    assert verdicts(pth.scan_clip_vs_kl([0] * 20, DRIFT, is_weighted=True)) == QUIET


def test_a_log_ratio_of_the_other_sign_is_a_lag_too():
    assert verdicts(pth.scan_clip_vs_kl([0] * 100, [-kl for kl in DRIFT.values()])) == IDLE


def test_probabilities_in_place_of_logprobs_are_not_a_pass():
    report = pth.ratio_report(np.exp(LEARNER), np.exp(LAGGING), logp_old=np.exp(LEARNER))
    assert verdicts(report) == WARNED * 3 and "not probabilities" in str(report)
    assert verdicts(pth.ratio_report([0.0], [0.0])) == QUIET

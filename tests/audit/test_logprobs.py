"""One token's comparison, against transformers' own processing of logits."""

import math

import numpy as np
import pytest
import torch
from transformers import TemperatureLogitsWarper, TopKLogitsWarper, TopPLogitsWarper

from rollbook.audit.fidelity import TOLERANCES, rounding_in
from rollbook.audit.logprobs import compare
from rollbook.schemas.sections.model import Sampling

SETTINGS = [
    Sampling(temperature=0.6),
    Sampling(temperature=1.5, top_k=3),
    Sampling(top_p=0.8),
    Sampling(top_p=0.01),
    Sampling(top_k=1000),
    Sampling(temperature=0.3, top_p=0.9, top_k=5),
]


def processed(logits, sampling):
    scores = torch.tensor(logits)[None]
    warpers = [TemperatureLogitsWarper(sampling.temperature), TopKLogitsWarper(sampling.top_k or len(logits))]
    for warp in [*warpers, TopPLogitsWarper(sampling.top_p)]:
        scores = warp(None, scores)
    return scores.log_softmax(-1)[0].numpy()


def differences(sampled_under, audited_under, dtype):
    random = np.random.default_rng(0)
    for logits in random.normal(0, 2, (300, 50)).astype(np.float32) + 16:
        logprobs = processed(torch.tensor(logits).to(getattr(torch, dtype)).float().numpy(), sampled_under)
        token = (logprobs + random.gumbel(size=50)).argmax()
        yield compare(logits, token, logprobs[token], audited_under, rounding_in(dtype)).difference


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("sampling", SETTINGS, ids=str)
def test_rounding_at_the_edge_of_a_cut_is_no_alarm(sampling, dtype):
    found, limit = list(differences(sampling, sampling, dtype)), TOLERANCES[dtype].at_temperature(sampling.temperature)
    assert np.mean(found) < limit.mean and max(found) < limit.max


@pytest.mark.parametrize("sampling", [each for each in SETTINGS if each.top_k != 1000], ids=str)
def test_raw_and_processed_logprobs_are_told_apart(sampling):
    assert np.mean(list(differences(Sampling(), sampling, "float32"))) > 0.1
    assert np.mean(list(differences(sampling, None, "float32"))) > 0.1


@pytest.mark.parametrize(("token", "share"), [(0, 1), (0, 0.625), (1, 0.375)])
def test_a_token_right_on_the_edge_may_be_kept_or_not(token, share):
    logits = np.log(np.float32([0.5, 0.3, 0.2]))
    assert compare(logits, token, math.log(share), Sampling(top_p=0.5), 1e-4).difference < 1e-6
    assert compare(logits, 0, math.log(0.5), Sampling(top_p=0.5), 1e-4).difference == pytest.approx(math.log(1.25))


def test_a_token_far_outside_the_cut_is_off_by_its_distance_whatever_it_claims():
    logits = np.float32([5, 4, -2, -np.inf])
    assert compare(logits, 2, -1.3, Sampling(top_k=2), 1e-4).difference == pytest.approx(6)
    for sampling in (None, Sampling(top_k=2), Sampling(temperature=1e-320)):
        assert 100 < compare(logits, 3, -1.0, sampling, 1e-4).difference < math.inf


def test_a_greedy_logprob_is_zero_or_the_models_own_but_its_token_is_the_likeliest():
    logits, greedy = np.log(np.float32([0.5, 0.3, 0.2])), Sampling(temperature=0, top_k=2)
    for share in (1, 0.625, 0.5):
        assert compare(logits, 0, math.log(share), greedy, 1e-4).difference < 1e-6
    assert compare(logits, 0, math.log(0.8), greedy, 1e-4).difference > 0.2
    assert compare(logits, 2, 0, greedy, 1e-4).difference == pytest.approx(math.log(2.5))

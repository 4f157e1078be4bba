from functools import partial, wraps

import pytest
import torch

from rollbook import audit as pth
from tests.support.findings import verdicts


def per_token(logp, logp_old, advantages, clip=0.2, **_):
    ratio, advantages = (logp - logp_old).exp(), advantages[:, None]
    return -torch.minimum(ratio * advantages, ratio.clamp(1 - clip, 1 + clip) * advantages)


def sequence_mean(values, mask):
    return ((values * mask).sum(1) / mask.sum(1)).mean()


def ppo(mask, **inputs):
    return sequence_mean(per_token(**inputs), mask)


def reinforce(logp, mask, advantages, bonus=0.0, **_):
    return sequence_mean(logp * (bonus - advantages[:, None]), mask)


def token_mean(mask, **inputs):
    return (per_token(**inputs) * mask).sum() / mask.sum()


NORMALISERS = {
    "token mean": (token_mean, "per-sequence"),
    "padding counted": (lambda mask, **b: (per_token(**b) * mask).mean(), "per-sequence"),
    "sum of sequences": (lambda **b: ppo(**b) * len(b["mask"]), "global factor of 4."),
    "whitened": (lambda advantages, **b: ppo(advantages=advantages / advantages.std(), **b), "global"),
}
OTHERS = {
    "sign": lambda **b: -ppo(**b),
    "baseline": lambda advantages, **b: ppo(advantages=advantages - advantages.mean(), **b),
    "no clip": partial(ppo, clip=100),
    "KL penalty": lambda **b: ppo(**b) + 0.01 * sequence_mean((b["logp"] - b["logp_ref"]) ** 2, b["mask"]),
    "detached": lambda **b: ppo(**b).detach(),
    "half detached": lambda **b: (ppo(**b) + ppo(**b).detach()) / 2,
    "a number": lambda **b: ppo(**b).item(),
    "no mask": lambda mask, **b: ppo(torch.ones_like(mask), **b),
    "shifted mask": lambda mask, **b: ppo(mask.roll(1, 1), **b),
    "lost row": lambda **b: ppo(**{name: tensor[1:] for name, tensor in b.items()}),
    "wrong old policy": lambda **b: ppo(**b | {"logp_old": b["logp_sampler"]}),
    "offset": lambda **b: ppo(**b) + 1,
    "NaN": lambda **b: ppo(**b) * torch.nan,
    "NaN gradient": lambda **b: ppo(**b) + (b["logp"] * 0).sum().sqrt(),
}
BATCHES = [pth.random_batch(seed=seed) for seed in range(20)]


@pytest.mark.parametrize("name", NORMALISERS)
def test_a_normaliser_is_named(name):
    loss, kind = NORMALISERS[name]
    for batch in BATCHES:
        report = pth.check_loss(loss, ppo, batch)
        assert report.tags == [pth.ROGUE_NORMALISER] and kind in str(report)


@pytest.mark.parametrize("name", OTHERS)
def test_any_other_difference_fails_without_the_name(name):
    for batch in BATCHES:
        report = pth.check_loss(OTHERS[name], ppo, batch)
        assert not report.ok and pth.ROGUE_NORMALISER not in str(report)


def test_an_extra_term_that_is_even_along_each_sequence_is_no_normaliser():
    for batch in BATCHES:
        report = pth.check_loss(partial(reinforce, bonus=0.01), reinforce, batch)
        assert not report.ok and report.tags == []


@pytest.mark.parametrize("dtype", [None, torch.float32])
def test_the_factors_are_the_ratios_of_the_normalisers(dtype):
    batch = pth.random_batch(6, 20, 3, dtype)
    report = pth.check_loss(token_mean, ppo, batch, ["logp"], name="policy loss")
    lengths, finding = batch["mask"].sum(1), report.findings[-1]
    assert finding.title == "policy loss: gradient with respect to logp differs from the equation"
    assert finding.evidence["factors"] == pytest.approx((lengths / lengths.mean()).tolist(), rel=1e-5)
    assert report.stats["value_implemented"] == token_mean(**batch).item()
    assert report.stats["value_equation"] == ppo(**batch).item()
    assert report.stats["max_grad_diff[logp]"] > 1e-3


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_the_callers_tensors_and_random_numbers_are_left_alone(mode):
    def careless(logp, mask, **inputs):
        logp.mul_(1)
        loss = ppo(mask.clone(), logp=logp, **inputs) * torch.rand(())
        mask.zero_()
        return loss

    state = torch.get_rng_state()
    with mode():
        batch = pth.random_batch()
        report = pth.check_loss(careless, lambda **b: ppo(**b) * torch.rand(()), batch, wrt=("logp", "advantages"))
    assert verdicts(report) == [] and torch.equal(state, torch.get_rng_state())
    assert all(torch.equal(batch[key], BATCHES[0][key]) and not batch[key].requires_grad for key in batch)


def test_a_loss_is_given_the_inputs_that_it_names():
    class Module(torch.nn.Module):
        def forward(self, logp, mask, advantages):
            return reinforce(logp, mask, advantages)

    @wraps(reinforce)
    def adapted(logp, mask, advantages):
        return reinforce(logp, mask, advantages)

    for loss in (Module(), Module().forward, adapted):
        assert verdicts(pth.check_loss(loss, reinforce, BATCHES[0])) == []


def test_gradients_that_are_both_0_are_no_evidence():
    report = pth.check_loss(ppo, ppo, BATCHES[0], wrt="logp_ref")
    assert verdicts(report) == [("warn", "")] and report.no_evidence


@pytest.mark.parametrize("shape", [(2, 2), (2, 3), (4, 12), (64, 5)])
def test_random_batches_are_uneven_logprobs(shape):
    for seed in range(20):
        batch = pth.random_batch(*shape, seed)
        lengths = batch["mask"].sum(1)
        assert 0 < lengths.min() < lengths.max() and batch["advantages"].min() < 0 < batch["advantages"].max()
        assert batch.pop("advantages").shape == shape[:1]
        assert {(tensor.shape, tensor.dtype) for tensor in batch.values()} == {(shape, torch.float64)}
        assert all(batch[key].max() < 0 for key in ("logp", "logp_old", "logp_sampler", "logp_ref"))


@pytest.mark.parametrize(
    ("loss", "options", "cause"),
    [
        (ppo, {"wrt": ["log_p"]}, "did you mean 'logp'"),
        (ppo, {"wrt": ["clip"]}, "not a tensor of floats"),
        (per_token, {}, r"implemented should return one number as a tensor, not shape \(4, 12\)"),
        (lambda log_prob: log_prob.sum(), {}, "implemented cannot be called .* 'log_prob'"),
        (None, {}, "should be a function"),
        (ppo, {"rtol": float("inf")}, "rtol"),
    ],
)
def test_bad_arguments_are_named(loss, options, cause):
    with pytest.raises(pth.UnusableEvidence, match=cause):
        pth.check_loss(loss, ppo, BATCHES[0] | {"clip": 0.2}, **options)

"""Each harness bug, planted in the example's PPO trainer on a tiny real model, and its healthy twins."""

import json
import runpy
import shutil
from functools import partial
from pathlib import Path

import pytest

from rollbook import audit
from tests.engine.backends.torch.test_torch_backend import one_thread, save_model  # noqa: F401
from tests.support import tiny_tokenizer
from tests.support.project import Project

EXAMPLE = Path(__file__).parents[2] / "examples" / "harness"
TRAINER = runpy.run_path(str(EXAMPLE / "train.py"))
TAGS = [audit.IDLE_CLIP, audit.LOST_SEED, audit.STUCK_BATCH, audit.ROGUE_NORMALISER]
LAGGING = ["--publish-every", 4]


@pytest.fixture(scope="module")
def served(tmp_path_factory, request):
    folder = tmp_path_factory.mktemp("harness")
    shutil.copy(EXAMPLE / "grading.py", folder)
    save_model(tiny_tokenizer.save(folder / "tiny"), vocab_size=tiny_tokenizer.TOKENIZER.get_vocab_size())
    settings = audit.load_config(EXAMPLE / "rollbook.yaml") | {"model": {"name": "tiny"}, "partitions": 1}
    settings["sampling"] |= getattr(request, "param", {})
    project = Project(folder, None, settings)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OMP_NUM_THREADS", "1")
        project.serve()
    yield project
    project.close()


@pytest.fixture
def lab(served, capfd, monkeypatch):
    monkeypatch.chdir(served.folder)
    return Project(served.folder, capfd, served.settings)


def train(run, *options):
    TRAINER["main"]([run, "--model", "tiny", "--rate", "0.01", *map(str, options)])


def updates(lab, run):
    """A list for each column, over every commit."""
    rows = lab.sql(f"SELECT batch, superseded, metrics FROM updates WHERE run = '{run}'")
    rows = [row | row["metrics"] for row in rows]
    return {name: [row[name] for row in rows] for name in rows[0]}


def named(lab, tag, *arguments):
    """The audit fails with this tag and no other. Gives those findings."""
    printed = lab.cli("audit", "runs", *arguments, status=1)
    assert [each for each in TAGS if each in printed.out] == [tag], printed.out
    findings = json.loads(lab.cli("audit", "runs", *arguments, "--json", status=1).out)["findings"]
    failures = [finding for finding in findings if finding["level"] == "fail"]
    assert {finding["tag"] for finding in failures} == {tag}, printed.out
    return failures


def assert_quiet(lab, check, *arguments):
    """And not for want of looking: that check has something to say."""
    printed = lab.cli("audit", "runs", *arguments)
    assert [word for word in [*TAGS, "[FAIL]", "[WARN]"] if word in printed.out + printed.err] == [], printed.out
    assert f"[INFO] check {check}" in printed.out


def test_a_ratio_against_the_learner_under_lag_is_an_idle_clip(lab):
    train("idle", *LAGGING, "--ratio", "recomputed")
    seen = updates(lab, "idle")
    assert max(seen["clip_fraction"]) == 0 and min(seen["grad_norm"]) > 0
    assert max(seen["sampler_kl"][::4]) < 1e-6 and min(seen["sampler_kl"][3::4]) > 0.05  # the weights did arrive
    named(lab, audit.IDLE_CLIP, "idle")


def test_a_ratio_against_the_sampler_under_lag_is_healthy(lab):
    train("clipped", *LAGGING)
    seen = updates(lab, "clipped")
    assert max(seen["sampler_kl"]) > 0.05 and max(seen["clip_fraction"]) > 0
    assert_quiet(lab, 1, "clipped")


def test_importance_weights_under_lag_are_healthy(lab):
    train("weighted", *LAGGING, "--ratio", "recomputed", "--importance-weights")
    seen = updates(lab, "weighted")
    assert max(seen["sampler_kl"]) > 0.05 and max(seen["clip_fraction"]) == 0
    assert_quiet(lab, 1, "weighted")


def test_on_policy_ppo_that_never_clips_is_healthy(lab):
    train("on-policy", "--ratio", "recomputed")
    seen = updates(lab, "on-policy")
    assert max(seen["clip_fraction"]) == 0 and min(seen["grad_norm"]) > 0
    assert_quiet(lab, 1, "on-policy")


def test_an_arm_whose_seed_misses_the_data_has_a_lost_seed(lab):
    arms = {"base": [], "kept": ["--ratio", "recomputed"], "lost": ["--ratio", "recomputed", "--lose-seed"]}
    for arm, options in arms.items():
        for seed in (43, 44):
            train(f"{arm}-{seed}", "--seed", seed, "--tasks", 8, *options)

    def comparing(arm):
        return ["base-*", f"{arm}-*", "--arm", "base=base-*", "--arm", f"{arm}={arm}-*", "--vary", "trainer.ratio"]

    failures = json.dumps([each["evidence"] for each in named(lab, audit.LOST_SEED, *comparing("lost"))])
    assert "lost-43" in failures and "base-43" not in failures
    assert_quiet(lab, 2, *comparing("kept"))


def test_a_queue_that_trains_while_it_fills_has_a_stuck_batch(lab, caplog):
    train("stuck", "--delay", 3, "--warm-up")
    assert audit.STUCK_BATCH in caplog.text
    assert updates(lab, "stuck")["batch"] == [0, 0, 0, *range(8)]
    [finding] = named(lab, audit.STUCK_BATCH, "stuck")
    assert "3 of 11 updates reuse an earlier batch" in finding["title"]


def test_a_queue_that_waits_until_it_is_full_is_healthy(lab, caplog):
    train("waiting", "--delay", 3)
    ages = lab.value("SELECT list(age ORDER BY update_index) FROM update_summaries WHERE run = 'waiting'")
    assert ages == [min(update, 3) for update in range(8)]
    assert audit.STUCK_BATCH not in caplog.text
    assert_quiet(lab, 3, "waiting", "--max-age", 3)


def test_a_replay_after_a_restore_is_healthy(lab, caplog):
    def dying(*arguments):
        if next(lives, None) is None:
            raise MemoryError
        return TRAINER["learn"](*arguments)

    lives = iter(range(6))
    with pytest.MonkeyPatch.context() as patch, pytest.raises(MemoryError):
        patch.setitem(TRAINER["main"].__globals__, "learn", dying)
        train("restored")
    train("restored")
    assert updates(lab, "restored")["batch"] == [*range(6), *range(4, 8)]
    assert audit.STUCK_BATCH not in caplog.text
    assert_quiet(lab, 3, "restored")


@pytest.mark.parametrize("served", [{"temperature": 0}], indirect=True)
def test_a_declared_second_epoch_is_healthy_even_with_the_same_tokens(lab, caplog):
    train("twice", "--epochs", 2, "--tasks", 2)
    assert updates(lab, "twice")["batch"] == [0, 1]
    assert lab.value("SELECT count(DISTINCT fingerprint) FROM updates WHERE run = 'twice'") == 1
    assert audit.STUCK_BATCH not in caplog.text
    assert_quiet(lab, 3, "twice")


def equation(logp, logp_old, mask, advantages, **_):
    """-1/G sum_i 1/|o_i| sum_t min(r A, clip(r, 0.8, 1.2) A)"""
    total = 0
    for new, old, trained, advantage in zip(logp, logp_old, mask.bool(), advantages, strict=True):
        ratios = (new - old)[trained].exp()
        total -= sum(min(r * advantage, r.clip(0.8, 1.2) * advantage) for r in ratios) / len(ratios)
    return total / len(logp)


def trainers_loss(normaliser, logp, logp_old, mask, advantages, **_):
    return TRAINER["ppo_loss"](logp, logp_old, mask, advantages, normaliser=normaliser)


def test_a_mean_over_all_tokens_is_a_rogue_normaliser():
    with pytest.raises(audit.HarnessCheckError, match=audit.ROGUE_NORMALISER):
        audit.check_loss(partial(trainers_loss, "token"), equation, audit.random_batch()).raise_on_fail()


def test_the_loss_as_written_is_healthy():
    report = audit.check_loss(partial(trainers_loss, "sequence"), equation, audit.random_batch())
    assert [finding.level for finding in report.findings] == ["info"]

"""What makes a difference between two arms mean less than it seems to."""

import math
import tarfile

import pytest

from tests.audit.verl.made_logs import KL, SCORE, WEIGHTS, config, log_text, training, write
from tests.audit.verl.test_comparing import DECLARED, SEEDS, sent, setting


def losing(key, broken, value=math.nan):
    def change(arm, seed, settings, steps):
        for step, metrics in steps.items():
            metrics[key] = value if (arm, seed) == ("grpo", 44) and step in broken else 0.2

    return change


@pytest.mark.parametrize(
    ("key", "value"), [("actor/pg_loss", math.nan), ("actor/loss", math.nan), ("actor/grad_norm", math.inf)]
)
def test_a_loss_that_stays_broken_ends_the_stable_range_though_the_reward_holds(verdict, tmp_path, key, value):
    sent(tmp_path, losing(key, range(25, 41), value))
    report = verdict("logs")
    assert report["faults"] == [("warn", 5, "")] * 2 and report["pairs"][0]["doubted_by"] == [5]
    assert (
        f"grpo-44.log: {key} is NaN or infinite on 16 of 40 steps, first on step 25" in report["findings"][0]["title"]
    )
    assert report["runs"][1]["stable_range"]["healthy_to"] == 24
    assert ("fail", 5, "") in verdict("logs", "--baseline", "grpo", status=1)["faults"]


@pytest.mark.parametrize(("broken", "warnings"), [([3], 0), ([40], 1), (range(1, 40, 3), 1), (range(10, 17), 1)])
def test_a_skipped_step_is_a_note_and_many_warn_without_ending_the_range(verdict, tmp_path, broken, warnings):
    sent(tmp_path, losing("actor/grad_norm", broken))
    report = verdict("logs", "--baseline", "grpo")
    assert report["faults"] == [("warn", 5, "")] * warnings and f"infinite on {len(broken)} of 40" in str(report)


def test_a_copy_of_a_log_with_nan_is_still_a_copy(verdict, tmp_path):
    sent(tmp_path, losing("actor/grad_norm", [3]))
    write(tmp_path / "logs/old/copy.log", (tmp_path / "logs/grpo-44.log").read_bytes())
    assert len(verdict("logs")["runs"]) == 6


@pytest.mark.parametrize(
    ("key", "value"),
    [("data.val_files", "other.parquet"), ("actor_rollout_ref.rollout", {"val_kwargs": {"n": 4}})],
)
def test_other_validation_is_never_taken_for_the_method(audit, verdict, tmp_path, key, value):
    usual = "test.parquet" if isinstance(value, str) else {"val_kwargs": {"n": 1}}
    sent(tmp_path, setting(key, lambda arm, seed: value if arm == "tis" else usual))
    report = verdict("logs")
    assert report["faults"] == [("warn", 2, "")] and report["pairs"][0]["doubted_by"] == [2]
    assert "cannot be compared" in report["findings"][0]["title"] and f"differ in {WEIGHTS}, which" in str(report)
    assert "add --vary" not in audit("verl", *DECLARED, "--vary", WEIGHTS, status=1).out
    assert verdict(*DECLARED, "--vary", WEIGHTS, "--vary", key)["faults"] == [("warn", 2, "")]
    assert verdict(*DECLARED, "--vary", WEIGHTS, "--ignore", key)["faults"] == []


@pytest.mark.parametrize(("files", "warnings"), [("a.parquet", 2), (["c.parquet", "b.parquet"], 2), (["c.parquet"], 0)])
def test_validation_on_a_training_file(verdict, tmp_path, files, warnings):
    both = {"train_files": ["a.parquet", "b.parquet"], "val_files": files}
    sent(tmp_path, lambda arm, seed, settings, steps: settings["data"].update(both))
    report = verdict("logs")
    assert report["faults"] == [("warn", 6, "")] * warnings and report["pairs"][0]["doubted_by"] == [6][:warnings]
    assert verdict("logs", "--metric", "critic/score/mean")["faults"] == []


@pytest.mark.parametrize(
    ("grpo", "tis", "ahead"),
    [
        ((0.62, 0.62, 0.62), (0.74, 0.74, 0.74), ["tis"]),
        ((0.74, 0.73, 0.75), (0.62, 0.63, 0.61), ["grpo"]),
        ((0.62, 0.62, 0.62), (0.625, 0.625, 0.625), []),
        ((0.10, 0.17, 0.13), (0.20, 0.27, 0.23), []),  # as a few sampled problems vary
        ((math.nan,) * 3, (0.74, 0.74, 0.74), []),
    ],
)
def test_a_lead_before_any_training(verdict, tmp_path, grpo, tis, ahead):
    sent(tmp_path, lambda arm, seed, _, steps: {0: {SCORE: (tis if arm == "tis" else grpo)[seed - 43]}} | steps)
    report = verdict("logs", "--scale", 100)
    warned = [each["title"].partition(": ")[2] for each in report["findings"] if each["level"] == "warn"]
    assert [title.partition(" is ahead of ")[0] for title in warned] == ahead
    assert report["pairs"][0]["doubted_by"] == [6] * len(ahead)


@pytest.mark.parametrize("mode", ["w", "w:gz"])
def test_a_tar_of_several_logs_is_refused_and_one_of_a_single_log_is_read(audit, tmp_path, mode):
    sent(tmp_path)
    for name, content in (("all.tar", "logs"), ("one.tar", "logs/tis-43.log")):
        with tarfile.open(name, mode) as archive:
            archive.add(content)
    assert "all.tar: is a tar of several files; unpack it" in audit("verl", "all.tar", status=2).err
    assert "healthy up to update 40" in audit("verl", "one.tar").out


def test_a_lost_seed_shows_the_seed_that_was_used_and_no_interval(audit, verdict, tmp_path):
    def change(arm, seed, settings, steps):
        if arm == "tis":
            settings["data"]["seed"] = 43
            return training(43, noise=seed)

    sent(tmp_path, change)
    report, printed = verdict("logs"), audit("verl", "logs").out
    assert (report["runs"][4]["seeds"], report["runs"][4]["paired_as"]) == ({"data.seed": 43}, "44")
    assert (report["pairs"][0]["interval"], report["pairs"][0]["are_replicates"]) == (None, False)
    assert "tis-44.log  (seed 43, but named 44," in printed and "3 runs of tis saw one data order" in printed
    assert [said for said in ("95%", "3 seeds", "no two values") if said in printed] == []


def test_a_fault_of_a_third_arm_leaves_the_other_pair_alone(verdict, tmp_path):
    sent(tmp_path)
    for seed in SEEDS:
        steps = {step: each | {KL: 0.5} for step, each in training(43, noise=seed).items()}
        write(tmp_path / f"logs/lag-{seed}.log", log_text(config(43, name=f"lag_s{seed}"), steps))
    pairs = verdict("logs", "--baseline", "grpo", status=1)["pairs"]
    assert {each["a"]: (each["doubted_by"], each["are_replicates"]) for each in pairs} == {
        "lag": ([1, 2], False),
        "tis": ([], True),
    }

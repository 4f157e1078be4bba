import io
import json
import sys

import pytest

from rollbook.audit.verl import check_log, static_check
from tests.audit.verl.made_logs import CLIP, KL, WEIGHTS, config, log_text, metrics, write

ARMS = ("--arm", "grpo=logs/grpo-*.txt", "--arm", "tis=logs/tis-*.txt", "--vary", WEIGHTS)
MEAN = {"rollout_corr/rollout_is_mean": 1.0}
ONE_STEP = {"actor": {"ppo_epochs": 1, "ppo_mini_batch_size": 16}}


def older(actor=(), **algorithm):
    return {
        "actor_rollout_ref": {"actor": ONE_STEP["actor"] | dict(actor)},
        "algorithm": algorithm,
        "data": config()["data"],
    }


def renamed(key, name, steps=None):
    steps = steps or metrics()
    return {n: {name if each == key else each: value for each, value in steps[n].items()} for n in steps}


OLD_NAMES = renamed(KL, "mismatch/mismatch_k3_kl", metrics(**{"mismatch/rollout_is_mean": 1.0}))
CASES = {
    "lag": (config(), metrics(), "fail"),
    "lag, no configuration": (None, metrics(), "fail"),
    "on-policy": (config(), metrics(lag=1e-4), "quiet"),
    "weighted": (config(rollout_is="token"), metrics(), "quiet"),
    "weighted, by its metric": (None, metrics(**MEAN), "quiet"),
    "weights without a threshold": (config(rollout_is="token", rollout_is_threshold=None), metrics(), "fail"),
    "bypassed, and clipping": (config(bypass_mode=True), metrics(clip=0.1), "quiet"),
    "bypassed, and not clipping": (config(bypass_mode=True), metrics(), "fail"),
    "bypassed PPO ignores its weights": (config(rollout_is="token", bypass_mode=True), metrics(**MEAN), "fail"),
    "REINFORCE": (config(rollout_is="token", bypass_mode=True, loss_type="reinforce"), renamed(CLIP, "x/y"), "quiet"),
    "rounding noise in a ratio of 1": (config(), metrics(clip=2e-5), "fail"),
    "a loss without a clip": (config(), renamed(CLIP, "x/y"), "fail"),
    "k3 sees what the mean does not": (config(), metrics(lag=0, **{"rollout_corr/k3_kl": 0.2}), "fail"),
    "k3 is believed": (config(), metrics(**{"rollout_corr/k3_kl": 0.001}), "quiet"),
    "under actor": (config(), renamed(KL, "actor/rollout_corr/k3_kl"), "fail"),
    "0.6.0, only logging": (older(rollout_is=False, rollout_is_threshold=2.0), OLD_NAMES, "fail"),
    "0.6.0, weighted": (older(rollout_is=True, rollout_is_threshold=2.0), OLD_NAMES, "quiet"),
    "0.6.0, no configuration": (None, OLD_NAMES, "lacks"),
    "a cap": (older({"tis_imp_ratio_cap": 2}), metrics(), "quiet"),
    "another KL": (config(), renamed(KL, "actor/ppo_kl"), "lacks"),
    "no clip fraction": (None, renamed(CLIP, "x/y"), "lacks"),
    "not a number": (config(), metrics(lag=float("nan")), "lacks"),
}


@pytest.mark.parametrize("case", CASES)
def test_verdicts(tmp_path, case):
    settings, steps, expected = CASES[case]
    report = check_log(write(tmp_path / "log", log_text(settings, steps)))
    assert report.ok == (expected != "fail") and ("Idle Clip" in str(report)) == (expected == "fail")
    assert bool(report.by_level("warn")) == bool(report.no_evidence) == (expected == "lacks")


@pytest.mark.parametrize(("mini_batch", "seen"), [(4, "the drift within a batch"), (16, "noise")])
def test_a_clip_that_acts_and_cannot_see_the_lag_is_a_warning(tmp_path, mini_batch, seen):
    report = check_log(write(tmp_path / "log", log_text(config(mini_batch=mini_batch), metrics(clip=0.002))))
    [warning] = report.by_level("warn")
    assert report.ok and "does not correct" in warning.title and seen in warning.detail


def test_a_log_of_nothing_but_nan_is_an_error(audit, tmp_path):
    write(tmp_path / "log", log_text(config(), metrics(clip=float("nan"), lag=float("nan"))))
    assert "no usable metrics: every" in audit("verl", "log", status=2).err


def test_a_rounded_zero_is_said_to_be_one(tmp_path):
    text = log_text(config(mini_batch=4), metrics(clip=0.0004), show="{:.3f}".format)
    assert "under 0.0005" in check_log(write(tmp_path / "log", text)).by_level("fail")[0].detail


def test_each_stretch_of_a_resumed_run_is_judged_by_its_own_configuration(tmp_path):
    text = log_text(config(), metrics()) + log_text(config(rollout_is="token"), metrics(range(9, 12)))
    [failure] = check_log(write(tmp_path / "log", text)).by_level("fail")
    assert failure.title.startswith("steps 1 to 8: ")


def test_a_second_run_in_one_file_does_not_hide_the_first_in_silence(tmp_path):
    report = check_log(write(tmp_path / "log", log_text(config(), metrics()) + log_text(config(), metrics([1], lag=0))))
    assert report.ok and report.stats["steps"] == 1 and report.no_evidence and "a new run begins" in str(report)


def test_a_configuration_alone():
    assert [(each.level, each.title) for each in static_check(config()).findings] == [
        ("info", "the PPO ratio is 1 by construction")
    ]
    assert static_check(config(mini_batch=5)).stats["steps_per_batch"] == 4
    assert static_check(None).no_evidence and static_check({}).no_evidence
    blind = config(rollout_is="token")
    blind["actor_rollout_ref"]["rollout"]["calculate_log_probs"] = False
    assert "cannot be computed" in static_check(blind).by_level("warn")[0].title


def six_logs(folder, healthy, name="logs/{arm}-{seed}.txt"):
    for seed in (43, 44, 45):
        grpo = log_text(config(seed, name=f"grpo-{seed}"), metrics(lag=1e-4 if healthy else 0.03))
        tis = log_text(config(seed if healthy else None, "token", f"tis-{seed}"), metrics(**MEAN))
        for arm, text in (("grpo", grpo), ("tis", tis)):
            write(folder / name.format(arm=arm, seed=seed), text)


def test_six_logs_show_an_idle_clip_in_each_grpo_run_and_a_lost_seed_in_the_other_arm(audit, tmp_path):
    six_logs(tmp_path, healthy=False)
    printed = audit("verl", *ARMS, "-q", status=1)
    assert (printed.out.count("Idle Clip"), printed.out.count("Lost Seed")) == (1, 1) and "INFO" not in printed.out
    assert "(Idle Clip): grpo, all 3 runs: the sampler lags on 7 of 8 updates" in printed.out
    findings = json.loads(audit("verl", *ARMS, "--json", status=1).out)["findings"]
    assert [(each["tag"], each["title"].split(":")[0]) for each in findings if each["level"] != "info"] == [
        *(("Idle Clip", f"logs/grpo-{seed}.txt") for seed in (43, 44, 45)),
        ("Lost Seed", "3 runs of tis share data.seed"),
    ]
    assert "Idle Clip" not in audit("verl", *ARMS, "--kl-tol", 1, status=1).out


def test_their_healthy_twins_are_quiet(audit, tmp_path):
    six_logs(tmp_path, healthy=True)
    assert (
        "\n0 failed, 0 warned. Evidence is missing for arms and seeds, stable range, paired differences, which"
        in audit("verl", *ARMS, "-q").out
    )
    assert f"{WEIGHTS} differs between arms" in audit("verl", *ARMS[:4], status=1).out
    audit("verl", *ARMS[:4], "--ignore", "algorithm")
    assert "Lost Seed" in audit("verl", *ARMS, "--replicate", "data.train_batch_size", status=1).out


def test_arms_pick_among_the_logs_given_and_tell_folders_apart(audit, tmp_path):
    six_logs(tmp_path, healthy=True, name="all [1]/{arm}/{seed}/out.log")
    given = [f"all [1]/{arm}/{seed}/out.log" for arm in ("grpo", "tis") for seed in (43, 44)]
    arms = ("--arm", "a=grpo/*/out.log", "--arm", "b=**/tis/*/*", "--vary", WEIGHTS)
    report = json.loads(audit("verl", *given, tmp_path / given[0], *arms, "--json").out)
    assert report["stats"]["check 2: arms"]["arms"] == {"a": given[:2], "b": given[2:]}
    assert "is in no arm" in audit("verl", *given, *arms[:2]).out
    assert audit("verl", "*/grpo/**/*.log").out.startswith("3 runs in 1 arm, inferred")


def test_arms_are_compared_without_a_kl_and_not_without_a_configuration(audit, tmp_path):
    for seed in (1, 2):
        write(tmp_path / f"logs/grpo-{seed}.txt", log_text(config(1), renamed(KL, "x/y")))
        write(tmp_path / f"logs/tis-{seed}.txt", log_text(None, metrics(**MEAN)))
    report = json.loads(audit("verl", *ARMS, "--json", status=1).out)
    assert [each["tag"] for each in report["findings"] if each["level"] == "fail"] == ["Lost Seed"]
    assert {"check": 2, "reason": "logs/tis-1.txt: its configuration could not be compared"} in report["no_evidence"]


def test_seeds_without_shuffling_and_secrets(audit, tmp_path):
    for seed in (1, 2):
        settings = config(seed) | {"ray_kwargs": {"env_vars": {"HF_TOKEN": f"hf_private{seed}"}}}
        settings["data"]["shuffle"] = False
        write(tmp_path / f"{seed}.log", log_text(settings, metrics(lag=0)))
    printed = audit("verl", "--arm", "a=*.log").out
    assert (
        "[WARN] check 2 (arms and seeds): data.shuffle is off" in printed
        and "HF_TOKEN" in printed
        and "hf_private" not in printed
    )


def test_a_log_on_standard_input(audit, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(log_text(config(), metrics()).encode())))
    assert "(Idle Clip): standard input" in audit("verl", "-", status=1).out


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "give a LOG"),
        (["gone.txt"], "gone.txt: cannot be read"),
        (["x" * 300], "too long"),
        (["nothing"], "nothing: this folder holds no log"),
        (["--arm", "logs/*"], "NAME=GLOB"),
        (["--arm", "a=logs/dapo-*"], "a=logs/dapo-*: no file matches"),
        (["--arm", "a=logs/*", "--arm", "b=./logs/../logs/tis-*"], "logs/tis-43.txt is in two arms, a and b"),
        (["logs/tis-43.txt", "--vary", WEIGHTS], "--vary needs arms"),
        (["logs/tis-43.txt", "--kl-tol", "nan"], "--kl-tol must be a number, 0 or more"),
        (["logs/tis-43.txt", "empty.txt", "--json"], "empty.txt: no usable metrics"),
    ],
)
def test_bad_usage_exits_2(audit, tmp_path, arguments, cause):
    six_logs(tmp_path, healthy=True)
    write(tmp_path / "empty.txt", "")
    (tmp_path / "nothing").mkdir()
    printed = audit("verl", *arguments, status=2)
    assert cause in printed.err and not printed.out

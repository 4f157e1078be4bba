"""`audit verl` on what a reviewer is sent."""

import gzip
import math

import pytest

from tests.audit.verl.made_logs import KL, REWARD, SCORE, WEIGHTS, config, log_text, metrics, training, write

SEEDS = (43, 44, 45)
FINALS = {"grpo": (0.75, 0.76, 0.77), "tis": (0.76, 0.78, 0.80)}
DECLARED = ("--arm", "grpo=logs/grpo*", "--arm", "tis=logs/tis*")


def sent(folder, change=lambda arm, seed, settings, steps: None, file="logs/{arm}-{seed}.log", name="{arm}_s{seed}"):
    """A healthy comparison, but for what `change` does to a run's settings, or to its steps, which it may return."""
    for number, (arm, seed) in enumerate((arm, seed) for arm in FINALS for seed in SEEDS):
        fields = {"arm": arm, "seed": seed, "number": number}
        settings = config(seed, "token" if arm == "tis" else None, name.format(**fields))
        steps = training(seed, final=FINALS[arm][seed - 43])
        steps = change(arm, seed, settings, steps) or steps
        write(folder / file.format(**fields), log_text(settings, steps))


def setting(key, value, where=lambda arm, seed: True):
    def change(arm, seed, settings, steps):
        section, _, name = key.partition(".")
        if where(arm, seed):
            settings.setdefault(section, {})[name] = value(arm, seed) if callable(value) else value

    return change


def unseeded(arm, seed, settings, steps):
    if arm == "tis":
        settings["data"]["seed"] = None
        return training(0, noise=seed)


def test_a_healthy_folder_passes_with_its_arms_its_difference_and_what_was_not_checked(audit, verdict, tmp_path):
    sent(tmp_path)
    report = verdict("logs", "--scale", 100)
    assert (report["faults"], report["lacking"]) == ([], [3, 4, 7])
    assert report["arms"] == {arm: [f"logs/{arm}-{seed}.log" for seed in SEEDS] for arm in FINALS}
    assert {*report["stats"]} == {"experiment", "check 2: arms", *(run["name"] for run in report["runs"])}
    assert report["pairs"] == [
        {
            **{"a": "tis", "b": "grpo", "metric": SCORE, "setting": None, "scale": 100, "mean": pytest.approx(2)},
            **{"interval": pytest.approx([-0.484, 4.484], abs=1e-3), "are_replicates": True, "doubted_by": []},
            "by_seed": [
                {"seed": str(seed), "a": a, "b": b, "difference": pytest.approx(seed - 42)}
                for seed, a, b in zip(SEEDS, FINALS["tis"], FINALS["grpo"], strict=True)
            ],
            "taken_from": {run["name"]: "step 40" for run in report["runs"]},
        }
    ]
    assert report["runs"][3] == {
        **{"name": "logs/tis-43.log", "files": ["logs/tis-43.log"], "arm": "tis", "setting": None},
        **{"seeds": {"data.seed": 43}, "paired_as": "43", "data_order": report["runs"][0]["data_order"]},
        **{"first_step": 1, "last_step": 40, "stable_range": {"healthy_to": 40, "last": 40, "cause": ""}},
    }
    printed = audit("verl", "logs").out
    assert printed.startswith("6 runs in 2 arms, inferred") and "  tis\n    logs/tis-43.log  (seed 43," in printed
    assert f"the arms differ in {WEIGHTS}, which" in printed and "  44    0.78  0.76  +0.02\n" in printed
    assert printed.count("[NONE]") == 3 and "[INFO] check 5 (stable range): tis " in printed
    assert audit("verl", "logs", "-q").out.endswith(
        f"tis is ahead of grpo by 0.02 in {SCORE}, but the 95% interval includes 0.\n"
        "0 failed, 0 warned. No log can settle these checks: each update's data, the loss, claims.\n"
    )


@pytest.mark.parametrize(
    ("file", "name", "arms"),
    [
        ("logs/slurm-{number}.out", "{arm}_seed{seed}_lr1e-6", ["grpo_lr1e-6", "tis_lr1e-6"]),
        ("logs/{arm}_s{seed} (1).txt", "gsm8k", ["grpo", "tis"]),
        ("logs/{arm}/{seed}/console", "gsm8k", ["grpo", "tis"]),
        ("logs/seed{seed}/{arm}.log", "gsm8k", ["grpo", "tis"]),
        ("logs/{number}.log", "run-{number}", ["rollout_is=None", "rollout_is=token"]),
    ],
)
def test_arms_are_inferred_from_whichever_names_tell_them(verdict, tmp_path, file, name, arms):
    sent(tmp_path, file=file, name=name)
    report = verdict("logs")
    assert report["faults"] == [] and {arm: len(runs) for arm, runs in report["arms"].items()} == dict.fromkeys(arms, 3)
    assert [each["mean"] for each in report["pairs"]] == [pytest.approx(0.02)]


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (setting("algorithm.rollout_correction", {}), "no setting tells the arms apart"),
        (setting("actor_rollout_ref.seed", lambda arm, seed: seed), "which is taken for the method"),
    ],
)
def test_arms_that_differ_in_code_alone_and_further_seeds_raise_no_alarm(verdict, tmp_path, change, said):
    sent(tmp_path, change)
    report = verdict("logs")
    assert report["faults"] == [] and [*report["arms"]] == ["grpo", "tis"] and said in str(report)


@pytest.mark.parametrize(
    ("change", "tag", "said"),
    [
        (unseeded, "Lost Seed", "data.seed is unset there"),
        (setting("trainer.nnodes", 2, lambda arm, seed: arm == "tis"), "", "the arms differ in 2 settings"),
        (setting("trainer.nnodes", 2, lambda *run: run == ("tis", 44)), "", "logs/tis-44.log has 2"),
    ],
)
def test_what_only_warns_between_inferred_arms_fails_in_a_declared_design(verdict, tmp_path, change, tag, said):
    sent(tmp_path, change)
    report = verdict("logs")
    assert report["faults"] == [("warn", 2, tag)] and said in str(report) and len(report["pairs"][0]["by_seed"]) == 3
    for design in (["logs"], DECLARED):
        assert verdict(*design, "--vary", "rollout_is", status=1)["faults"] == [("fail", 2, tag)]


def test_an_undeclared_method_and_an_unknown_key_come_with_advice(audit, tmp_path):
    sent(tmp_path)
    assert f"add --vary {WEIGHTS}" in audit("verl", *DECLARED, status=1).out
    printed = audit("verl", *DECLARED, "--vary", "rolout_is", status=1).out
    assert "Check the spelling" in printed and "did you mean 'rollout_is'" in printed
    sent(tmp_path, setting("trainer.nnodes", 2, lambda *run: run == ("tis", 44)))
    printed = audit("verl", "logs", "--vary", WEIGHTS, status=1).out
    assert "trainer.nnodes differs within tis" in printed and "add --vary" not in printed


def test_a_collapse_warns_fails_in_the_baseline_and_qualifies_the_difference(audit, verdict, tmp_path):
    sent(tmp_path, lambda arm, seed, *_: arm == "grpo" and training(seed, final=0.05, collapse=25))
    report = verdict("logs")
    assert report["faults"] == [("warn", 5, "")] and report["runs"][0]["stable_range"]["healthy_to"] == 25
    assert verdict("logs", "--baseline", "tis")["faults"] == [("warn", 5, "")]
    printed = audit("verl", "logs", "--baseline", "grpo", status=1).out
    assert "[FAIL] check 5 (stable range): the baseline grpo is healthy up to update 25" in printed
    assert "but the audit puts that in doubt (stable range)." in printed


def test_a_seed_that_is_printed_and_misses_the_data(verdict, tmp_path):
    sent(tmp_path, lambda arm, seed, *_: arm == "tis" and training(0, noise=seed))
    report = verdict(*DECLARED, "--vary", WEIGHTS)
    assert report["faults"] == [("warn", 2, "Lost Seed")]
    assert report["findings"][0]["evidence"]["runs"] == [f"logs/tis-{seed}.log" for seed in SEEDS]
    assert verdict("logs", "--ignore", "data_order")["faults"] == []


def test_prompt_lengths_that_tell_nothing_are_no_evidence(verdict, tmp_path):
    sent(tmp_path, lambda *run: {step: each | {"prompt_length/mean": 64 + step % 2} for step, each in run[3].items()})
    assert (verdict("logs")["faults"], verdict("logs")["lacking"]) == ([], [2, 3, 4, 7])
    sent(tmp_path, setting("algorithm.filter_groups", {"enable": True}))
    assert verdict("logs")["lacking"] == [2, 3, 4, 7]


def test_one_seed_may_give_other_lengths_under_another_tokeniser(verdict, tmp_path):
    sent(tmp_path, lambda arm, seed, *_: training(f"{arm}{seed}"))
    assert verdict("logs")["faults"] == []


def test_runs_that_end_early_or_unequally(audit, verdict, tmp_path):
    def cut(arm, seed, settings, steps):
        settings["trainer"]["total_training_steps"] = 40
        return arm == "grpo" and training(seed, 20)

    sent(tmp_path, cut)
    assert verdict("logs")["faults"] == [("warn", 5, "")] * 3
    printed = audit("verl", "logs", "-q").out
    assert "grpo, all 3 runs: ends at step 20, and trainer.total_training_steps is 40" in printed
    assert "from step 40, but logs/grpo-43.log's from step 20" in audit("verl", "logs").out
    with (tmp_path / "logs/grpo-44.log").open("a") as log:
        log.write("Traceback (most recent call last):\ntorch.OutOfMemoryError: at hf_private\n")
    printed = audit("verl", "logs").out
    assert printed.count("After that it prints torch.OutOfMemoryError.") == 1 and "hf_private" not in printed
    sent(tmp_path, lambda arm, seed, *_: arm == "grpo" and training(seed, 20))
    assert "logs/grpo-45.log has 20, logs/tis-43.log has 40" in audit("verl", "logs", "-q").out


def test_a_last_validation_that_is_missing_or_not_a_number(verdict, tmp_path):
    sent(tmp_path, lambda *run: run[:2] == ("tis", 44) and run[3][40].pop(SCORE) and None)
    [warning] = [each for each in verdict("logs")["findings"] if each["level"] == "warn"]
    assert "different stages" in warning["title"] and "logs/tis-44.log at step 30 of 40" in warning["detail"]
    sent(tmp_path, lambda arm, seed, *_: arm == "tis" and training(seed, final=math.nan))
    assert verdict("logs")["faults"] == [("warn", 6, "")] * 2


def test_numbers_too_large_to_square_count_as_not_finite(verdict, tmp_path):
    sent(tmp_path, lambda *run: run[:2] == ("tis", 44) and run[3][40].update({SCORE: 1e308, REWARD: -1e308}))
    report = verdict("logs", "--scale", 100)
    assert report["faults"] == [("warn", 5, ""), ("warn", 6, "")] and len(report["pairs"][0]["by_seed"]) == 2


def test_each_data_source_is_paired_and_any_metric_can_be(audit, verdict, tmp_path):
    more = {"val-core/aime/acc/mean@8": 0.25, "val-core/aime/acc/best@8/std": 0.1, "actor/entropy": 0.5}
    sent(tmp_path, lambda *run: run[3][40].update(more))
    assert [each["metric"] for each in verdict("logs")["pairs"]] == ["val-core/aime/acc/mean@8", SCORE]
    [pair] = verdict("logs", "--metric", "actor/entropy")["pairs"]
    assert (pair["metric"], pair["mean"]) == ("actor/entropy", 0)
    assert "from the last 4 of 40 updates" in audit("verl", "logs", "--metric", REWARD).out
    refused = audit("verl", "logs", "--metric", "actor/entropie", status=2).err
    assert "did you mean 'actor/entropy'" in refused and SCORE in refused
    assert "The arms are 'grpo', 'tis'" in audit("verl", "logs", "--baseline", "ppo", status=2).err


def test_a_sweep_is_paired_setting_by_setting(verdict, tmp_path):
    for nodes in (1, 2):
        sent(tmp_path, setting("trainer.nnodes", nodes), f"logs/{{arm}}-n{nodes}-{{seed}}.log")
    report = verdict(*DECLARED, "--vary", "rollout_is", "--vary", "nnodes")
    assert report["faults"] == [] and [each["setting"] for each in report["pairs"]] == [
        f"trainer.nnodes={n}" for n in (1, 2)
    ]


def test_logs_with_no_more_than_the_clip_lack_every_other_check(verdict, tmp_path):
    write(tmp_path / "run.log", log_text(config(), metrics(lag=0)))
    assert verdict("run.log")["lacking"] == [2, 3, 4, 5, 6, 7]
    for seed in SEEDS:
        write(tmp_path / f"logs/a-{seed}.log", log_text(None, metrics(lag=0)))
    report = verdict("logs")
    assert (report["faults"], report["lacking"], len(report["arms"]["a"])) == ([], [2, 3, 4, 5, 6, 7], 3)


def test_a_folder_may_hold_other_things(audit, verdict, tmp_path):
    sent(tmp_path)
    for name in ("notes.txt", "model.safetensors", ".git/index", "empty"):
        write(tmp_path / "logs" / name, "" if name == "empty" else "words\n")
    assert verdict("logs")["faults"] == [] and "logs/empty, logs/notes.txt." in audit("verl", "logs").out
    write(tmp_path / "logs/old/tis.gz", gzip.compress((tmp_path / "logs/tis-43.log").read_bytes()))
    write(tmp_path / "logs/crashed.log", log_text(config(46), {}))
    report = verdict("logs")
    assert [each["title"] for each in report["findings"] if each["level"] != "info"] == [
        "logs/crashed.log is left out",
        "logs/old/tis.gz has the same steps as logs/tis-43.log, and is left out as a copy",
    ]
    assert report["lacking"] == [1, 3, 4, 7] and len(report["runs"]) == 6
    write(tmp_path / "paper/notes.txt", "words\n")
    assert "none of these is a verl log: paper/notes.txt" in audit("verl", "paper", status=2).err


def test_a_glob_says_which_logs_it_left_in_a_folder(audit, verdict, tmp_path):
    sent(tmp_path, file="{arm}/{seed}.log")
    (tmp_path / "grpo/45.log").rename(write(tmp_path / "grpo/rerun/45.log", ""))
    printed = audit("verl", "--arm", "a=grpo/*", "--arm", "b=tis", "--vary", WEIGHTS, "-q").out
    assert printed.startswith("5 runs in 2 arms, as given") and "grpo/rerun/45.log. Name a folder" in printed
    for whole in ("grpo", "grpo/**"):
        assert verdict("--arm", f"a={whole}", "--arm", "b=tis", "--vary", WEIGHTS)["faults"] == []


def test_a_run_that_was_resumed_into_a_new_file_is_one_run(verdict, tmp_path):
    sent(tmp_path)
    settings, steps = config(43, "token", "tis_s43"), training(43, final=0.76)
    write(tmp_path / "logs/tis-43.log", log_text(settings, {step: steps[step] for step in range(1, 26)}))
    write(tmp_path / "logs/tis-43-again.log", log_text(settings, {step: steps[step] for step in range(21, 41)}))
    report = verdict(*DECLARED, "--vary", WEIGHTS)
    assert report["faults"] == [] and report["pairs"][0]["mean"] == pytest.approx(0.02)
    assert report["runs"][3]["files"] == ["logs/tis-43.log", "logs/tis-43-again.log"]


def test_like_findings_are_said_once_with_their_ranges(audit, tmp_path):
    lags = {("grpo", 43): 0.5, ("grpo", 45): 12.0}
    sent(tmp_path, lambda *run: run[3][40].update({KL: lags.get(run[:2], 1e-4)}))
    printed = audit("verl", "logs", "-q", status=1).out
    assert "(Idle Clip): logs/grpo-43.log, logs/grpo-45.log: the sampler lags on 1 of 40 updates" in printed
    assert "KL reaches 0.5 to 12 nats" in printed and printed.count("[FAIL]") == 1


@pytest.mark.parametrize(
    "command",
    [("paired", "logs/tis-43.log", "a", "b"), ("paired", "logs/**", "a", "b"), ("batches", "logs"), ("runs", "logs")],
)
def test_other_audits_point_here(audit, tmp_path, command):
    sent(tmp_path)
    assert "has verl's console output. For that, run: rollbook audit verl " in audit(*command, status=2).err

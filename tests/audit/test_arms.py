import argparse
import math
import tracemalloc
from dataclasses import make_dataclass
from types import MappingProxyType, SimpleNamespace

import numpy as np
import pytest

from rollbook import audit as pth

WEIGHTS = "algorithm.rollout_correction.rollout_is"


def comparison(seeds=(43, 44)):
    """Flat configurations of a sound one."""
    return {
        f"{arm}-{seed}": {
            WEIGHTS: weights,
            "data.seed": seed,
            "optim.lr": 2e-6,
            "trainer.experiment_name": f"{arm}_s{seed}",
            "trainer.default_local_dir": f"/runs/{arm}{seed}",
            "profiler.save_path": f"/profiles/{arm}_s{seed}/trace",
        }
        for arm, weights in (("grpo", None), ("tis", "token"))
        for seed in seeds
    }


def changed(key, values, runs=None):
    """With `...` for a run that lacks the key."""
    runs = runs or comparison()
    for settings, value in zip(runs.values(), values, strict=True):
        settings[key] = value
        if value is ...:
            del settings[key]
    return runs


def check(runs, vary=WEIGHTS, **options):
    return pth.check_arms(runs, lambda run: run.split("-")[0], vary, **options)


def problems(report):
    found = report.by_level("fail") + report.by_level("warn")
    return [(each.tag or each.level, each.evidence["key"], each.evidence.get("arm")) for each in found]


def nested(flat):
    root = {}
    for key, value in flat.items():
        *sections, name = key.split(".")
        place = root
        for section in sections:
            place = place.setdefault(section, {})
        place[name] = value
    return root


@pytest.mark.parametrize("form", [dict, nested, MappingProxyType, lambda flat: argparse.Namespace(**flat)])
@pytest.mark.parametrize("vary", [[WEIGHTS], WEIGHTS, "algorithm", "*.rollout_is"])
def test_a_sound_comparison_is_quiet(form, vary):
    runs = {run: form(settings) for run, settings in comparison().items()}
    report = pth.check_arms(runs, {run: run[:-3] for run in runs}, vary)
    assert problems(report) == [] and report.no_evidence == []
    assert report.stats["arms"] == {"grpo": ["grpo-43", "grpo-44"], "tis": ["tis-43", "tis-44"]}
    assert report.stats["replicates"] == {"grpo": {"data.seed": [43, 44]}, "tis": {"data.seed": [43, 44]}}


@pytest.mark.parametrize("lost", [(1, 1), (None, None), (..., ...), (None, ...), (1, 1.0), (1, "1")])
def test_a_seed_that_never_reaches_an_arm(lost):
    assert problems(check(changed("data.seed", [43, 44, *lost]))) == [(pth.LOST_SEED, "data.seed", "tis")]


def test_two_runs_of_three_that_share_a_seed_are_named():
    [finding] = check(changed("data.seed", [1, 2, 3, 1, 2, 2], comparison((1, 2, 3)))).by_level("fail")
    assert (finding.tag, finding.evidence["runs"]) == (pth.LOST_SEED, ["tis-2", "tis-3"])


def test_every_replicate_key_must_vary_and_a_grid_of_them_does():
    both = ["data.seed", "model.seed"]
    runs = changed("model.seed", [1, 2, 1, 1])
    assert problems(check(runs, replicate=both)) == [(pth.LOST_SEED, "model.seed", "tis")]
    assert problems(check(runs, replicate="*.seed")) == [(pth.LOST_SEED, "model.seed", "tis")]
    assert problems(check(changed("model.seed", [42] * 4), replicate="*.seed")) == []
    grid = changed("model.seed", [1, 2] * 4, changed("data.seed", [1, 1, 2, 2] * 2, comparison(range(4))))
    assert problems(check(grid, replicate=both)) == []


def test_a_key_that_no_run_has_fails_with_a_suggestion():
    report = check(comparison(), replicate="seed")
    assert report.tags == [pth.LOST_SEED] and "did you mean 'data.seed'" in str(report)
    report = check(comparison(), [WEIGHTS, "optim.lrr"])
    assert problems(report) == [("fail", "optim.lrr", None)] and "did you mean 'optim.lr'" in str(report)


def test_lone_runs_are_no_evidence_of_seeds():
    report = check(comparison([43]))
    assert problems(report) == [] and report.no_evidence


@pytest.mark.parametrize("values", [["token"] * 4, [None, "token"] * 2])
def test_a_variation_that_does_not_tell_the_arms_apart_fails(values):
    assert problems(check(changed(WEIGHTS, values))) == [("fail", WEIGHTS, None)]


def test_a_run_that_is_set_up_as_the_other_arm_warns():
    assert problems(check(changed(WEIGHTS, [None, None, "token", None]))) == [("warn", WEIGHTS, None)]


@pytest.mark.parametrize(
    ("one", "other", "differ"),
    [
        (1e-6, 2e-6, True),
        (None, ..., True),
        (1, True, True),
        ([0], [False], True),
        ("1", 1, True),
        ([1, 2], [2, 1], True),
        (1, 1.0, False),
        (math.nan, float("nan"), False),
        ([{"a": math.nan}], ({"a": np.float32("nan")},), False),
        ([1, 2], np.array([1, 2]), False),
    ],
)
def test_what_counts_as_an_undeclared_difference(one, other, differ):
    report = check(changed("extra", [one, one, other, other]))
    assert problems(report) == [("fail", "extra", None)] * differ
    assert all(finding.evidence["undeclared"] for finding in report.by_level("fail"))
    assert check(changed("extra", [one, one, other, other]), ignore=[*pth.DEFAULT_IGNORE, "ext*"]).ok


def test_one_run_with_an_undeclared_difference_fails_and_is_named():
    [finding] = check(changed("optim.lr", [1, 1, 1, 2])).by_level("fail")
    assert finding.evidence["key"] == "optim.lr" and "tis-44 has 2" in finding.detail


def test_an_undeclared_difference_that_every_arm_has_within_it_warns():
    assert problems(check(changed("optim.lr", [1, 2, 1, 2]))) == [("warn", "optim.lr", arm) for arm in ("grpo", "tis")]


def test_a_section_that_one_arm_leaves_null_is_one_difference():
    runs = changed("algorithm.rollout_correction", [None, None, ..., ...], changed(WEIGHTS, [..., ..., 1, 1]))
    assert problems(check(runs)) == []


def test_a_run_that_is_called_after_a_setting_does_not_hide_it():
    runs = {arm: {"trainer.experiment_name": arm, "estimator": arm} for arm in ("grpo", "gae")}
    assert problems(check(runs, ())) == [("fail", "estimator", None)]


@pytest.mark.parametrize(
    ("key", "form", "is_hidden"),
    [("model.path", "Qwen/{}", False), ("data.files", "data/{}/train.parquet", False), ("save_path", "/p/{}", True)],
)
def test_an_arm_that_is_called_after_its_model_or_data_does_not_hide_them(key, form, is_hidden):
    runs = {arm: {"trainer.experiment_name": arm, key: form.format(arm)} for arm in ("small", "large")}
    assert problems(check(runs, ())) == [("fail", key, None)] * (not is_hidden)


@pytest.mark.parametrize("section", [argparse.Namespace, SimpleNamespace, make_dataclass("Data", ["seed"])])
def test_a_section_may_be_an_object(section):
    def runs(*seeds):
        return {f"a-{run}": argparse.Namespace(data=section(seed=seed)) for run, seed in enumerate(seeds)}

    assert problems(check(runs(1, 2), ())) == []
    assert problems(check(runs(1, 1), ())) == [(pth.LOST_SEED, "data.seed", "a")]


def test_arms_that_pair_in_part_warn_and_those_that_cannot_fail():
    assert problems(check(changed("data.seed", [1, 2, 2, 3]))) == [("warn", "data.seed", None)]
    assert problems(check(changed("data.seed", [1, 2, 3, 4]))) == [("fail", "data.seed", None)]


def test_in_a_sweep_seeds_need_differ_only_within_a_cell():
    sweep = changed("lag", [1, 1, 64, 64] * 2, comparison(range(4)))
    assert problems(check(changed("data.seed", [1, 2] * 4, sweep), [WEIGHTS, "lag"])) == []
    lost = changed("data.seed", [1, 2] * 3 + [1, 1], sweep)
    assert problems(check(lost, [WEIGHTS, "lag"])) == [(pth.LOST_SEED, "data.seed", "tis")]


@pytest.mark.parametrize(
    ("key", "form"),
    [("judge.api_key", str), ("judges", lambda text: [{"password": text}]), ("url", "https://me:{}@host".format)],
)
def test_secrets_that_differ_are_not_shown(key, form):
    report = check(changed(key, map(form, ["hunter1", "hunter1", "hunter2", "hunter2"])))
    assert problems(report) == [("fail", key, None)] and "hunter" not in report.to_json()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (({}, {}), "no runs"),
        (({"a": {}}, {}), "no arm for the run 'a'"),
        (({"a": "config.yaml"}, str), "a: a configuration should be"),
        (([{}], str), "runs should map"),
        (({"a": {}}, str, [1]), "a list of keys"),
    ],
)
def test_bad_arguments_are_named(arguments, cause):
    with pytest.raises(pth.UnusableEvidence, match=cause):
        pth.check_arms(*arguments)


def test_a_seed_that_does_not_move_the_data_order_is_lost():
    orders = {"a-1": "x", "a-2": "y", "b-1": "x", "b-2": "y"}
    seeds = {run: int(run[-1]) for run in orders}

    def levels(*arguments):
        return [finding.tag or finding.level for finding in pth.check_data_orders(*arguments).findings]

    assert levels(orders, seeds | {"a-1": "1"}) == ["info"]
    assert levels(orders | {"b-1": "z", "b-2": "z"}, seeds) == [pth.LOST_SEED, "warn", "warn"]
    assert levels(orders | {"b-1": "z"}, seeds) == ["warn"]
    assert levels(orders) == ["warn", "warn"]
    assert levels({"a": "x", "b": "y"}) == ["info"]
    assert pth.check_data_orders(orders).stats == {"distinct_orders": 2, "runs": 4}
    assert len(pth.check_data_orders({"a": "x", "b": None}).no_evidence) == 2


def test_many_settings_are_all_named_and_a_long_key_takes_little_memory():
    runs = {run: {f"key{number}": run for number in range(10_000)} for run in "ab"}
    assert len(pth.check_arms(runs, str).by_level("fail")) == 10_000
    tracemalloc.start()
    try:
        pth.check_arms({"a": {"a." * 10_000: 1}}, str)
        assert tracemalloc.get_traced_memory()[1] < 10**7
    finally:
        tracemalloc.stop()

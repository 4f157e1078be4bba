import json

import numpy as np
import pandas as pd
import pytest

from rollbook.audit import UnusableEvidence
from rollbook.audit.stability import range_of, stable_range

STEADY = [0.5, 0.52, 0.49, 0.51] * 10
FALLS = STEADY[:25] + [0.1] * 15


def levels(report):
    return {(finding.evidence["arm"], finding.evidence["setting"]): finding.level for finding in report.findings}


@pytest.mark.parametrize("updates", [12, 40, 200, 5000])
def test_noise_and_learning_are_not_a_collapse(updates):
    random = np.random.default_rng(updates)
    curves = [
        curve
        for _ in range(40)
        for curve in (
            random.normal(size=updates),
            random.binomial(8, 0.5, updates) / 8,
            random.binomial(64, np.linspace(0.1, 0.9, updates)) / 64,
        )
    ]
    assert sum(bool(range_of(curve).cause) for curve in curves) <= 2


@pytest.mark.parametrize("updates", [20, 100, 5000])
@pytest.mark.parametrize("offset", [0, -2])
def test_a_collapse_is_found_where_it_is(updates, offset):
    last_good = updates * 6 // 10
    chances = np.where(np.arange(updates) <= last_good, 0.8, 0.05)
    found = range_of(np.random.default_rng(0).binomial(64, chances) / 64 + offset)
    assert found.cause and last_good - 2 <= found.healthy_to <= last_good


def test_a_range_ends_at_its_first_collapse_or_at_a_value_that_is_not_finite():
    assert range_of(FALLS + STEADY).healthy_to == 24
    assert range_of({10: 0.5, 20: 0.6, 30: float("nan"), 40: 0.6}) == (20, 40, "update 30 was not finite")
    assert range_of([float("inf"), 1]).healthy_to is None
    assert range_of([0] * 20) == range_of([1] * 20) == (19, 19, "")


def test_a_comparison_past_the_baselines_range_fails_in_that_setting_alone():
    curves = {"grpo/1/a": STEADY, "grpo/8/a": STEADY, "grpo/8/b": FALLS, "tis/1/a": STEADY, "tis/8/a": STEADY}
    by_name = {"arm_of": lambda run: run.split("/")[0], "setting_of": lambda run: run.split("/")[1]}
    report = stable_range(curves, baseline="grpo", **by_name)
    assert report.stats["arms"] == {"grpo": {"1": 39, "8": 24}, "tis": {"1": 39, "8": 39}}
    assert [key for key, level in levels(report).items() if level != "info"] == [("grpo", "8")] and not report.ok
    assert levels(stable_range(curves, baseline="tis", **by_name))["grpo", "8"] == "warn"
    assert set(levels(stable_range(curves, baseline="grpo", compared_at=24, **by_name)).values()) == {"info"}


def test_a_baseline_that_stops_early_is_flagged_and_a_short_curve_is_no_evidence():
    report = stable_range({"base": STEADY[:10], "new": STEADY, "brief": [1, 0]}, baseline="base")
    assert levels(report) == {("base", ""): "warn", ("new", ""): "info"}
    assert [reason.split()[0] for _, reason in report.no_evidence] == ["brief"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"curves": {"a": ["x"] * 9}}, "must be numbers"),
        ({"curves": {"a": STEADY}, "baseline": "b"}, "none of the arms"),
        ({"curves": {"a": STEADY}, "arm_of": {}}, "has no arm"),
        ({"curves": {"a": STEADY}, "drop": -1}, "0 or more"),
        ({"curves": {"a": STEADY}, "drop": "x"}, "drop should be a number"),
        ({"curves": {"a": STEADY}, "compared_at": "end"}, "compared_at should be"),
        ({"curves": [STEADY]}, "curves should map"),
    ],
)
def test_bad_arguments_are_named(arguments, cause):
    with pytest.raises(UnusableEvidence, match=cause):
        stable_range(**arguments)


def test_a_curve_keeps_its_updates_in_json_and_in_a_data_frame():
    curve = {10 * update: reward for update, reward in enumerate(FALLS)}
    for curves in (json.loads(json.dumps({"a": curve})), pd.DataFrame({"a": curve})):
        report = stable_range(curves, baseline="a")
        assert report.stats["arms"] == {"a": {"": 240}} and report.findings[0].evidence["compared_at"] == 390


def test_an_update_without_a_reward_is_no_divergence():
    assert range_of([None, *STEADY]) == (40, 40, "")

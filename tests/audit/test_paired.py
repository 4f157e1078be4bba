import json
import math

import numpy as np
import pytest
from scipy import stats

import rollbook
from rollbook import audit as pth
from tests.support.findings import verdicts

RESULTS = {"tis": {43: 0.785, 44: 0.808}, "grpo": {43: 0.778, 44: 0.777}}


def test_two_seeds_give_a_mean_and_a_range_but_no_interval():
    report = pth.paired_differences(RESULTS, "tis", "grpo", scale=100)
    [finding] = report.findings
    assert (finding.level, finding.title) == ("info", "mean +1.9 over 2 seeds, range +0.7 to +3.1")
    assert "An interval takes 3 pairs" in finding.detail
    found = json.loads(report.to_json())["stats"]
    assert found.pop("differences") == pytest.approx({"43": 0.7, "44": 3.1})
    assert [found.pop(name) for name in ("mean", "min", "max")] == pytest.approx([1.9, 0.7, 3.1])
    assert found.pop("unpaired") == {"tis": [], "grpo": []}
    assert found == {"pairs": 2, "a_ahead": 2, "b_ahead": 0, "pooled_separation": True, "interval": None}


@pytest.mark.parametrize("pairs", [*range(3, 13), 31, 100, 5001])
@pytest.mark.parametrize("scale", [100, -1])
def test_the_interval_is_students(pairs, scale):
    a, b = np.random.default_rng(pairs).normal(size=(2, pairs))
    report = pth.paired_differences({"a": dict(enumerate(a)), "b": dict(enumerate(b))}, "a", "b", scale)
    expected = stats.ttest_rel(a * scale, b * scale).confidence_interval()
    assert report.stats["interval"] == pytest.approx([expected.low, expected.high], rel=1e-8)


def test_a_method_may_win_every_pair_where_the_pools_overlap():
    found = pth.paired_differences({"a": {1: 2, 2: 4, 3: 5}, "b": {1: 1, 2: 3, 3: 5}}, "a", "b").stats
    assert (found["a_ahead"], found["b_ahead"], found["pooled_separation"]) == (2, 0, False)


def test_rounding_wins_no_seed():
    report = pth.paired_differences({"a": {1: 0.1 + 0.2, 2: 0.8, 3: 0.6}, "b": {1: 0.3, 2: 0.7, 3: 0.7}}, "a", "b")
    assert (report.stats["a_ahead"], report.stats["b_ahead"], report.stats["mean"]) == (1, 1, 0)


def test_seeds_pair_however_they_are_spelled_and_the_rest_are_named():
    results = {"a": {43: 2, np.int64(44): 2, 45: 9}, "b": {"43": 1, 44.0: 1, "spare": 9}}
    report = pth.paired_differences(results, "a", "b")
    assert report.stats["differences"] == {"43": 1, "44": 1}
    assert report.stats["unpaired"] == {"a": [45], "b": ["spare"]}
    assert [finding.title[-5:] for finding in report.by_level("warn")] == ["s: 45", "spare"]


@pytest.mark.parametrize("junk", [math.nan, math.inf, None])
def test_what_is_not_finite_is_named_and_never_averaged(junk):
    report = pth.paired_differences({"a": {1: 3, 2: junk}, "b": {1: 1, 2: 1}}, "a", "b")
    assert (report.stats["pairs"], report.stats["mean"]) == (1, 2)
    assert [finding.title for finding in report.by_level("warn")] == ["a has no finite value on seed 2"]
    assert not pth.paired_differences({"a": {2: junk}, "b": {2: 1}}, "a", "b").ok


def test_no_common_seed_fails():
    report = pth.paired_differences({"a": {1: 1}, "b": {2: 1}}, "a", "b")
    assert verdicts(report) == [("fail", ""), ("warn", ""), ("warn", "")]


@pytest.mark.parametrize("kind", [KeyError, rollbook.InputError])
def test_an_unknown_method(kind):
    with pytest.raises(kind, match=r"^there is no method 'gpro' \(did you mean 'grpo'"):
        pth.paired_differences(RESULTS, "tis", "gpro")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((RESULTS, "tis", "tis"), "itself"),
        ((RESULTS, "tis", "grpo", 0), "scale"),
        ((RESULTS, "tis", "grpo", math.nan), "scale"),
        ((RESULTS | {"tis": [0.7]}, "tis", "grpo"), "should map seeds to values"),
        ((RESULTS | {"tis": {43: "high"}}, "tis", "grpo"), r"results\['tis'\]\[43\] should be a number"),
        ((RESULTS | {"tis": {43: 1, "43": 2}}, "tis", "grpo"), "43 twice"),
    ],
)
def test_bad_arguments_are_named(arguments, cause):
    with pytest.raises(pth.UnusableEvidence, match=cause):
        pth.paired_differences(*arguments)


def test_a_difference_that_would_overflow_is_no_tie():
    report = pth.paired_differences({"a": {0: 1e308, 1: 2.0}, "b": {0: 0.0, 1: 1.0}}, "a", "b", scale=100)
    assert report.stats["differences"] == {"1": 100} and "no finite value on seed 0" in report.findings[0].title


def test_its_figures_have_one_precision():
    results = {"a": {0: 3.0312, 1: 1.5163, 2: 1.8234}, "b": dict.fromkeys(range(3), 0)}
    [finding] = pth.paired_differences(results, "a", "b").findings
    assert finding.title == "mean +2.12 over 3 seeds, range +1.52 to +3.03" and "+0.13 to +4.11." in finding.detail

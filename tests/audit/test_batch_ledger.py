import math

import numpy as np
import pytest
import torch

from rollbook import audit as pth
from tests.support.findings import verdicts

STUCK = [("fail", pth.STUCK_BATCH)]


def test_a_first_batch_that_is_served_33_times_in_100_updates():
    ledger = pth.BatchLedger()
    for update in range(100):
        ledger.record(update, pth.batch_fingerprint(torch.full((4, 8), max(update - 32, 0))), age=min(update, 32))
    report = ledger.report(expected_age=lambda update: min(update, 32))
    reuse, age = report.findings
    assert (reuse.level, reuse.tag, reuse.title) == (*STUCK[0], "32 of 100 updates reuse an earlier batch")
    assert "68 distinct batches. Updates 0 to 32 all" in reuse.detail
    assert (age.level, age.title) == ("info", "data age follows the design on every update")
    counts = {"updates": 100, "distinct_batches": 68, "reused_updates": 32, "longest_repeat": 33, "repeated_batches": 1}
    assert report.stats == counts | {"age_min": 0, "age_max": 32}
    with pytest.raises(pth.HarnessCheckError, match=pth.STUCK_BATCH):
        report.raise_on_fail()


@pytest.mark.parametrize(
    ("ids", "options", "expected"),
    [
        ("abcd", {}, []),
        ("abca", {}, STUCK),
        ("aaaa", {"expect_unique": False}, []),
        ("aabb", {"max_uses": 2}, []),
        ("aaab", {"max_uses": 2}, STUCK),
        ("abcbcd", {"updates": [0, 1, 2, 1, 2, 3]}, []),  # a restore
        ("abcbca", {"updates": [0, 1, 2, 1, 2, 3]}, STUCK),
        ("aba", {"updates": np.array([30, 20, 10])}, STUCK),
        ("", {}, [("warn", "")]),
    ],
)
def test_which_repeats_are_stuck(ids, options, expected):
    report = pth.check_batch_ids([*ids], **options)
    assert verdicts(report) == expected
    assert (pth.STUCK_BATCH in str(report)) == (expected == STUCK)


def test_scattered_repeats_are_listed():
    report = pth.check_batch_ids(dict(enumerate([7, 7, 8, 7, 9, 8], start=1)))
    assert "Updates 1 to 2, 4 all" in str(report) and "Updates 3, 6 all" in str(report)
    assert (report.stats["longest_repeat"], report.stats["repeated_batches"]) == (2, 2)


@pytest.mark.parametrize("design", [2, np.int64(2), lambda update: 2, [2, 2, 2], {0: 2, 1: 2, 2: 2}])
def test_age_against_the_design(design):
    assert verdicts(pth.check_batch_ids([*"abc"], None, torch.tensor([2, 2, 2]), True, design)) == []
    report = pth.check_batch_ids([*"abc"], ages=[2, 1, 2], expected_age=design)
    assert verdicts(report) == [("fail", "")] and "Update 1 had data of age 1, where the design says 2" in str(report)


@pytest.mark.parametrize("ages", [None, [0, None], [0, math.nan]])
def test_an_age_that_is_unknown_does_not_follow_the_design(ages):
    report = pth.check_batch_ids([*"ab"], ages=ages, expected_age=0)
    assert report.no_evidence and "every update" not in str(report)


@pytest.mark.parametrize(
    ("ids", "options", "cause"),
    [
        ("batches.csv", {}, "should be a list"),
        (["a", None], {}, "update 1 has no batch"),
        (["a", math.nan], {}, "update 1 has no batch"),
        (["a"], {"ages": [1, 2]}, "1 entry, and ages 2"),
        (["a"], {"ages": ["old"]}, "age at update 0 should be a number"),
        (["a"], {"updates": [0.5]}, "whole number"),
        (["a"], {"max_uses": 0}, "max_uses"),
    ],
)
def test_bad_arguments_are_named(ids, options, cause):
    with pytest.raises(pth.UnusableEvidence, match=cause):
        pth.check_batch_ids(ids, **options)


def test_an_id_is_the_same_in_an_array_and_out_of_it():
    report = pth.check_batch_ids([5, np.int64(5), torch.tensor(5)])
    assert report.stats["distinct_batches"] == 1 and "one batch (5)" in str(report)

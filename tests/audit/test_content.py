import math
import re
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
import torch

import rollbook
from rollbook import audit as pth


@dataclass
class Proto:
    ids: object


ROWS = [[1, 2, 3], [4, 5, 6]]
RAGGED = [[1, 2], [3, 4, 5, 6]]
# Each list holds one content, in several forms.
CONTENTS = [
    [ROWS, np.int32(ROWS), np.uint64(ROWS), np.array(ROWS, object), torch.tensor(ROWS), [*torch.tensor(ROWS)]],
    [ROWS[::-1], torch.tensor(ROWS[::-1], dtype=torch.bfloat16, requires_grad=True), np.asfortranarray(ROWS[::-1])],
    [[1, 2, 3, 4, 5, 6], range(1, 7), (1.0, 2, 3, 4, 5, 6), [*np.arange(1, 7)], [*torch.arange(1, 7)]],
    [RAGGED, np.array([*map(np.array, RAGGED)], object), torch.nested.nested_tensor(RAGGED, layout=torch.jagged)],
    [[0.5, math.nan, 0.0], torch.tensor([0.5, -math.nan, -0.0], dtype=torch.float16)],
    [["a", "bc"], np.array(["a", "bc"]), np.array(["a", "bc"], object)],
    [["ab", "c"]],
    [[b"ab", b"c"], np.array([b"ab", b"c"])],
    [["1", "2"]],
    [[1, 2]],
    [[2**63 + 1, 1], np.uint64([2**63 + 1, 1])],
    [[2**63 + 2, 1]],
    [[2**60 + 1, 0.5]],
    [[2**60 + 2, 0.5]],
    [[None, "\ud800"]],
    [[{"ids": ROWS, "n": 1}], [{"n": 1, "ids": torch.tensor(ROWS)}]],
    [[{"ids": ROWS}], [Proto(np.array(ROWS))]],
]


@pytest.mark.parametrize("fingerprint", [pth.batch_fingerprint, pth.data_order_fingerprint])
def test_a_fingerprint_follows_content_and_nothing_else(fingerprint):
    found = [{fingerprint(form) for form in forms} for forms in CONTENTS]
    assert [len(each) for each in found] == [1] * len(CONTENTS)
    assert len(set().union(*found)) == len(CONTENTS)
    assert all(re.fullmatch("[0-9a-f]{16}", each.pop()) for each in found)


def test_fingerprints_that_were_logged_stay_comparable():
    assert [pth.data_order_fingerprint([3, 1, 2]), pth.batch_fingerprint({"a": ["b", 0.5]}, None)] == [
        "71c304a8d01c84a1",
        "b5d048feaff69ce7",
    ]


def test_one_token_in_the_middle_of_a_large_batch_shows():
    ids = torch.zeros(512, 2048, dtype=torch.long)
    before = pth.batch_fingerprint({"input_ids": ids})
    ids[256, 1024] = 1
    assert pth.batch_fingerprint({"input_ids": ids}) != before


def test_parts_keep_their_order_and_their_bounds():
    assert len({pth.batch_fingerprint(*parts) for parts in [([1], [2, 3]), ([1, 2], [3]), ([2, 3], [1])]}) == 3


def test_rollbooks_own_batch_keeps_the_fingerprint_that_the_ledger_has():
    assert pth.BatchLedger().record(0, rollbook.Batch("run", 0, "0123456789abcdef", [])) == "0123456789abcdef"


def test_what_has_no_content_or_no_order_is_refused():
    looped = []
    looped.append(looped)
    for parts in [(), (object(),), (iter([1]),), (looped,)]:
        with pytest.raises(pth.UnusableEvidence):
            pth.batch_fingerprint(*parts)
    for ids in [[], {1, 2}, "ids", None]:
        with pytest.raises(pth.UnusableEvidence):
            pth.data_order_fingerprint(ids)


def test_a_data_frames_order_is_that_of_its_rows():
    frames = (pd.DataFrame({"id": ids, "source": "gsm8k"}) for ids in ([1, 2], [2, 1], [1, 2]))
    one, other, again = map(pth.data_order_fingerprint, frames)
    assert other != one == again

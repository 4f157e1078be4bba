import pytest

from rollbook.consumers.policies.history import PolicyHistory
from rollbook.schemas.events import PolicyPublished, PolicySettled

# Each is published at a multiple of 10, and settled 2 later.
LINE = [
    ("p", 1, "a"),
    ("p", 2, "b"),
    ("other", 1, "c"),
    ("p", 1, "d"),
    ("p", 1, "failed"),
    ("p", 0, "e"),
    ("p", 2, "b"),
]


@pytest.mark.parametrize(
    ("version", "began", "ended", "hashes"),
    [
        (0, 0, 5, [None]),
        (0, 63, 65, ["e"]),
        (1, 13, 35, ["a"]),
        (1, 21, 21, ["a"]),
        (1, 43, 45, ["d"]),
        (1, 53, 55, ["d"]),
        (1, 15, 45, ["a", "d"]),
        (1, 45, 55, ["d", "failed"]),
        (1, 33, 35, ["a", "d", "failed"]),
        (2, 0, 99, ["b"]),
        (3, 0, 99, []),
    ],
)
def test_a_number_stands_for_the_weights_that_had_it_at_the_time(version, began, ended, hashes):
    history = PolicyHistory("p")
    for place, (policy, number, weights) in enumerate(LINE, 1):
        fields = {"label": str(place), "parent": None, "weights_hash": weights, "folder": "f", "is_adapter": False}
        history.apply(PolicyPublished(policy=policy, version=number, **fields), 10 * place)
        history.apply(PolicySettled(label=str(place), error="no" if weights == "failed" else None), 10 * place + 2)
    assert [each and each.weights_hash for each in history.candidates(version, began, ended)] == hashes

import json
import sys

import pytest

from rollbook.schemas.errors import InputError
from tests.retrieval.search.support import library_in

ROWS = [
    {"decision_id": "D-2", "court": "OLG", "year": 2021, "text": "The lease was void."},
    {"decision_id": "D-1", "court": "LG", "year": "2019", "text": "The lease was upheld.", "judge": "Marta"},
    {"decision_id": 3, "court": "LG", "year": 2021, "text": "Salvage\u2028was awarded."},
]
LINES = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)


def decisions_in(folder, content):
    (folder / "decisions.jsonl").write_bytes(content if isinstance(content, bytes) else content.encode())
    library = library_in(folder, "decisions.jsonl", mode="lexical")
    library.prepare()
    return library.decisions


@pytest.mark.parametrize(
    "content", [LINES, json.dumps(ROWS, indent=2), "\ufeff" + LINES.replace("\n", "\r\n\r\n"), LINES.encode("utf-16")]
)
def test_decisions_are_searched_and_counted(tmp_path, content):
    decisions = decisions_in(tmp_path, content)
    first, second = decisions.search("lease", 5)
    assert first == {
        "decision_id": "D-1",
        "court": "LG",
        "year": 2019,
        "score": second["score"],
        "text": ROWS[1]["text"],
    }
    assert decisions.stats() == {"total": 3, "by_year": {"2019": 1, "2021": 2}, "by_court": {"LG": 2, "OLG": 1}}
    assert decisions.stats(2021, 2021, "LG") == {"total": 1, "by_year": {"2021": 1}, "by_court": {"LG": 1}}
    assert decisions.stats(None, 2018, None) == {"total": 0, "by_year": {}, "by_court": {}}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (LINES + "{oops", "line 4: not JSON"),
        ("[\n{},\n]", f"line {3 if sys.version_info < (3, 13) else 2}: not JSON"),
        ("[" * 100_000, "line 1: not JSON"),
        (LINES + json.dumps(ROWS[0]), "line 4: decision_id: 'D-2' is also that of line 1"),
        (json.dumps([ROWS[0], {"decision_id": "x", "year": 1, "text": ""}]), "item 2: court: is required"),
        (json.dumps({**ROWS[0], "year": True}), "line 1: year: should be a year"),
        ("7", "line 1: should be keys with values"),
    ],
    ids=range(7),
)
def test_a_faulty_file_is_named_with_its_place(tmp_path, content, message):
    with pytest.raises(InputError, match=f"decisions.jsonl, {message}"):
        decisions_in(tmp_path, content)

import gzip
import zipfile
from datetime import date, datetime, time

import pytest

from rollbook.schemas.errors import InputError
from rollbook.schemas.files import workbooks
from tests.support.sheets import SHEET, edited, parts_of, workbook, workbook_of, zipped

PLAIN = workbook([["Question", "Answer"], ["Who?", "Marta"]])


@pytest.mark.parametrize(
    ("value", "number_format", "text"),
    [
        (42.0, "0.00", "42"),
        (0.1 + 0.2, "General", "0.3"),
        (1e-7, "General", "0.0000001"),
        (123456789012345, "General", "123456789012345"),
        (3600, '#,##0 "%€"', "3600"),
        (0.25, "0%", "25%"),
        (0.5, "0%", "50%"),
        (0.125, "0%", "12.5%"),
        (7, "000", "007"),
        ("007", "@", "007"),
        (False, "General", "FALSE"),
        ("two_x000D_\nlines", "General", "two\nlines"),
        (date(2024, 2, 1), "d/m/yy", "2024-02-01"),
        (datetime(2024, 2, 1), "yyyy-mm-dd h:mm:ss", "2024-02-01"),
        (datetime(2024, 2, 1, 9, 30), "d/m/yy", "2024-02-01T09:30:00"),
        (time(9, 30), "h:mm", "09:30:00"),
    ],
)
def test_a_typed_cell_is_the_text_that_was_typed(values, value, number_format, text):
    content = workbook([["prompt", "answer"], ["a", value]], {"B2": number_format})
    assert values(content) == [{"prompt": "a", "answer": text}]


def test_midnight_is_a_time_only_among_other_times(values):
    content = workbook([["prompt", "at"], ["a", datetime(2024, 2, 1)], ["b", datetime(2024, 2, 1, 9)]])
    assert [row["at"] for row in values(content)] == ["2024-02-01T00:00:00", "2024-02-01T09:00:00"]


def test_titles_and_empty_rows_are_left_out_and_rows_keep_their_numbers(read, caplog):
    rows = [["Quiz; by Priya,\nin May"], [], [None, "Question", "Answer"], [None, 'a "b"\nc', 1], [" "], [None, "d"]]
    content = workbook(rows, {"F9": "0.0"}, more_sheets=["Old"])
    assert read(content) == [(4, {"question": 'a "b"\nc', "answer": "1"}), (6, {"question": "d"})]
    assert "read only the first sheet, 'Sheet', of 2" in caplog.text


def test_a_first_sheet_without_a_header_gives_way_to_the_only_one_that_has(values, caplog):
    notes, bank = [["Question bank"], ["By Priya"]], [["Question", "Answer"], ["Who?", "Marta"], ["Sum?", "=1+1"]]
    for first in (notes, []):
        row, fault = values(workbook_of(Notes=first, Empty=[], Bank=bank))
        assert row == {"question": "Who?", "answer": "Marta"} and "B3 holds a formula" in fault
    assert "read the sheet 'Bank', since the first sheet, 'Notes', has no usable header" in caplog.text
    assert values(workbook_of(Own=[["prompt"], ["a"]], Bank=bank)) == [{"prompt": "a"}]
    with pytest.raises(InputError, match="several others have: 'Old', 'New'; move the one to read to the front"):
        values(workbook_of(Notes=notes, Old=bank, New=bank))
    with pytest.raises(InputError, match=r"'Notes', of 3; the others are 'A', 'B'\), row 1: found no column"):
        values(workbook_of(Notes=notes, A=notes, B=[]))


def test_one_column_packed_or_with_a_false_size_is_read_whole(values):
    content = workbook([["prompt"], ["a, b"], ["c"]])
    for saved in (content, gzip.compress(content), edited(content, b'ref="A1:A3"', b'ref="A1"')):
        assert values(saved) == [{"prompt": "a, b"}, {"prompt": "c"}]


def test_a_formula_is_its_stored_result_and_a_fault_without_one(values):
    content = workbook([["prompt", "answer"], ["a", "=6*7"], ["b", "=1+1"], ["c", "#N/A"], ["d", '=""'], ["e", 1, 2]])
    content = edited(content, b"<f>6*7</f><v />", b"<f>6*7</f><v>42</v>")
    stored, unstored, error, empty, unnamed = values(edited(content, b'<c r="B5">', b'<c r="B5" t="str">'))
    assert (stored, empty) == ({"prompt": "a", "answer": "42"}, {"prompt": "d"})
    assert unstored.startswith("fault: cell B3 holds a formula with no stored result")
    assert error == "fault: cell B4 holds the error #N/A"
    assert unnamed == "fault: column 3 holds '2' and has no name; give it one"


FAR_CELLS = b"".join(b'<row r="%d"><c r="ZZZ%d"/></row>' % (number, number) for number in range(3, 240))
REFUSED = {
    "holds no tasks": workbook([]),
    "row 1: found no column 'prompt' or 'question' among 'a', 'b'": workbook([["a", "b"], [1, 2]]),
    "row 1: the column prompt: is given twice": workbook([["prompt", "Prompt"], [1, 2]]),
    "no whole .xlsx": PLAIN[:-100],
    "is a workbook or a zip file": zipped({"tasks.csv": "prompt\na"}),
    "or unpack it": zipped(parts_of(PLAIN), zipfile.ZIP_BZIP2),
    "a damaged workbook": edited(PLAIN, b"</row>", b""),
    "unpacks to more than 8 MiB": edited(PLAIN, b"<sheetData>", b"<sheetData>" + b" " * 2**23),
    "holds XML entities": zipped(parts_of(PLAIN) | {SHEET: '<!DOCTYPE a [<!ENTITY b "c">]><a/>'.encode("utf-16")}),
    "spans more than 1,048,576 rows": edited(PLAIN, b'<row r="2"', b'<row r="99999999999"'),
    "or 4,194,304 cells": edited(PLAIN, b"</sheetData>", FAR_CELLS + b"</sheetData>"),
    "that is not hidden": edited(PLAIN, b'state="visible"', b'state="hidden"', "xl/workbook.xml"),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_a_faulty_workbook_is_refused_with_its_cause(read, cause):
    with pytest.raises(InputError, match=r"tasks[:,] ") as raised:
        read(REFUSED[cause])
    assert cause in str(raised.value)


@pytest.mark.parametrize(("limit", "cause"), [("MAX_CELLS", "3 cells"), ("_MAX_CHARACTERS", "3 characters")])
def test_what_a_sheet_expands_to_is_bounded(read, monkeypatch, limit, cause):
    monkeypatch.setattr(workbooks, limit, 3)
    with pytest.raises(InputError, match=cause):
        read(PLAIN)

import csv
import io
import random

import pytest

from rollbook.schemas.errors import InputError
from rollbook.schemas.files import json_text

TABLE = [["id", "prompt", "case_id"], ["007", 'Wer fährt, "wohin";\nund\twann?', "ferry"], ["1e3", "Who?", ""]]
ROWS = [{"id": "007", "prompt": TABLE[1][1], "case_id": "ferry"}, {"id": "1e3", "prompt": "Who?"}]


def written(table, delimiter=",", **options):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator="\n", **options).writerows(table)
    return text.getvalue()


SAVED = {
    "clean": TABLE,
    "a title": [["Questions, week 3"], [], ["Exported", "today"], *TABLE],
    "a title in brackets": [["[Draft] Questions"], *TABLE],
    "a title that names the column": [["Question"], *TABLE],
    "other spelling": [[" ID", "Prompt", "Case ID "], *TABLE[1:]],
    "empty columns and rows": [[], *(["", *row, "", ""] for row in TABLE), [""] * 6, [" "]],
    "pandas' index": [[index, *row] for index, row in zip(["", "0", "1"], TABLE, strict=True)],
    "pandas' index, saved again": [[index, *row] for index, row in zip(["Unnamed: 0", "0", "1"], TABLE, strict=True)],
    "a short row": [*TABLE[:2], TABLE[2][:2]],
    "joined": [["Week"], *TABLE[:2], ["Week"], TABLE[0], TABLE[2]],
    "joined in another order": [*TABLE[:2], TABLE[0][::-1], TABLE[2][::-1]],
}


@pytest.mark.parametrize("way", SAVED)
def test_a_table_reads_the_same_however_it_was_saved(values, way):
    for delimiter in ",;\t":
        text = written(SAVED[way], delimiter)
        assert values(text) == ROWS
        assert values(text.replace("\n", "\r\n").encode("utf-8-sig")) == ROWS
        assert values(written(SAVED[way], delimiter, quoting=csv.QUOTE_ALL).encode("utf-16")) == ROWS


@pytest.mark.parametrize(
    "text",
    [
        "sep=;\n" + written(TABLE, ";"),
        "sep=^\n" + written(TABLE, "^"),
        '"A title that is not closed\n' + written(TABLE),
        "```csv\n" + written(TABLE) + "```\n",
        written(TABLE[:2]) + "\ufeff" + written(TABLE[::2], quoting=csv.QUOTE_ALL),
        'id, prompt, case_id\n007, "Wer fährt, ""wohin"";\nund\twann?", ferry\n1e3 , Who?, \n',
    ],
)
def test_a_table_reads_the_same_however_it_was_typed(values, text):
    assert values(text) == ROWS


def test_a_row_is_numbered_by_the_line_on_which_it_starts(read):
    assert [line for line, _ in read("Title\n\n" + written(TABLE))] == [4, 6]


def test_any_cells_survive(values):
    rng = random.Random(3)
    for delimiter in ",;\t":
        table = [["x" + "".join(rng.choices('a",;\t\n é\\', k=rng.randrange(9))) for _ in "ab"] for _ in range(1200)]
        expected = [{"question": question, "answer": answer} for question, answer in table]
        assert values(written([["question", "answer"], *table], delimiter)) == expected


def test_one_column_keeps_its_commas_and_quotes(values):
    prompts = ["Question, then; answer", "a, b", '"Hello", she said', "One\ttwo"]
    assert values('Prompt\nQuestion, then; answer\n"a, b"\n"Hello", she said\n\nOne\ttwo') == [
        {"prompt": prompt} for prompt in prompts
    ]


def test_tsv_may_have_no_quoting(values):
    assert values('prompt\tanswer\n"Hi" he said\t1\n"Open\t2\nPlain\t3\n') == [
        {"prompt": prompt, "answer": str(number)} for number, prompt in enumerate(['"Hi" he said', '"Open', "Plain"], 1)
    ]


def test_a_long_cell_is_read_and_the_processs_limit_is_left_alone(values):
    limit = csv.field_size_limit()
    assert values("prompt,id\n" + "x" * 2 * limit + ",1") == [{"prompt": "x" * 2 * limit, "id": "1"}]
    assert csv.field_size_limit() == limit


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("a, b,,1", "column 2 holds ' b' and has no name"),
        ("a,,1,2", "has 4 cells under 3 columns; put a cell that holds ',' in quotes"),
        ('"a" b,,1', "a quotation mark in this row"),
    ],
)
def test_a_faulty_row_is_named_and_the_next_is_read(read, row, cause):
    (line, fault), last = read(f"prompt,,id\n{row}\nc,,2\n")
    assert (line, last) == (2, (3, {"prompt": "c", "id": "2"}))
    assert fault.startswith(f"fault: {cause}")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('prompt,id\na,1\n"b,2\nc,3\n', "line 3: a quotation mark in this row is not closed"),
        ('prompt,id\n"a,1\n"b, c",2\n', "line 2: a quotation mark in this row is not closed"),
        ('prompt\n"a\nb\n', "line 2: a quotation mark in this row is not closed"),
        ("prompt,id\na,1\nfährt,2\n".encode("cp1252"), "line 3: not UTF-8 text.*Windows-1252.*fährt"),
        ("prompt,id\nabc\0,1\n", "line 2: not text: it holds NUL bytes"),
        ("prompt,ID,id\n", "line 1: the column id: is given twice"),
        (
            "Title\nText;Gold\na, b, c;1\n",
            "line 2: found no column 'prompt' or 'question' among 'Text', 'Gold'.*--prompt-",
        ),
        ("text,kind\nWho?,question\nWhy?,question\n", "line 1: found no column .* among 'text', 'kind'"),
    ],
)
def test_a_fault_of_the_whole_file_names_its_line(read, content, message):
    with pytest.raises(InputError, match=f"tasks, {message}"):
        read(content)


@pytest.mark.parametrize(
    ("row", "advice"), [("x" * 200, "cannot be told apart"), ('"a\n' + "b,1\n" * 50, "quotation mark")]
)
def test_a_row_past_the_size_limit_ends_the_file(read, monkeypatch, row, advice):
    monkeypatch.setattr(json_text, "MAX_ROW_BYTES", 100)
    with pytest.raises(InputError, match=f"line 3: longer than a row may be.*{advice}"):
        read(f"prompt,id\na,1\n{row}\nc,2\n")


def test_a_cell_too_many_in_a_very_wide_row_is_found(values):
    header = ",".join(["prompt", *map(str, range(12_000))])
    faults = values("\n".join([header, *["a," * 12_001 + "a"] * 20]))
    assert len(faults) == 20 and all("has 12002 cells under 12001 columns" in fault for fault in faults)

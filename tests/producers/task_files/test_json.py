import json
import random

import pytest

from rollbook.producers.task_files.json_rows import decode_carefully, decode_quickly
from rollbook.schemas.errors import InputError
from rollbook.schemas.files import json_text

ROWS = [
    {"id": "007", "prompt": 'Wer fährt?\u2028 😀 "]}, \\', "answer": 10**30, "metadata": {"a": [{"b": None}, 0.1]}},
    {"prompt": '\\"{[\n', "answer": -(2**63) - 1},
    {},
]
LINES = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)
LAYOUTS = {
    "lines": LINES,
    "lines without an end": LINES.rstrip(),
    "blank lines": "\n \n" + LINES.replace("\n", " \n\n"),
    "joined with cat": LINES.replace("\n", "\n\ufeff"),
    "a list on one line": json.dumps(ROWS, separators=(",", ":")),
    "an indented list": json.dumps(ROWS, indent=2, ensure_ascii=False) + "\n",
    "two lists": json.dumps(ROWS[:1]) + "\n\ufeff" + json.dumps(ROWS[1:]),
    "a list with a last comma": "[\n" + LINES.replace("\n", ",\n") + "]",
    "indented objects": "\n".join(json.dumps(row, indent="\t") for row in ROWS),
    "indented objects joined with cat": "\n\ufeff".join(json.dumps(row, indent=1) for row in ROWS),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_rows_however_it_was_saved(values, layout):
    for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"):
        for end in ("\n", "\r\n", "\r"):
            assert values(LAYOUTS[layout].replace("\n", end).encode(encoding)) == ROWS, (encoding, end)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_rows_and_their_lines_do_not_depend_on_where_chunks_end(read, chunks_of, layout):
    text = LAYOUTS[layout].replace("\n", "\r\n")
    whole = read(text)
    for size in (1, 2, 3, 7, 50):
        chunks_of(size)
        assert read(text) == read(text.encode("utf-16")) == whole


def test_a_row_is_numbered_by_the_line_on_which_it_starts(read):
    assert read('\n{"a": 1}\n\n{"a": 2}') == [(2, {"a": 1}), (4, {"a": 2})]
    assert read('\n[\n {\n  "a": 1\n },\n\n {"a": 2}, 3\n]') == [(3, {"a": 1}), (7, {"a": 2}), (7, 3)]
    assert [number for number, _ in read('{"a": 1}\n\n' * 2500)] == list(range(1, 5000, 2))


@pytest.mark.parametrize("layout", ['{"a": 1}\n%s\n{"a": 3}', '[{"a": 1},\n%s,\n{"a": 3}]'], ids=["lines", "list"])
@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ('{"a": 1, "a": 2}', "a: is given twice"),
        ('{"a": [{"b": 1, "\\u0062" : 2}]}', "b: is given twice"),
        ('{"a\\\\": 1, "a\\\\": 2}', "a\\: is given twice"),
        ('{"a": 1, "a"' + " " * 60 + ": 2}", "a: is given twice"),
        ('{"answer": NaN}', "answer: cannot be kept as JSON"),
        ('{"answer": [1e999]}', "answer: cannot be kept as JSON"),
        ('{"prompt": "\\ud800"}', "prompt: holds half of a surrogate pair"),
        ('{"\\ud800": 1}', "a key: holds half of a surrogate pair"),
        ("{'a': 1}", "not JSON"),
        pytest.param('{"a": ' + "[" * 101 + "]" * 101 + "}", "nested too deeply", id="101 levels"),
        pytest.param("[" * 100_000 + "]" * 100_000, "nested too deeply", id="deep"),
        pytest.param('{"a": ' + "9" * 5000 + "}", "not usable JSON", id="5000 digits"),
    ],
)
def test_a_faulty_row_is_named_and_the_next_is_read(read, layout, row, cause):
    first, (line, fault), last = read(layout % row)
    assert (first, line, last) == ((1, {"a": 1}), 2, (3, {"a": 3}))
    assert fault.startswith(f"fault: {cause}")


def test_the_deepest_field_that_is_allowed_is_read(values):
    text = '{"a": ' + "[" * 100 + "1" + "]" * 100 + "}"
    assert values(text) == [json.loads(text)]


@pytest.mark.parametrize("first", ['{"a": 1', "{", '{"a":', "// exported today", '{"a": 1} {"a": 2}'])
def test_a_broken_first_line_is_one_fault(read, first):
    (line, fault), *rest = read(first + '\n{"a": 2}\n{"a": 3}\n')
    assert (line, rest) == (1, [(2, {"a": 2}), (3, {"a": 3})])
    assert fault.startswith("fault: not JSON")


def test_a_fault_in_an_indented_row_gives_its_own_line_too(read):
    [(line, fault)] = read('[\n {\n  "a": 1\n  "b": 2\n }\n]')
    assert line == 2 and fault.endswith("on line 4")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[{"a": 1},\n{"a": 2', "line 2: not JSON: the row that starts here is never closed"),
        ('[{"a": 1},\n{"a": 2}', "line 2: not JSON: the list is never closed"),
        ('[{"a": 1},\n{"a": "b},\n{"a": 3}]', "line 2: not JSON: a quotation mark is not closed"),
        ('[{"a": 1}]\n]', "line 2: not JSON: a ']' closes nothing"),
        ('[{"a": 1},\n{"a": 2}},\n{"a": 3}]', "line 2: not JSON: a '}' closes nothing"),
        ('[{"a": 1}]\n{"a": 2}', "line 2: not JSON: a '{' stands outside the list"),
        ('\n```json\n[\n {"a": 1}\n]\n```', "line 2: not JSON: '```json'; remove what is above the JSON"),
    ],
)
def test_a_list_whose_rows_cannot_be_told_apart_is_refused_whole(read, text, message):
    with pytest.raises(InputError) as raised:
        read(text)
    assert f"tasks, {message}" in str(raised.value)


@pytest.mark.parametrize("size", [5, 64, 10_000])
@pytest.mark.parametrize("layout", ["%s\n%s\n%s\n%s", "[%s,\n%s,\n%s,\n%s]"], ids=["lines", "list"])
def test_the_size_limit_is_exact_and_later_rows_are_read(read, chunks_of, monkeypatch, layout, size):
    monkeypatch.setattr(json_text, "MAX_ROW_BYTES", 100)
    chunks_of(size)
    rows = [{"a": "é" * 45 + "x" * extra} for extra in (1, 2, 300, 0)]
    found = read(layout % tuple(json.dumps(row, ensure_ascii=False) for row in rows))
    too_long = f"fault: {json_text.RowTooLong()}"
    assert found == [(1, rows[0]), (2, too_long), (3, too_long), (4, rows[3])]


PIECES = ["a", ":", " :", '\\"', '\\":', "\\\\", "\\u0022", "\\u003a", "\\n", "é", "\\ud83d\\ude00", "[", "}", ",", " "]
NUMBERS = ["0", "-0", "-0.0", "1.0", "1E2", "0.1", "5e-324", "1e-999", "1.7976931348623157e308", "true", "null"]
FAULTS = ["NaN", "-Infinity", "1e999", '"\\ud800"', '"\\udc00a"', '"\\ud800\\u0041"', "01", "1.", '"\t"', '"\\x"', ""]


def random_json(rng, levels):
    def text():
        return '"' + "".join(rng.choices(PIECES, k=rng.randrange(3))) + '"'

    def space():
        return rng.choice(["", "", " ", "\t "])

    kind = rng.random()
    if levels and kind < 0.5:
        fields = [f"{text()}{space()}:{space()}{random_json(rng, levels - 1)}" for _ in range(rng.randrange(5))]
        return "{" + ",".join(fields) + "}"
    if levels and kind < 0.6:
        return "[" + ", ".join(random_json(rng, levels - 1) for _ in range(rng.randrange(4))) + "]"
    if kind > 0.99:
        depth = rng.randrange(96, 103)
        return "[" * depth + rng.choice(["", "1"]) + "]" * depth
    if kind > 0.97:
        return rng.choice(FAULTS)
    whole = str(rng.choice([1, -1]) * rng.randrange(2 ** rng.randrange(60, 70)))
    return rng.choice([text(), text(), rng.choice(NUMBERS), whole, f"{whole}.{rng.getrandbits(40)}e-9"])


def test_the_quick_and_the_careful_decoder_agree():
    rng = random.Random(6)
    quick = faulty = 0
    for _ in range(3000):
        texts = [f'{{"row": {random_json(rng, 3)}}}' for _ in range(rng.randrange(1, 3))]
        careful = [decode_carefully(text) for text in texts]
        faulty += any(isinstance(value, InputError) for value in careful)
        if (found := decode_quickly([text.encode() for text in texts])) is not None:
            assert repr(found) == repr(careful), texts
            quick += 1
    assert quick > 1500 and faulty > 500


def test_a_list_gives_what_its_rows_give_as_lines(values, chunks_of):
    rng = random.Random(7)
    texts = ['{"first": "of all the rows"}', *(f'{{"row": {random_json(rng, 3)}}}' for _ in range(300))]
    expected = values("\n".join(texts))
    chunks_of(97)
    assert values("[" + ",".join(texts) + "]") == expected

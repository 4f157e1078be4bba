import csv
import io
import json
import os
import random
from pathlib import Path

import pyarrow.parquet as pq
import pytest
import yaml

from rollbook.retrieval.corpus.folder import Corpus
from tests.retrieval.corpus.corpora import tree, write


def imported(root):
    """Of a sound corpus: for each case, the texts that each timestep adds."""
    corpus = Corpus(root)
    assert corpus.survey().faults == []
    return {
        case: [
            [page.text for page in corpus.snapshot(case, timestep).pages[before:]]
            for before, timestep in zip([0, *timesteps], timesteps, strict=False)
        ]
        for case, timesteps in corpus.timesteps().items()
    }


def as_csv(rows, **dialect):
    buffer = io.StringIO()
    csv.writer(buffer, **dialect).writerows(rows)
    return buffer.getvalue()


def steps(order):
    """`a | b + c` is two timesteps, the second with two pages."""
    return [step.split(" + ") for step in order.split(" | ")]


def source_of(folder, kind, order):
    """A case whose pages hold their own name or date, in a shuffled order."""
    values = [value for step in steps(order) for value in step]
    random.Random(order).shuffle(values)
    if kind == "names":
        return write(folder / "source", {f"c/{value}.txt": value for value in values})
    return (
        write(folder, {"t.csv": as_csv([["case", kind, "text"], *(["c", value, value] for value in values)])}) / "t.csv"
    )


@pytest.mark.parametrize(
    ("kind", "order", "options"),
    [
        ("names", "1 | 2 | 10", []),
        ("names", "Note 9 | note_10 | note-011", []),
        ("names", "1 intro | 2 fog v3 | 10 end", []),
        ("names", "ch1-p2 | ch1-p10 | ch2-p1", []),
        ("names", "1.9 | 1.10 | 2", []),
        ("names", "only one", []),
        ("names", "1.1 | 1.2 | 2.1", []),
        ("names", "week 1 day 5 | week 2 day 1", []),
        ("names", "01-28 | 02-03", ["--order-by", "number"]),
        ("order", "1.01 | 1.09 | 1.10 | 2.01", []),
        ("date", "Tue, 5 Mar 2024 12:00:00 +0000 (UTC) | Tue, 5 Mar 2024 12:00:00 -0500 (EST)", []),
        ("names", "DOC000099 | DOC100101", []),
        ("names", "z 2023-12-31 | a 2024-1-2 + b 2024_01_02 | 20240110 | 2024.02.01", []),
        ("names", "2024-03-05_2 + 2024-03-05_10 | 2024-03-06", []),
        ("names", "2024-03-05_09-30 | 2024-03-05 at 1.15.00 PM | 2024-03-05T1400 | 20240305_150000", []),
        ("names", "2024-03-05T0900+0900 | 2024-03-05T0100Z | 2024-03-04T2100-0500", []),
        ("names", "28.02.2023 | 01.03.2023 | 02.01.2024", []),
        ("names", "02-28-2023 | 03-01-2023 | 01-02-2024", []),
        ("names", "28022023 | 01032023 | 02012024", []),
        ("names", "02-01-2024 | 01-02-2024", ["--dates", "dmy"]),
        ("names", "01-02-2024 | 02-01-2024", ["--dates", "mdy"]),
        ("names", "311223 | 010124", ["--dates", "dmy"]),
        ("names", "30 Dec 2023 | January 2nd, 2024 | 5. März 2024 | 2024-Apr-01 | 02May2024 | 2024年6月1日", []),
        ("names", "December 2023 | 2024-01 | 02-2024", []),
        ("names", "01_a_2024-01-05 | 02_b_2024-01-09 + 03_a_2024-01-09", []),
        ("names", "2_2024-01-05 | 1_2024-01-09", ["--order-by", "date"]),
        ("names", "1_2024-01-09 | 2_2024-01-05", ["--order-by", "number"]),
        ("names", "mail 1 | letter 2", ["--order-by", "number"]),
        ("order", "-1 | 2 | 2.5 | 10.0", []),
        ("order", "2024-01-31 | 2024-02-01", []),
        ("order", "31012024 | 01022024", []),
        ("timestep", "2 + 2 | 10", []),
        ("date", "45291 | 45292.5 | 45300", []),
        ("date", "999999999 | 1700000000.25 | 1700000001", []),
        ("date", "12/31/23 9:05 PM | 1/2/24 12:10 AM | 1/2/24 12:05 PM", []),
        ("date", "2024-03-05T09:00:00+09:00 | 2024-03-05 01:00:00.5Z | Mon, 4 Mar 2024 21:00:00 -0500", []),
        ("date", "2024-03-05 10:00 CET | 2024-03-05 09:30 UTC | 2024-03-05 05:00 EST | 2024-03-05 13:00 GMT+2", []),
        ("date", "2024-03-04 23:00 | 2024-03-05 + 2024-03-05 10:00 + 2024-03-05 11:00 | 2024-03-06", []),
        ("date", "2024-03-01 | 2024-03-05T10:00Z", []),
        ("date", "31-Dec-99 | 5-Jan-00 | Tuesday, March 5, 2024", []),
    ],
)
def test_pages_come_in_order_and_share_the_timestep_of_their_date(cli, tmp_path, kind, order, options):
    cli("import", source_of(tmp_path, kind, order), *options)
    assert imported(tmp_path / "corpus") == {"c": steps(order)}


@pytest.mark.parametrize(
    ("kind", "order", "message"),
    [
        ("names", "01-02-2024 | 03-04-2024", "--dates dmy or --dates mdy"),
        ("names", "01022024 | 03012024", "does not tell the day from the month"),
        ("names", "24-01-05 | 23-02-06", "--dates dmy or --dates ymd"),
        ("names", "13-01-2024 | 01-13-2024", "in another order"),
        ("names", "2024-02-30 | 2024-03-01", "not a date in the calendar"),
        ("names", "2024-01-05 | notes 2", "has no date in its name"),
        ("names", "2024-01-05 to 2024-06-30 | 2024-02-01", "more than one date"),
        ("names", "01-02-2024-10-30 | 13-01-2024-11-15", "more than one date"),
        ("names", "2_2024-01-05 | 1_2024-01-09", "--order-by date or --order-by number"),
        ("names", "1 | appendix", "neither a date nor a number"),
        ("names", "01 | 1", "have one number"),
        ("names", "mail 1 | letter 2", "not numbered in one series"),
        ("names", "Q4 2023 | Q1 2024", "seem to be dated"),
        ("names", "9 March | 2 April", "seem to be dated"),
        ("names", "28.02 | 01.03", "seem to be dated"),
        ("names", "Q4-23 | Q1-24", "month or year last"),
        ("names", "report_11_23 | report_12_23 | report_01_24", "month or year last"),
        ("names", "KW52_23 | KW01_24", "month or year last"),
        ("names", "28.1 | 3.2", "month or year last"),
        ("names", "day 5 week 1 | day 1 week 2", "month or year last"),
        ("date", "28.01 | 03.02", "part of a date"),
        ("date", "12.23 | 1.24", "part of a date"),
        ("order", "28.01 | 03.02", "part of a date"),
        ("order", "1.2 | 1.9 | 1.11", "as section numbers"),
        ("order", "1.9 | 1.10", "as section numbers"),
        ("order", "1 | 1", "have one number"),
        ("order", "999 | 1.000", "thousands or decimals"),
        ("order", "1 | two", "'two' is not a number"),
        ("date", "1/2/2024 | 3/4/2024", "--dates dmy or --dates mdy"),
        ("date", "2024-03-05 | soon", "'soon' is not a date"),
        ("date", "2024-03-05 | ", "date: is empty"),
        ("date", "2024-03-05 10:00 IST | 2024-03-06", "is not a date"),
        ("date", "2024-03-05T10:00Z | 2024-03-05T11:00", "only one has a time zone"),
        ("date", "5-Jan-65 | 5-Jan-72", "century is unclear"),
        ("date", "1700000000000 | 1700000001", "different units"),
        ("date", "28022023 | 1032023", "with the year last"),
    ],
)
def test_an_order_is_never_guessed(cli, tmp_path, kind, order, message):
    assert message in cli("import", source_of(tmp_path, kind, order), status=2).err
    assert not (tmp_path / "corpus").exists()


LONG = 'Grüße; "quoted",\n\n' + "long " * 40_000
ROWS = [["007", "10", LONG], ["b", "1", " x\ty "], ["007", "2", "=1+1"]]
HEADER = ["Case ID", "Page", "Text"]


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (as_csv([HEADER, *ROWS]), []),
        (as_csv([HEADER, *ROWS], delimiter=";").encode("utf-8-sig"), []),
        (as_csv([HEADER, *ROWS], delimiter="\t").encode("utf-16"), []),
        (as_csv([HEADER, *ROWS], delimiter=";").encode("cp1252"), ["--encoding", "cp1252"]),
        ("sep=;\n" + as_csv([HEADER, *ROWS], delimiter=";", quoting=csv.QUOTE_ALL), []),
        (as_csv([["Export", "", ""], [], [*HEADER, ""], ROWS[0], ["", "", ""], [*HEADER, ""], *ROWS[1:]]), []),
        (as_csv([["who", "k", "text"], *ROWS]), ["--case-column", "Who", "--order-column", "k"]),
        ("\n".join(json.dumps({"case": case, "seq": int(n), "body": text}) for case, n, text in ROWS), []),
    ],
    ids=range(8),
)
def test_a_table_reads_the_same_however_it_was_saved(cli, tmp_path, content, options):
    cli("import", write(tmp_path, {"table": content}) / "table", *options)
    assert imported(tmp_path / "corpus") == {"007": [["=1+1"], [LONG]], "b": [[" x\ty "]]}


def test_a_table_of_dates_and_texts_is_one_case_and_later_commands_find_it(cli, tmp_path):
    cli("import", write(tmp_path, {"diary.csv": "date,text\n2024-02-01,b\n2024-01-05,a"}) / "diary.csv")
    assert imported(tmp_path / "corpus") == {"diary": [["a"], ["b"]]}
    cli("build")
    assert "No drift" in cli("verify").out
    assert "inside the corpus" in cli("push", "--to", "corpus/repositories", status=2).err


def test_a_tsv_without_quoting_a_time_column_and_a_split_column(cli, tmp_path):
    rows = "case\tdate\ttime\ttext\tsplit\tby\n"
    rows += 'a\t2024-01-05\t10:00\t"No," she said\ttest\tme\na\t2024-01-05\t9:00\tb\t\tme'
    assert "left out the columns 'by'" in cli("import", write(tmp_path, {"t": rows}) / "t").err
    assert imported(tmp_path / "corpus") == {"a": [["b"], ['"No," she said']]}
    assert Corpus(tmp_path / "corpus").split("a") == "eval"


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", [], "is empty"),
        ("case,order,text\n", [], "has no rows"),
        ("who,order,text\nb,1,a", [], "--case NAME"),
        ("case,text\na,b", [], "--order-column"),
        ("case,date,created,text\n", [], "could both be meant"),
        ("case,order,text\n", ["--text-column", "txt"], "did you mean 'text'"),
        ("case,order,text\na,1,x\na,2,one, two", [], "line 3: has 4 cells"),
        ('case,order,text\na,1,"open\na,2,x', [], "line 2: a quotation mark"),
        ("case,order,text\n,1,x\na,2", [], "line 3: text: is missing"),
        ("case,order,text\na,1,ä".encode("cp1252"), [], "--encoding cp1252"),
        ("case,order,text\na,1,ä".encode("cp1252"), ["--encoding", "nope"], "not a known text encoding"),
        ("case,order,text\na/b,1,x\na:b,1,x", [], "are too alike"),
        ("case,order,text\nab,1,x\n\uff41\uff42,2,x", [], "are too alike"),
        ("case,order,text\na,1,x\nTotal,1,", [], "line 3: no row of the case 'Total' has any text"),
        ("case,order,text\na,1,x\nb,2,x", ["--case", "a"], "names several cases"),
        ("case,order,text\nferry,1,x", ["--eval", "fery"], "did you mean 'ferry'"),
        ("case,order,text\nferry,1,x", ["--prompt", " "], "--prompt"),
        ("case,order,text,split\na,1,x,train\na,2,x,eval", [], "both train and eval"),
        ('{"case": "a", "order": 1, "text": "x"}\n{"case": ', [], "line 2: not JSON"),
        ('{"case": "a", "order": 1, "text": "\\ud800"}', [], "not a character"),
        ('{"case": "a", "order": NaN, "text": "x"}', [], "is not a number"),
        ('[{"case": "a"}]', [], "JSON list"),
        (b"PK\x03\x04", [], "workbook"),
        (os.mkfifo, [], "a pipe"),
    ],
)
def test_a_bad_table_is_refused_and_nothing_is_written(cli, tmp_path, content, options, message):
    assert message in cli("import", write(tmp_path, {"t": content}) / "t", *options, status=2).err
    assert not (tmp_path / "corpus").exists()


def test_a_folder_becomes_tasks_and_all_that_is_skipped_is_named(cli, tmp_path):
    files = {"a/2.md": "two", "a/1.TXT": b"\xef\xbb\xbfone\r\n", "b/1.txt": "", "a/.DS_Store": ""}
    skipped = ["a/scan.pdf", "a/1.txt~", "a/README.md", "a/.3.txt", "about.txt", "pictures/x.png", "a/old/9.txt"]
    source = write(tmp_path / "source", {**files, **dict.fromkeys(skipped, "x")})
    prompt = "Who: 'is' #it?\n\x85 null"
    notes = cli("import", source, "--eval", "b", "--prompt", prompt).err
    assert all(f"skipped {name.removesuffix('/9.txt')}:" in notes for name in skipped)
    assert "b/1.txt has no text" in notes and ".DS_Store" not in notes
    assert imported(tmp_path / "corpus") == {"a": [["one\n"], ["two"]], "b": [[""]]}
    about = yaml.safe_load((tmp_path / "corpus/train/cases/a/case.yaml").read_text())
    assert about == {"timesteps": [1, 2], "sources": {1: "a/1.TXT", 2: "a/2.md"}}
    cli("build", "corpus")
    rows = pq.read_table("corpus/taskbank.parquet").to_pylist()
    assert [(row["split"], row["prompt_text"]) for row in rows] == [("train", prompt)] * 2 + [("eval", prompt)]


def test_one_cases_files_go_into_the_configured_corpus(cli, tmp_path):
    write(
        tmp_path, {"rollbook.yaml": "corpus: data/mine", "ferry/1.txt": "one", os.fsdecode(b"ferry/2 \xe4.txt"): "two"}
    )
    cli("import", "ferry")
    cli("import", "ferry", "--case", "again")
    assert imported(tmp_path / "data/mine") == {"again": [["one"], ["two"]], "ferry": [["one"], ["two"]]}


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (["1.txt", "a/1.txt"], "both pages of its own"),
        (["train/a/1.txt", "b/1.txt"], "lies too deep"),
        (["a/scan.pdf"], "has no .txt or .md files"),
    ],
)
def test_a_folder_of_another_shape_is_refused(cli, tmp_path, files, message):
    assert message in cli("import", write(tmp_path / "source", dict.fromkeys(files, "x")), status=2).err


def test_a_case_name_stays_text(cli, tmp_path):
    names = [
        "../../out",
        "/abs",
        "..",
        "a\0b",
        "Müller v. Ng",
        "Thumbs.db",
        "README",
        "x" * 300,
        "x" * 301,
        "null",
        "\ud800",
    ]
    rows = "\n".join(json.dumps({"case": name, "order": 1, "text": ascii(name)}) for name in names)
    cli("import", write(tmp_path, {"t": rows}) / "t")
    cases = imported(tmp_path / "corpus")
    assert sorted(text for [[text]] in cases.values()) == sorted(map(ascii, names))
    assert {"Müller v. Ng", "null", "_._.._out"} <= set(cases)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["corpus", "t"]


def test_accents_are_one_spelling_however_they_are_encoded(cli, tmp_path):
    write(tmp_path, {"t": "case,order,text\nRene\u0301,2,b\nRen\xe9,1,a", "source/Zoe\u0308/1.txt": "c"})
    cli("import", "t")
    cli("import", "source", "--eval", "Zo\xeb")
    assert imported(tmp_path / "corpus") == {"Ren\xe9": [["a"], ["b"]], "Zo\xeb": [["c"]]}


def test_nothing_is_overwritten_and_a_failure_leaves_nothing(cli, tmp_path, monkeypatch):
    write(tmp_path, {"one/a/1.txt": "x", "two/A/1.txt": "y", "two/b/1.txt": "y", "new/b/1.txt": "", "new/c/1.txt": ""})
    cli("import", "one", "--eval", "a")
    before = tree(tmp_path)
    assert "eval/cases/a: exists" in cli("import", "two", status=2).err
    assert "is no corpus" in cli("import", "two", "-o", "one", status=2).err
    rename = Path.rename

    def fail_on_the_second(path, target):
        if target.name == "c":
            raise OSError(28, "No space left on device")
        return rename(path, target)

    monkeypatch.setattr(Path, "rename", fail_on_the_second)
    for output in ("corpus", "deep/er"):
        assert "No space left" in cli("import", "new", "-o", output, status=2).err
    assert tree(tmp_path) == before

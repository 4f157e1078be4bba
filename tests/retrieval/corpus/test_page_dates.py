from datetime import date

import pytest
import yaml

from rollbook.retrieval.corpus.folder import Corpus
from tests.retrieval.corpus.corpora import tree, write
from tests.support.sheets import workbook, workbook_of

NOTES = {"a/2024-01-15.md": "one", "a/2024-02-02.md": "two", "b/1.md": "first", "b/2.md": "second"}


@pytest.fixture
def project(project):
    project.configure(corpus="mine")
    return project


def about(project, case, split="train"):
    return project.config.corpus / split / "cases" / case / "case.yaml"


@pytest.mark.parametrize(
    ("files", "dates"),
    [
        ({"a/5 March 2024.md": "x"}, ["2024-03-05"]),
        ({"a/01-02-2024.md": "x"}, []),
        ({"a/240305.md": "x"}, []),
        ({"a/2024-02.md": "x", "a/2024-03.md": "y"}, ["2024-02", "2024-03"]),
        ({"t.csv": "case,date,text\na,2020,x\na,2021,y"}, []),
        ({"t.csv": "case,date,text\na,5 Mar 2024 9:30 pm EST,x"}, ["2024-03-05T21:30:00-05:00"]),
    ],
)
def test_a_page_keeps_its_date_as_exactly_as_it_was_given(project, files, dates):
    source = write(project.folder / "source", files)
    project.cli("corpus", "import", source / "t.csv" if "t.csv" in files else source)
    assert [*yaml.safe_load(about(project, "a").read_text()).get("dates", {}).values()] == dates
    assert Corpus(project.config.corpus).survey().faults == []


def test_dates_are_in_no_hash_lock_or_snapshot(project):
    project.cli("corpus", "import", write(project.folder / "notes", NOTES), "--prompt", "Who?")
    project.cli("corpus", "build")
    corpus, file = Corpus(project.config.corpus), about(project, "a")
    dated = corpus.content_hash(), corpus.snapshot("a", 1)
    undated, _ = file.read_text().split("dates:")
    file.write_text(undated)
    assert (corpus.content_hash(), corpus.snapshot("a", 1)) == dated
    assert "No drift" in project.cli("corpus", "verify").out


def test_a_faulty_date_is_a_fault_and_stops_only_those_who_need_it(project):
    project.cli("corpus", "import", write(project.folder / "notes", NOTES))
    file = about(project, "a")
    file.write_text(file.read_text().replace("'2024-02-02'", "2/2/2024"))
    cause = "case.yaml, line 7: dates.2: should be a date with its year first"
    assert cause in project.cli("corpus", "validate", status=1).out
    assert cause in project.cli("corpus", "search", "a", "2024-01-20", "one", status=2).err
    assert "one" in project.cli("corpus", "search", "a", 1, "one").out


def test_an_import_lists_its_cases_briefly(project):
    files = NOTES | {f"c/2024-03-{day:02}.md": "x" for day in range(1, 9)} | {f"d{n}/1.md": "x" for n in range(9)}
    lines = project.cli("corpus", "import", write(project.folder / "notes", files), "--eval", "b").out.splitlines()
    assert lines[1:4] == [
        "  a (train): timesteps 1 (2024-01-15), 2 (2024-02-02)",
        "  b (eval): timesteps 1, 2; no dates",
        "  c (train): timesteps 1 (2024-03-01), 2 (2024-03-02), 3 (2024-03-03), 4 (2024-03-04), ..., 8 (2024-03-08)",
    ]
    assert lines[11:] == ["  and 2 more cases"]


def test_the_same_import_again_holds_a_case_out_and_another_changes_nothing(project):
    project.cli("corpus", "import", notes := write(project.folder / "notes", NOTES))
    before = tree(project.config.corpus)
    other = write(project.folder / "other", NOTES | {"b/3.md": "third"})
    for arguments in ([other], [notes, "--prompt", "Who?"]):
        assert "never overwritten" in project.cli("corpus", "import", *arguments, "--eval", "a", status=2).err
    assert tree(project.config.corpus) == before
    assert "Moved 'a' to eval" in project.cli("corpus", "import", notes, "--eval", "a").out
    assert [Corpus(project.config.corpus).split(case) for case in "ab"] == ["eval", "train"]


def test_a_workbook_is_imported_as_its_csv_is(project):
    rows = [
        ["Diary"],
        [],
        ["Case", "Date", "Text", "Sum"],
        [7.0, date(2024, 2, 1), 42, "#N/A"],
        [],
        [7, date(2024, 1, 2)],
    ]
    (file := project.folder / "diary.xlsx").write_bytes(workbook(rows))
    printed = project.cli("corpus", "import", file)
    assert "7 (train): timesteps 1 (2024-01-02), 2 (2024-02-01)" in printed.out
    assert "skipped diary.xlsx, row 1: a title" in printed.err
    assert [page.text for page in Corpus(project.config.corpus).snapshot("7", 2).pages] == ["", "42"]
    file.write_bytes(workbook([*rows, [8, date(2024, 1, 2), "=A1"]]))
    assert "diary.xlsx, row 7: cell C7 holds a formula" in project.cli("corpus", "import", file, status=2).err


def test_a_workbooks_only_sheet_with_pages_is_found(project):
    notes, pages = [["About"], ["By Priya"]], [["Case", "Date", "Text"], ["diary", date(2024, 2, 1), "Rain."]]
    (file := project.folder / "diary.xlsx").write_bytes(workbook_of(Notes=notes, Other=notes))
    assert "the others are 'Other'): found no column" in project.cli("corpus", "import", file, status=2).err
    file.write_bytes(workbook_of(Notes=notes, Pages=pages))
    assert "read the sheet 'Pages', since the first sheet, 'Notes'" in project.cli("corpus", "import", file).err
    assert [page.text for page in Corpus(project.config.corpus).snapshot("diary", 1).pages] == ["Rain."]

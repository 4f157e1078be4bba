import json
import random
from datetime import date, timedelta

import pytest

from rollbook.producers.checking import read_tasks
from rollbook.producers.task_files.batches import BATCH_ROWS
from rollbook.retrieval.corpus.folder import Corpus
from rollbook.schemas.errors import InputError, UnreadableRecord
from rollbook.schemas.rows.records import task_from_record
from rollbook.schemas.topics import Position, Topic
from tests.retrieval.corpus.corpora import write
from tests.support.sheets import workbook

NOTES = {
    "Reactor project/2024-01-15 kickoff.md": "The catalyst is nickel.",
    "Reactor project/2024-02-02 call.md": "Pumps are ordered.",
    "Reactor project/2024-02-02 memo.md": "Pumps are late.",
    "Reactor project/2024-03-11 results.md": "The catalyst is cobalt.",
    "Why? A study/2024-05-03 plan.md": "The camp is at Finse.",
}


@pytest.fixture
def project(project):
    project.cli("corpus", "import", write(project.folder / "notes", NOTES))
    return project


def read(project, content, **options):
    if isinstance(content, str | bytes):
        path = project.folder / "sheet"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        content = path
    return list(read_tasks(project.config, content, "run", **options))


def scopes(project, content, **options):
    return [(task.case_id, task.timestep) for task in read(project, content, **options)]


def steps(project, *dates, case="Reactor project", **options):
    rows = [{"prompt": "a", "case_id": case, "as_of": each} for each in dates]
    return [task.timestep for task in read(project, rows, **options)]


def test_a_sheet_of_questions_runs_on_imported_notes_as_it_is(project):
    rows = [["Question", "Answer", "Topic", "As of"], ["Catalyst?", "nickel", "Reactor project", date(2024, 2, 2)]]
    (file := project.folder / "questions.xlsx").write_bytes(workbook(rows))
    printed = project.cli("submit", file, "--run", "first", "--dry-run")
    assert printed.err == f"{file}: took each row's case from the column 'topic'\n"
    row = json.loads(printed.out)
    assert (row["timestep"], row["metadata"]) == (3, {"topic": "Reactor project", "as_of": "2024-02-02"})
    assert read(project, printed.out)[0].task_id == row["id"]
    project.cli("run", file, "--run", "first")
    assert project.sql("SELECT agent, case_id, timestep, accepted FROM episodes") == [
        {"agent": "reader", "case_id": "Reactor project", "timestep": 3, "accepted": True}
    ]


def test_a_date_shows_every_page_up_to_it_and_none_after(project):
    rng, start = random.Random(0), date(2023, 12, 1)
    days = [start + timedelta(rng.randrange(100)) for _ in range(40)]
    files = {f"{day} {letter}.md": str(day) for day, letter in zip(days, map(chr, range(0x4E00, 0x4F00)), strict=False)}
    project.cli("corpus", "import", write(project.folder / "log", files))
    asked = [min(days) + timedelta(offset) for offset in range(110)]
    corpus = Corpus(project.config.corpus)
    for day, timestep in zip(asked, steps(project, *asked, case="log"), strict=True):
        seen = [page.text for page in corpus.snapshot("log", timestep).pages]
        assert seen == sorted(str(each) for each in days if each <= day)


def test_a_timestep_with_one_later_or_undated_page_is_never_reached(project):
    about = project.config.corpus / "train/cases/Reactor project/case.yaml"
    about.write_text(about.read_text().replace("[1, 3, 4]", "[1, 4]"))
    assert steps(project, "2024-03-10", "2024-03-11") == [1, 4]
    about.write_text(about.read_text().replace("  4: '2024-03-11'\n", ""))
    with pytest.raises(InputError, match="page 4 of case 'Reactor project' has no date"):
        steps(project, "2024-03-10")


def test_months_times_and_zones(project, caplog):
    assert steps(project, "February 2024", "2 Feb 2024", 20240201, "2024-02-03T00:00") == [3, 3, 1, 3]
    assert not caplog.text
    assert steps(project, "2024-02-02 18:00") == [1]
    assert "fall within the day or month of a page" in caplog.text
    mail = "date,text\n2024-03-01,a\n2024-03-05T23:00-05:00,b\n2024-03-07T01:00+09:00,c\n"
    project.cli("corpus", "import", write(project.folder, {"mail.csv": mail}) / "mail.csv")
    asked = "2024-03-05", "2024-03-06", "2024-03-06T03:59Z", "2024-03-06T16:00Z"
    assert steps(project, *asked, case="mail") == [2, 2, 1, 3]
    assert steps(project, "2024-03-05 13:59", "2024-03-07 06:01", case="mail") == [1, 3]
    with pytest.raises(
        InputError, match=r"23:30:00 has no time zone, and page 2 .* has one, so their order is unclear"
    ):
        steps(project, "2024-03-05 23:30", case="mail")  # in Europe, hours before that page was written


def test_a_year_of_two_digits_is_not_taken_for_one_a_century_later(project):
    project.cli("corpus", "import", write(project.folder / "archive", {"1965-01-20.md": "a", "1967-06-01.md": "b"}))
    assert steps(project, "25 Mar 1965", "25 Mar 69", case="archive") + steps(project, "3 Feb 24") == [1, 2, 3]
    with pytest.raises(InputError, match="as_of: the century of 2065-03-25 is unclear"):
        steps(project, "25 Mar 65", case="archive")
    assert "century" in project.cli("corpus", "search", "archive", "25 Mar 65", "a", status=2).err


def test_day_and_month_are_told_by_the_whole_source_or_by_the_caller(project, caplog):
    assert steps(project, *["1/2/2024"] * BATCH_ROWS, "13/3/2024")[-2:] == [1, 4]
    assert "read '1/2/2024' as 2024-02-01" in caplog.text
    assert steps(project, "2/3/2024", dates="dmy") + steps(project, "3/2/2024", dates="dmy") == [3, 3]
    assert steps(project, "2/4/2024", dates="dmy") + steps(project, "2/4/2024", dates="mdy") == [4, 3]
    with pytest.raises(InputError, match=r"row 2: '2/4/2024' does not tell the day from the month.*--dates dmy"):
        steps(project, "2024-04-13", "2/4/2024", skip_invalid=True)
    with pytest.raises(InputError, match="row 2: '2/13/2024' has day and month in another order than '13/2/2024'"):
        steps(project, "13/2/2024", "2/13/2024")


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("Reactor project,2024-01-14", "as_of: 2024-01-14 is before the first timestep of case 'Reactor project'"),
        ("ferry,2024-01-14", "as_of: case 'ferry' has no dates"),
        ("Reactor project,2024-02-30", "as_of: '2024-02-30' is not a date in the calendar"),
        ("Reactor project,45322", "if it is a spreadsheet's day number, format it as a date"),
        ("Reactor project,soon", "as_of: 'soon' is not a date in a known spelling"),
        ("Reactor project,mid March 2024", "as_of: 'mid March 2024' is not a date in a known spelling"),
        ("Reactor project,week 3/2024", "as_of: 'week 3/2024' is not a date in a known spelling"),
        ("Reactor project,201203", "as_of: '201203' may be a month or a day; write it as 2012-03 or 2020-12-03"),
        ("Reactor project,2024-02-02T20:00Z", "has a time zone, and page 2 of case 'Reactor project'"),
        ("Reactor project,", "as_of: a row with a case needs a date here, or a `timestep`"),
        ("Reactor projct,2024-02-02", "has no case 'Reactor projct' (did you mean 'Reactor project'?)"),
        (",2024-02-02", "case_id: is empty"),
    ],
)
def test_a_faulty_date_or_case_is_that_rows_error(project, row, cause):
    sheet = f"prompt,Case ID,As of\na,Reactor project,2024-01-15\nb,{row}\n"
    with pytest.raises(InputError, match=r"^[^\n]*sheet, line 3: [^\n]*$") as raised:
        read(project, sheet)
    assert cause in str(raised.value)
    assert scopes(project, sheet, skip_invalid=True) == [("Reactor project", 1)]


@pytest.mark.parametrize(
    ("sheet", "options", "cause"),
    [
        ("prompt,case_id,timestep\na,ferry,1/31/2024", {}, "is a date; give that as `as_of`"),
        ("prompt,case_id,date,when\na,ferry,2024-01-31,2024-01-31", {}, "'date' and 'when' could both be its date"),
        ("prompt,case,timestep\na,fery,1", {}, "has no case 'fery'"),
        ("prompt,topic\na,ferry", {"case_column": "topic"}, "needs a date here, or a `timestep`"),
        ("prompt,topic\na,ferry", {"case_column": "theme"}, "'theme', which --case-column names"),
        ("prompt,case_id,x,timestep\na,ferry,held-out,1", {"case_column": "x"}, "but case_id is 'ferry'"),
        ('{"prompt": "a", "as_of": "2024-01-31"}', {}, "as_of: stands in place of `timestep`, beside a `case_id`"),
        ("prompt\na", {"dates": "dm"}, "dates must be"),
    ],
)
def test_what_is_missing_or_unclear_is_named(project, sheet, options, cause):
    with pytest.raises(InputError) as raised:
        read(project, sheet, **options)
    assert cause in str(raised.value)


def test_a_date_on_the_topic_is_refused_with_the_reason():
    sent = json.dumps({"run": "r", "prompt": "a", "case_id": "ferry", "as_of": "2024-01-31"}).encode()
    with pytest.raises(UnreadableRecord, match="only in rows that are submitted"):
        task_from_record(sent, Position(Topic.TASKS, 0, 0))


@pytest.mark.parametrize(
    "sheet",
    [
        "prompt,case_id,timestep\na,why?  a study,1",
        "prompt,Case,timestep\na,Why? A study,1",
        "prompt,Ticket,Date\na,Why_ A study,2024-05-03",
        "question,theme,As-of date,date\na,Why? A study,3 May 2024,1999-01-01",
        '{"prompt": "a", "topic": "Why? A study", "as_of": "2024-05-03"}',
        '[{"Question": "a", "Case ID": "Why? A study", "Timestep": null, "Stichtag": "2024-05-03"}]',
    ],
)
def test_a_case_is_found_by_its_name_under_the_headers_that_people_write(project, sheet):
    assert scopes(project, sheet) == [("Why_ A study", 1)]


def test_a_first_date_after_many_plain_rows_is_read(project):
    rows = [{"prompt": "a"}] * BATCH_ROWS + [{"prompt": "b", "case_id": "Reactor project", "as_of": "2024-04-01"}]
    assert scopes(project, rows)[-2:] == [(None, None), ("Reactor project", 4)]


def test_the_only_dated_case_needs_no_column(project):
    project.configure(corpus="single")
    project.cli("corpus", "import", project.folder / "notes/Reactor project")
    assert scopes(project, "prompt,as of\na,2024-02-01") == [("Reactor project", 1)]
    assert scopes(project, "prompt,date\na,2024-02-01") == [(None, None)]


@pytest.mark.parametrize(
    ("agent", "rows", "warning"),
    [
        ("reader", ["ferry,1,Reactor project,2024-03-11"], "kept as metadata: 'topic', 'as_of'"),
        ("reader", [",,Algebra,2024-03-11"], "no row of agent 'reader' has a case"),
        ("reader", [",,Reactor project,"], "no row has a `timestep` or an `as_of` date"),
        ("plain", [",,Reactor project,2024-03-11"], "not every row's agent has a tool that needs one"),
        (
            "reader",
            [",,Reactor project,2024-03-11"] * BATCH_ROWS + [",,Algebra,2024-03-11"],
            f"not in line {BATCH_ROWS + 2}, which has 'Algebra', so it is only metadata. To give each row that case,"
            " submit with --case-column topic",
        ),
    ],
)
def test_columns_stay_metadata_unless_the_evidence_is_plain(project, caplog, agent, rows, warning):
    """A run that was submitted with such a file must get the same tasks when it is resumed."""
    project.configure(agents={**project.settings["agents"], "plain": {}})
    sheet = "\n".join(["prompt,case_id,timestep,topic,as_of", *(f"a,{row}" for row in rows)])
    for task, row in zip(read(project, sheet, agent=agent), rows, strict=True):
        case_id, timestep, topic, as_of = row.split(",")
        assert (task.case_id or "", str(task.timestep or "")) == (case_id, timestep)
        assert json.loads(task.metadata_json) == {"topic": topic} | ({"as_of": as_of} if as_of else {})
    assert warning in caplog.text


def test_the_flag_settles_what_the_evidence_does_not(project):
    sheet = "prompt,mine,theirs,date\na,Reactor project,ferry,2/4/2024"
    assert scopes(project, sheet) == [(None, None)]
    (file := project.folder / "q.csv").write_text(sheet)
    printed = project.cli("submit", file, "--run", "r", "--dry-run", "--case-column", "Mine", "--dates", "mdy")
    assert json.loads(printed.out)["timestep"] == 3


def test_search_takes_a_name_and_a_date(project):
    def search(moment, status=0):
        return project.cli("corpus", "search", "reactor project", moment, "catalyst", status=status)

    assert search("2024-03-10").out == search(3).out != search("11 March 2024").out
    assert search("2024-03-10").err == "As of 2024-03-10, that is timestep 3.\n"
    assert "does not tell the day from the month" in search("01/02/2024", 2).err
    assert "before the first timestep" in search("2023-12-31", 2).err

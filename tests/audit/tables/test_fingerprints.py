import hashlib
import json

import pytest

import rollbook
from rollbook.audit.tables import table

HEALTHY = [hashlib.sha256(bytes([n])).hexdigest()[:16] for n in range(100)]
STUCK = [HEALTHY[max(update - 32, 0)] for update in range(100)]


def rows(header, row, ids):
    return header + "".join(row.format(n=n, id=each, age=min(n, 32)) + "\n" for n, each in enumerate(ids))


FORMS = {
    "list": ("", "{id}"),
    "list with a header": ("Fingerprint\n", "{id}"),
    "list with an unknown header": ("what we trained on\n", "{id}"),
    "list with blank lines": ("\n# from run 3\n", "  {id} \n"),
    "list with a title": ("Batches of run 3\n\nbatch\n", "{id}"),
    "list of words": ("", "batch_{id}"),
    "list with spaces": ("", "batch {id}"),
    "list of lists": ("batch\n", "[1, 2, {id}]"),
    "csv": ("update,fingerprint,age\n", "{n},{id},{age}"),
    "csv with a batch's number": ("step,batch,batch_size,fingerprint\n", "{n},{n},16,{id}"),
    "near name": ("Global Step;Batch Hash;loss\r\n", "{n},0;{id};0,5\r"),
    "pandas": (",batch_id\n", "{n},{id}"),
    "tsv": ("\ufeffbatch\tupdate\n", "{id}\t{n}"),
    "excel": ("sep=;\nMy run;\n;\nupdate;fingerprint\n", '{n};"=""{id}"""'),
    "no header": ("", "{n},{id}"),
    "numbered": ("", "{n}:{id}"),
    "numbered, with spaces": ("", "{n}: {id}"),
    "spaces": ("", "{n} {id}"),
    "printed table": ("update  fingerprint\n------  -----------\n", "{n:<8}{id}"),
    "markdown": ("| update | batch |\n|---|---|\n", "| {n} | {id} |"),
    "json lines": ("", '{{"step": {n}, "fingerprint": "{id}", "age": null}}'),
    "fenced json lines": ("```json\n// one for each update\n", '{{"step": {n}, "batch": "{id}"}}'),
    "coloured": ("update,batch\n", "{n:.2E},\x1b[{n}m{id}\x1b[0m"),
    "json texts": ("", '"{id}"'),
}


@pytest.fixture
def checked(audit, tmp_path):
    def check(content, *options, status=0):
        (tmp_path / "b.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
        printed = audit("batches", "b.csv", "--json", *options, status=status)
        return printed.err if status == 2 else json.loads(printed.out)

    return check


def counts(report):
    return [report["stats"][key] for key in ("updates", "distinct_batches", "reused_updates")]


@pytest.mark.parametrize("form", FORMS)
def test_batch_0_served_33_times_gives_68_distinct_and_32_reused(checked, form):
    report = checked(rows(*FORMS[form], STUCK), status=1)
    assert counts(report) == [100, 68, 32] and report["tags"] == ["Stuck Batch"]
    healthy = checked(rows(*FORMS[form], HEALTHY))
    assert counts(healthy) == [100, 100, 0] and {each["level"] for each in healthy["findings"]} == {"info"}


def test_what_sql_prints_reads_as_it_is(project, checked):
    project.cli("run", project.tasks([{"prompt": f"{n}?", "answer": "hello"} for n in range(3)]), "--run", "run")
    with rollbook.connect(project.file) as book:
        subscription = book.subscribe("run")
        for update, batch in enumerate(batches := list(subscription)):
            subscription.commit(batch, update=update)
        subscription.commit(batches[-1], update=3)
    for query in ("SELECT * FROM updates", "SELECT fingerprint FROM updates"):
        for form in ("--csv", "--json"):
            assert counts(checked(project.cli("sql", query, form).out, status=1)) == [4, 3, 1]


def test_as_printed(audit, checked):
    assert checked("\r\n".join(STUCK).encode("utf-16"), "--allow-repeats")["tags"] == []
    assert "(Stuck Batch): 32 of 100 updates reuse" in audit("batches", "b.csv", status=1).out


@pytest.mark.parametrize("ids", ["007 7 7.0 1e5 100000 1e+05x", "a b c", "first second third", "deadbeef 01234567"])
def test_fingerprints_stay_text_and_none_is_taken_for_a_header(checked, ids):
    assert counts(checked(ids.replace(" ", "\n"))) == [len(ids.split()), len(ids.split()), 0]
    assert checked(json.dumps(ids.split()))["stats"]["distinct_batches"] == len(ids.split())


def test_a_word_that_recurs_is_a_fingerprint(checked):
    assert counts(checked("warmup\nwarmup\n1\n2\n", status=1)) == [4, 3, 1]


def test_columns_by_name_and_number(checked):
    text = rows("update,content,age\n", "1{n:02},{id},{age}", STUCK)
    for column in ("Content", 2):
        report = checked(text, "--column", column, status=1)
        assert "Updates 100 to 132" in report["findings"][0]["detail"] and report["stats"]["age_max"] == 32
    assert counts(checked(rows("", "x,{id},{n}", STUCK), "--column", 2, status=1)) == [100, 68, 32]


def test_a_replay_is_no_reuse_and_runs_are_apart(checked):
    assert counts(checked("update,batch\n0,a\n1,b\n2,c\n1,b\n2,c\n")) == [3, 3, 0]
    hidden = checked("update,batch\n0,a\n1,a\n0,b\n1,c\n")
    assert hidden["findings"][0]["level"] == "warn" and hidden["no_evidence"]
    report = checked("run,update,batch\nx,0,a\nx,1,b\ny,0,a\ny,1,a\n", status=1)
    assert [each["title"][:2] for each in report["findings"] if each["tag"]] == ["y:"]


def test_steps_that_start_again_in_each_epoch_are_no_replay(checked):
    assert counts(checked("epoch,step,batch\n0,0,a\n0,1,b\n1,0,a\n1,1,b\n1,1,b\n", status=1)) == [4, 2, 2]
    assert counts(checked("epoch,step,batch\n0,0,a\n1,1,b\n1,1,b\n")) == [2, 2, 0]


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        ("\n\n", [], "b.csv: is empty"),
        ("update,fingerprint\n", [], "has a header and no rows"),
        ("fingerprint\n", [], "has a header and no rows"),
        ("update,fingerprint\n0,a\n1,\n", [], "line 3: the fingerprint is empty"),
        ('fingerprint\na\n""\nb\n', [], "line 3: the fingerprint is empty"),
        ('{"batch": "a"}\n{"loss": 1}\n', [], "line 2: the fingerprint is empty"),
        ('{"batch": "a"}\n{"batch": "b', [], "line 2: not JSON"),
        ("1\n2\nNaN\n", [], "line 3: the fingerprint is missing"),
        ("batch\nabc\n1.23E+15\n", [], "line 3: a spreadsheet has turned the fingerprint into '1.23E+15'"),
        ("step;batch\n1;1,23457E+15\n", [], "line 2: a spreadsheet"),
        ("step,loss,reward\n0,1,2\n", [], "which of 'step', 'loss', 'reward' holds the fingerprints"),
        ("batch,prompts\n0,ab12cd\n1,ab12cd\n", [], "which of 'batch', 'prompts'"),
        ("foo,bar\nx,y\n", [], "which of 'foo', 'bar'"),
        ("step\n1\n2\n", [], "which of 'step'"),
        ("prompt_fingerprint,token_fingerprint\na,b\n", [], "with --column"),
        ("update,batch\n0,a\n", ["--column", "hash"], "no column 'hash' among 'update', 'batch'"),
        ('""\na\n', ["--column", ""], "no column ''"),
        ("a\nb\n", ["--column", "3"], "no column '3'"),
        ("update,batch\n0.5,a\n", [], "line 2: the update should be a whole number"),
        ("batch,age\na,old\n", [], "line 2: the value 'old' is not a number"),
        ('update,batch\n0,"a\n1,b\n', [], "line 2: a quotation mark"),
        (b"PK\x03\x04", [], "is a workbook"),
        (b"batch\n\xe9\n", [], "line 2: not UTF-8"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(checked, content, options, cause):
    assert cause in checked(content, *options, status=2)


def test_a_file_past_the_limit_is_refused(checked, monkeypatch):
    monkeypatch.setattr(table, "MAX_BYTES", 2**20)
    assert "may have 1 MiB" in checked("a\n" * 2**20, status=2)


@pytest.mark.parametrize("form", ["json", "header", "row"])
def test_a_small_file_does_not_become_a_vast_table(audit, tmp_path, form):
    wide = ",".join(f"c{number}" for number in range(4000))
    texts = {
        "json": "".join(f'{{"key{number}": 1}}\n' for number in range(12_000)),
        "header": f"step,fingerprint,{wide}\n" + "1,a\n" * 4000,
        "row": "1,a\n" * 4000 + wide,
    }
    (tmp_path / "table").write_text(texts[form])
    assert "most rows lack most columns" in audit("batches", "table", status=2).err


def test_long_lines_of_dashes_are_rows_and_no_rules(audit, tmp_path):
    (tmp_path / "table").write_text("".join(f"{'-' * 1990}x{number}\n" for number in range(300)))
    assert "300 distinct batches" in audit("batches", "table").out

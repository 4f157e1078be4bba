"""What `sql` prints, and that it writes nothing."""

import csv
import io
import json
import shutil
import sys

import duckdb
import pytest

from rollbook.consumers.ledger.manifest import ledger_folder
from rollbook.consumers.ledger.reader import Ledger
from tests.support.project import finish

WRITES = [
    "COPY runs TO 'written.csv'",
    "WITH copied AS (COPY runs TO 'written.csv') FROM copied",
    "WITH copied AS (COPY runs TO 'written.csv') SELECT 1",
    "WITH copied AS (COPY runs TO 'written.csv') FROM range(1) UNION ALL FROM range(1)",
    "WITH gone AS (DELETE FROM stored.seals) SELECT 1",
    "FROM query('WITH copied AS (COPY runs TO ''written.csv'') FROM copied')",
    "FROM query('WITH copied AS (CO' || 'PY runs TO ''written.csv'') FROM copied')",
    "FROM query($$FROM query('FROM force_checkpoint()')$$)",
    "FROM json_execute_serialized_sql(json_serialize_sql('WITH c AS (COPY runs TO ''written.csv'') FROM c'))",
    "SELECT 1; COPY runs TO 'written.csv'",
    "COPY runs TO 'written.csv'; SELECT 1",
    "EXPORT DATABASE 'written'",
    "ATTACH 'written.duckdb'",
    "CREATE TABLE written AS FROM runs",
    "CREATE PERSISTENT SECRET written (TYPE http)",
    "INSTALL './written.duckdb_extension'",
    "LOAD './written.duckdb_extension'",
    "SET log_query_path = 'written.log'",
    "PRAGMA profiling_output = 'written.json'",
    "PRAGMA enable_profiling",
    "CALL enable_logging(storage = 'file', storage_path = 'written')",
    "FROM enable_logging(storage = 'file', storage_path = 'written')",
    "SELECT (FROM system.main.\"Enable_Logging\"(storage_path = 'written.csv'))",
    "FROM enable_profiling(format = 'json', save_location = 'written.json')",
    "FROM force_checkpoint()",
]


def files_under(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*") if path.is_file() and path.suffix != ".lock"}


def test_no_statement_or_function_writes_anything(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    monkeypatch.setenv("HOME", str(project.folder))
    project.cli("submit", project.tasks([{"prompt": "?"}]), "--run", "run")
    project.cli("status")
    before = files_under(project.folder)
    for number, query in enumerate(WRITES):
        printed = project.cli("sql", query, *[[], ["--csv"], ["--json"]][number % 3], status=2)
        assert "read-only" in printed.err and not printed.out, query
    assert files_under(project.folder) == before


def test_duckdb_itself_would_write_for_such_a_select(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    db = duckdb.connect()
    db.execute("CREATE TABLE runs (run TEXT)")
    assert db.extract_statements(WRITES[1])[0].type == duckdb.StatementType.SELECT
    db.execute(WRITES[1]).fetchall()
    assert (tmp_path / "written.csv").exists()


def test_every_way_of_reading_is_let_through(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    (project.folder / "mine.csv").write_text("copy\n7\n")
    for query in [
        "FROM 'mine.csv'",
        "SELECT (copy) FROM read_csv('mine.csv')",
        "WITH RECURSIVE up AS (SELECT 1 n UNION ALL SELECT n + 1 FROM up WHERE n < 7) SELECT max(n) FROM up",
        "PIVOT (SELECT 'a' k, 7 v) ON k IN ('a') USING max(v)",
        "SELECT value::INTEGER FROM json_each('[7]'), unnest([1]), range(1)",
        "FROM query('SELECT 7')",
        "SELECT 7 WHERE 'COPY_QUERY_NODE' <> 'enable_logging()'",
    ]:
        assert project.value(query) == 7, query


def test_a_ledger_that_is_deleted_under_the_command_is_named_and_not_taken_for_empty(project, monkeypatch):
    def stream_once_deleted(*arguments):
        monkeypatch.undo()
        shutil.rmtree(ledger_folder(project.config))
        return Ledger.stream(*arguments)

    project.cli("submit", project.tasks([{"prompt": "?"}]), "--run", "run")
    monkeypatch.setattr(Ledger, "stream", stream_once_deleted)
    assert "was deleted while it was being read" in project.cli("sql", "FROM runs", status=2).err
    assert project.value("SELECT count(*) FROM runs") == 1


def test_csv_is_exact_and_tells_null_from_empty(project):
    query = """
        SELECT NULL::TEXT a, '' a, 'x,"y"' || chr(10) || 'é;' "b,c", 0.1::DOUBLE + 0.2 d, 'nan'::DOUBLE e, true f,
            [1 / 3, 'inf', NULL] g, MAP {'é': {'k': ''}} h, 'x'::BLOB i, TIMESTAMP '2026-01-02 03:04:05.678' j,
            INTERVAL 90 SECOND k, sum(9007199254740993) l, '{"k": 1}'::JSON m; -- é; a note
    """
    assert project.cli("sql", query, "--csv").out == (
        'a,a,"b,c",d,e,f,g,h,i,j,k,l,m\r\n'
        ',"","x,""y""\né;",0.30000000000000004,nan,true,"[0.3333333333333333, null, null]","{""é"": {""k"": """"}}",'
        'eA==,2026-01-02 03:04:05.678,00:01:30,9007199254740993,"{""k"": 1}"\r\n'
    )


def test_long_results_keep_their_order_and_empty_ones_their_header(project):
    query = "SELECT i, i / 7 AS seventh FROM range(5000) t(i) ORDER BY i % 10, i DESC"
    expected = [(i, i / 7) for i in sorted(range(5000), key=lambda i: (i % 10, -i))]
    _, *rows = csv.reader(io.StringIO(project.cli("sql", query, "--csv").out))
    assert [(int(i), float(seventh)) for i, seventh in rows] == expected
    assert [tuple(row.values()) for row in project.sql(query)] == expected
    assert project.cli("sql", "SELECT run, seed FROM runs", "--csv").out == "run,seed\r\n"
    assert project.cli("sql", "SELECT run, seed FROM runs").out == "run  seed\n---  ----\n"


@pytest.mark.parametrize(("form", "beginning"), [("--csv", "i\n0\n1\n"), ("--json", '[{"i": 0}, {"i": 1}')])
def test_rows_are_printed_before_a_result_too_large_for_any_memory_ends(project, form, beginning):
    process = project.start("sql", "FROM range(1_000_000_000_000) t(i)", form)
    assert process.stdout.read(len(beginning)) == beginning
    process.stdout.close()
    finish(process)


def test_an_error_after_the_first_rows_exits_2(project):
    printed = project.cli(
        "sql", "SELECT if(i < 3e6, [], error('late')) FROM range(4_000_000) t(i) WHERE i % 99 = 0", "--csv", status=2
    )
    assert "late" in printed.err


def test_text_cannot_act_on_a_terminal_and_reaches_a_file_as_it_is(project, monkeypatch):
    query = "SELECT chr(27) || '[2J' AS said"
    assert project.cli("sql", query, "--csv").out == "said\r\n\x1b[2J\r\n"
    monkeypatch.setattr(type(sys.stdout), "isatty", lambda _: True, raising=False)
    assert project.cli("sql", query, "--csv").out == "said\r\n\\x1b[2J\r\n"


def test_values_that_python_has_no_type_for_are_text_or_an_error(project):
    assert project.cli("sql", "SELECT INTERVAL 90 SECOND took").out.split()[-1] == "00:01:30"
    assert json.loads(project.cli("sql", "SELECT '101'::BIT b, 7::VARIANT v", "--json").out) == [{"b": "101", "v": "7"}]
    assert "cast its column" in project.cli("sql", "SELECT 'infinity'::TIMESTAMP", status=2).err

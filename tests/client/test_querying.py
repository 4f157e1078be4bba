"""`book.sql`."""

import asyncio
import shutil
import sys
import threading

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import rollbook
from rollbook.client import querying
from rollbook.consumers.ledger import retired, segments
from rollbook.consumers.ledger.manifest import Manifest, ledger_folder
from rollbook.consumers.ledger.reader import Ledger
from rollbook.schemas.installation import install_line
from tests.support.project import finish
from tests.support.training import rows

ENDLESS = "SELECT sum(hash(i)) FROM range(1_000_000_000_000) t(i)"

WITHOUT_DUCKDB = """
import sys
sys.modules["duckdb"] = None
import rollbook

with rollbook.connect() as book:
    try:
        book.sql("FROM runs")
    except rollbook.ConfigurationError as error:
        print(error)
"""


def value(book, query):
    return book.sql(query)[0][0].as_py()


def test_each_call_sees_the_log_as_it_stands_without_a_server(either, monkeypatch):
    monkeypatch.setattr(segments, "MERGE_FROM", 2)
    monkeypatch.setattr(retired, "GRACE_SECONDS", 0)
    folder = ledger_folder(either.config)
    with rollbook.connect(either.file) as book:
        for count in range(4):
            assert value(book, "SELECT count(*) FROM tasks") == count
            book.submit(rows(1), run=f"run-{count}")
        assert value(book, "SELECT count(*) FROM tasks") == 4
        assert len(list(folder.glob("*.parquet"))) == len(Manifest.read(folder).segments)  # it keeps none between calls
        shutil.rmtree(folder)
        assert value(book, "SELECT count(*) FROM tasks") == 4


def test_a_trainer_sees_its_own_commit_beside_a_live_server(project, gym):
    project.serve()
    with rollbook.connect(project.file) as book:
        book.submit(rows(3), run="run")
        batches = book.subscribe("run", timeout=90)
        for update, batch in enumerate(batches):
            batches.commit(batch, update=update)
            assert value(book, 'SELECT list("update") FROM updates') == list(range(update + 1))
    assert update == 2


async def test_it_gives_arrow_or_a_data_frame_also_inside_a_running_loop(project):
    query = (
        "SELECT run, sum(samples) AS episodes, MAP {'a': 1.5::DOUBLE} AS metrics FROM tasks WHERE run = ? GROUP BY ALL"
    )
    with rollbook.connect(project.file) as book:
        book.submit(rows(2), run="run", samples=3)
        table, pandas, polars = (book.sql(query, ["run"], format=form) for form in ("arrow", "pandas", "polars"))
        assert book.sql("SELECT $text AS text", {"text": "'; --"}).to_pylist() == [{"text": "'; --"}]
    assert isinstance(table, pa.Table) and table.to_pylist() == [{"run": "run", "episodes": 6, "metrics": [("a", 1.5)]}]
    assert isinstance(pandas, pd.DataFrame) and pd.api.types.is_numeric_dtype(pandas["episodes"])
    assert pandas.to_dict("records") == [{"run": "run", "episodes": 6, "metrics": {"a": 1.5}}]
    assert isinstance(polars, pl.DataFrame) and polars.select("run", "episodes").rows() == [("run", 6)]


def test_a_bad_call_names_its_cause_and_the_next_one_works(project, monkeypatch):
    with rollbook.connect(project.file) as book:
        for arguments, cause in [
            (["FROM nowhere"], "nowhere"),
            (["DROP VIEW runs"], "read-only"),
            ([None], "must be text"),
            (["SELECT 1\0"], "not UTF-8"),
            (["SELECT ?"], "parameter"),
            (["SELECT ?", "run"], "a list or a dict"),
            (["SELECT ?", [object()]], "object"),
            (["SELECT ?", ["\udcff"]], "(?i)utf-8|unicode|surrogate"),
            (["SELECT " + "+".join(["1"] * 5000)], "(?i)deep|depth"),
        ]:
            with pytest.raises(rollbook.InputError, match=cause):
                book.sql(*arguments)
        with pytest.raises(rollbook.InputError, match="one of arrow, pandas, polars, not 'numpy'"):
            book.sql("FROM runs", format="numpy")
        monkeypatch.setitem(sys.modules, "polars", None)
        with pytest.raises(rollbook.ConfigurationError, match="pip install polars"):
            book.sql("FROM runs", format="polars")
        assert value(book, "SELECT count(*) FROM runs") == 0
    with pytest.raises(rollbook.InputError, match="closed"):
        book.sql("FROM runs")


def test_the_light_install_is_told_what_to_install(project):
    assert install_line("server") in finish(project.python("-c", WITHOUT_DUCKDB))


async def test_the_connection_works_on_while_the_ledger_catches_up(project, monkeypatch):
    entered, go_on, add = threading.Event(), threading.Event(), querying.catch_up

    async def catch_up_without_yielding(log, folder):
        entered.set()
        assert go_on.wait(60)
        return await add(log, folder)

    monkeypatch.setattr(querying, "catch_up", catch_up_without_yielding)
    async with rollbook.connect_async(project.file) as book:
        asking = asyncio.gather(*(book.sql("SELECT run FROM runs") for _ in range(3)))
        assert await asyncio.to_thread(entered.wait, 60)
        await book.submit(rows(1), run="meanwhile")
        go_on.set()
        assert [table.to_pylist() for table in await asking] == [[{"run": "meanwhile"}]] * 3


async def test_cancelling_or_closing_ends_an_endless_query_and_leaves_no_thread(project, monkeypatch):
    started, fetch = threading.Semaphore(0), Ledger.fetch
    monkeypatch.setattr(Ledger, "fetch", lambda *arguments: (started.release(), fetch(*arguments))[1])

    async def running():
        asking = asyncio.create_task(book.sql(ENDLESS))
        assert await asyncio.to_thread(started.acquire, timeout=60)
        return asking

    threads = set(threading.enumerate())
    async with rollbook.connect_async(project.file) as book:
        (await running()).cancel()
        assert (await book.sql("FROM runs")).num_rows == 0 and started.acquire()
        left_running = await running()
    with pytest.raises(rollbook.InputError, match="closed"):
        await left_running
    assert not [thread for thread in set(threading.enumerate()) - threads if thread.name == "rollbook"]


def test_without_the_log_it_warns_and_answers_from_what_it_has(project, monkeypatch, caplog):
    async def unreachable(log, folder):
        raise rollbook.LogError("the broker is away")

    with rollbook.connect(project.file) as book:
        book.submit(rows(1), run="seen")
        with monkeypatch.context() as patch, pytest.raises(rollbook.LogError, match="away"):
            patch.setattr(querying, "catch_up", unreachable)
            book.sql("FROM runs")
        book.sql("FROM runs")
        book.submit(rows(1), run="unseen")
        monkeypatch.setattr(querying, "catch_up", unreachable)
        assert value(book, "SELECT list(run) FROM runs") == ["seen"]
    assert "may be behind: the broker is away" in caplog.text


def test_numbers_from_a_data_frame_can_be_parameters(project):
    with rollbook.connect(project.file) as book:
        frame = book.sql("SELECT 7 n, 0.5::FLOAT x", format="pandas")
        n, x = frame.n[0], frame.x[0]
        assert book.sql("SELECT ? + ? AS n", [n, x]).to_pylist() == [{"n": 7.5}]
        assert book.sql("SELECT 7 IN $all AND $is AS n", {"all": [n], "is": n > 0}).to_pylist() == [{"n": True}]


def test_a_ledger_that_is_deleted_under_a_query_gives_no_empty_answer(project, monkeypatch):
    def fetch_once_deleted(*arguments):
        monkeypatch.undo()
        shutil.rmtree(ledger_folder(project.config))
        return Ledger.fetch(*arguments)

    with rollbook.connect(project.file) as book:
        book.submit(rows(3), run="run")
        monkeypatch.setattr(Ledger, "fetch", fetch_once_deleted)
        assert len(book.sql("FROM tasks")) == 3

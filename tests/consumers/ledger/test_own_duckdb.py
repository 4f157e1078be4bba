"""The ledger's script, in a DuckDB that knows nothing of Rollbook."""

import json
import math
import os
import shutil
import subprocess
import sys

import duckdb
import pyarrow as pa
import pytest

import rollbook
from rollbook.consumers.ledger import manifest, retired
from rollbook.consumers.ledger.manifest import Manifest, ledger_folder
from rollbook.consumers.ledger.reader import Ledger
from rollbook.consumers.ledger.segments import MERGE_FROM
from rollbook.schemas.config import Config
from rollbook.schemas.errors import ConfigurationError
from tests.support.ledgers import CONTROL, NUMBERS, add_numbers, numbers_in, opened, writer_of
from tests.support.project import finish
from tests.support.study import serve_hastily
from tests.support.training import rows

# For each line, it looks again and again until the ledger has that many episodes. It keeps the first and last views.
WATCHER = """
import json, sys
from pathlib import Path
import duckdb

folder, held, db = Path(sys.argv[1]), [], duckdb.connect()
SEEN = "SELECT list(episode_id ORDER BY episode_id) FROM (FROM stored.verdicts JOIN episodes USING (episode_id))"

def look(keep):
    if sys.argv[2] == "Ledger":
        from rollbook.consumers.ledger.reader import Ledger
        ledger = Ledger(folder)
        return lambda: ledger.query(SEEN)[0][0].as_py() or []
    own = duckdb.connect() if keep else db
    own.execute((folder / "views.sql").read_text())
    return lambda: own.sql(SEEN.replace("stored", "rollbook_ledger.stored")).fetchall()[0][0] or []

seen = []
for line in sys.stdin:
    while len(seen) < int(line):
        before, seen = seen, look(keep=False)()
        assert len(set(seen)) == len(seen) and set(before) <= set(seen)
    ask = look(keep=True)
    held.append((ask, ask()))
    del held[1:-1]
    print(len(seen), flush=True)
assert all(ask() == then for ask, then in held)
print(json.dumps([len(then) for _, then in held]))
assert sys.argv[2] == "Ledger" or "rollbook" not in sys.modules
"""


@pytest.fixture
def long_is_final(monkeypatch):
    """Gives the text of a row. Every fifth makes a segment that will never be merged."""
    monkeypatch.setattr(manifest, "FINAL_FROM_BYTES", 4000)
    monkeypatch.setattr(retired, "GRACE_SECONDS", 0)
    return lambda number: "" if number % 5 else "".join(str(n**7 % 9973) for n in range(3000))


def numbers(db):
    return db.sql(NUMBERS.replace("pinned_texts", "rollbook_ledger.stored.texts")).fetchall()[0][0] or []


def test_what_was_opened_outlasts_every_merge_and_running_it_again_refreshes_it(tmp_path, long_is_final):
    writer = writer_of(tmp_path)
    db = opened(tmp_path)
    assert numbers(db) == []
    add_numbers(writer, 6, long_is_final)
    assert numbers(opened(tmp_path, db)) == list(range(6))
    assert db.sql("SELECT count(*) FROM rollbook_ledger.stored.texts_copied").fetchall() == [(4,)]
    early = Manifest.read(tmp_path).segments
    add_numbers(writer, 2 * MERGE_FROM, long_is_final)
    assert [(tmp_path / each.file).exists() for each in early] == [True, False, False, False, False, True]
    assert numbers(db) == numbers(db.cursor()) == list(range(6))
    assert numbers(opened(tmp_path, db)) == list(range(6 + 2 * MERGE_FROM))


@pytest.mark.parametrize("name", ['it\'s "a" [b]*?', "run=1; -- {é} $x %s\n.y", "back\\slash", "back\\[slash]*"])
def test_a_path_is_only_a_path(tmp_path, long_is_final, name):
    add_numbers(writer_of(tmp_path / name), 3, long_is_final)
    shutil.copytree(tmp_path / name, tmp_path / 'it\'s "a" bxx')  # as a pattern, the first name matches this
    assert numbers(opened(tmp_path / name)) == numbers_in(Ledger(tmp_path / name)) == [0, 1, 2]


def test_a_path_that_duckdb_cannot_take_is_refused(tmp_path):
    with pytest.raises(ConfigurationError, match=r"caf\ufffd: DuckDB reads only paths that are UTF-8"):
        ledger_folder(Config(home=tmp_path / os.fsdecode(b"caf\xe9")))


@pytest.mark.parametrize("is_final", [False, True])
def test_a_filter_tells_nan_from_the_numbers_around_it(tmp_path, monkeypatch, is_final):
    if is_final:
        monkeypatch.setattr(manifest, "FINAL_FROM_BYTES", 0)
    rewards = {"run": ["run"] * 3, "episode_id": [*"abc"], "reward": [1, math.nan, 1]}
    writer_of(tmp_path).add({"verdicts": pa.table(rewards)}, {CONTROL: 1})
    for condition, count in {"isnan(reward)": 1, "reward = 1": 2, "reward <> 1": 1}.items():
        query = f"SELECT count(*) AS n FROM episodes WHERE {condition}"
        assert Ledger(tmp_path).rows(query) == [{"n": count}]
        assert opened(tmp_path).sql(query).fetchall() == [(count,)]


def test_a_home_that_was_moved_is_found(tmp_path, long_is_final, monkeypatch):
    add_numbers(writer_of(tmp_path / "then/.rollbook/ledger/embedded"), 3, long_is_final)
    project = shutil.move(tmp_path / "then", tmp_path / "it's [now]")
    folder, db = project / ".rollbook/ledger/embedded", duckdb.connect()
    with pytest.raises(duckdb.Error, match="SET VARIABLE rollbook_folder"):
        opened(folder, db)
    db.execute("SET VARIABLE rollbook_folder = ?", [str(folder)])
    assert numbers(opened(folder, db)) == [0, 1, 2]
    for place in (project, project / ".rollbook", folder):
        with monkeypatch.context() as patch:
            patch.chdir(place)
            assert numbers(opened(folder)) == [0, 1, 2]
    writer_of(folder)
    assert numbers(opened(folder)) == [0, 1, 2]


@pytest.mark.parametrize("read_only", [False, True])
def test_the_users_own_tables_are_left_alone_and_new_ones_are_theirs(tmp_path, read_only):
    add_numbers(writer_of(tmp_path / "ledger"), 2)
    file = tmp_path / "rollbook, mine.duckdb"
    with duckdb.connect(file) as db:
        db.execute("CREATE TABLE tasks AS SELECT 7; CREATE SCHEMA stored; CREATE TABLE stored.texts AS SELECT 8")
    with duckdb.connect(file, read_only=read_only) as db:
        opened(tmp_path / "ledger", opened(tmp_path / "ledger", db))
        assert db.sql("FROM tasks, stored.texts").fetchall() == [(7, 8)]
        assert db.sql("FROM rollbook_ledger.tasks").fetchall() == db.sql("FROM runs").fetchall() == []
        assert db.sql(NUMBERS).fetchall() == [([0, 1],)]
        if not read_only:
            db.execute("CREATE TABLE kept AS FROM pinned_texts")
    with duckdb.connect(file) as db:
        assert db.sql("SHOW TABLES").fetchall() == [("kept",), ("tasks",)][read_only:]


@pytest.mark.parametrize(("reader", "grace_seconds"), [("script", 3600), ("Ledger", 0)])
def test_another_process_loses_and_doubles_no_row_during_a_live_run(
    project, gym, monkeypatch, request, reader, grace_seconds
):
    folder, rounds = ledger_folder(project.config), 4
    project.cli("status")
    server = serve_hastily(project, final_from_bytes=13_000, grace_seconds=grace_seconds)
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    watcher = subprocess.Popen([sys.executable, "-c", WATCHER, folder, reader], text=True, **pipes)
    request.addfinalizer(watcher.kill)
    with rollbook.connect(project.file) as book:
        for number in range(rounds):
            print((number + 1) * 12, file=watcher.stdin, flush=True)
            for part in range(3):
                book.collect(rows(2), run="run", samples=2, timeout=90, key=f"{number}.{part}")
            assert watcher.stdout.readline(), watcher.stderr.read()
    server.terminate()
    server.wait()
    monkeypatch.setattr(retired, "GRACE_SECONDS", 0)
    project.cli("status")
    first, last = json.loads(finish(watcher))
    assert (first, last) == (12, 12 * rounds)
    assert max(each.merges for each in Manifest.read(folder).segments) >= 2

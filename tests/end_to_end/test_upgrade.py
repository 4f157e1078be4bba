"""A home that the first release wrote, with one finished and one waiting run, and what that release read from it."""

import json
import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path

import pytest

from rollbook.consumers.ledger import segments


@pytest.fixture
def as_read(project):
    with tarfile.open(Path(__file__).with_name("format-1.tar.xz")) as archive:
        archive.extractall(project.folder, filter="data")
    project.configure(search={})
    return json.loads((project.folder / "as-read.json").read_text())


def log_format(project):
    with closing(sqlite3.connect(project.config.home / "log/log.sqlite")) as db:
        return db.execute("PRAGMA user_version").fetchone()[0]


def test_its_views_and_exports_read_as_they_did(project, as_read):
    for view, rows in as_read["views"].items():
        now = project.sql(f"FROM {view} ORDER BY ALL")
        assert [list(row.items())[: len(old)] for row, old in zip(now, rows, strict=True)] == [
            list(row.items()) for row in rows
        ]
    assert project.exported("finished") == as_read["export"]
    assert log_format(project) == 1


@pytest.mark.model
def test_its_waiting_run_ends_with_the_search_that_it_began_with(project, as_read, monkeypatch):
    monkeypatch.setattr(segments, "MERGE_FROM", 2)  # old segments meet new ones
    for run in ("waiting", "new"):
        assert "1 accepted" in project.cli("run", project.folder / "tasks.jsonl", "--run", run).out
    assert project.sql("SELECT DISTINCT run, search, reward FROM episodes ORDER BY run") == [
        {"run": "finished", "search": None, "reward": 1},
        {"run": "new", "search": "hybrid:sentence-transformers/all-MiniLM-L6-v2", "reward": 1},
        {"run": "waiting", "search": "lexical", "reward": 1},
    ]
    assert log_format(project) == 2

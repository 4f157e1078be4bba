"""Homes that earlier releases wrote, each with a finished and an unfinished run, and what they read from them."""

import json
import shutil
import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path

import pytest

import rollbook
from rollbook.cli.results.ledger_access import current_ledger
from rollbook.consumers.ledger import segments
from rollbook.infra.log.base import FORMAT_VERSION
from tests.support.ledgers import every_row
from tests.support.logged_runs import approve


def unpack(project, log_version):
    with tarfile.open(Path(__file__).with_name(f"format-{log_version}.tar.xz")) as archive:
        archive.extractall(project.folder, filter="data")
    return json.loads((project.folder / "as-read.json").read_text())


def log_format(project):
    with closing(sqlite3.connect(project.config.home / "log/log.sqlite")) as db:
        return db.execute("PRAGMA user_version").fetchone()[0]


def begins_as(now, then):
    """Whether the old keys come first, in their order and with their values."""
    if isinstance(then, dict):
        return list(now)[: len(then)] == list(then) and all(begins_as(now[key], then[key]) for key in then)
    if isinstance(then, list):
        return len(now) == len(then) and all(map(begins_as, now, then))
    return now == then


@pytest.mark.parametrize("log_version", [1, 2, 3, 4, 5, 6, 7])
def test_its_views_and_exports_read_as_they_did(project, log_version):
    as_read = unpack(project, log_version)
    for view, rows in as_read["views"].items():
        assert begins_as(project.sql(f"FROM {view} ORDER BY ALL"), rows), view
    exported = project.exported("finished")
    assert begins_as(exported, as_read["export"])
    assert {(row["policy_version"], row["last_policy_version"]) for row in exported} == {(0, 0)}
    assert log_format(project) == log_version


@pytest.mark.parametrize("log_version", [1, 2, 3, 4, 5, 6, 7])
def test_its_ledger_has_the_rows_of_a_rebuilt_one(project, log_version):
    unpack(project, log_version)
    opened = every_row(current_ledger(project.config).query)
    shutil.rmtree(project.config.home / "ledger")
    assert every_row(current_ledger(project.config).query) == opened


def test_a_ledger_from_before_there_were_epochs_has_only_the_first(project):
    views = unpack(project, 4)["views"]
    assert {row["epoch"] for view in views for row in project.sql(f"FROM {view}") if "epoch" in row} == {0}


def test_a_run_that_was_left_open_before_there_were_routes_gets_only_what_it_lacks(project, monkeypatch):
    as_read = unpack(project, 4)
    monkeypatch.setattr(segments, "MERGE_FROM", 2)
    for run in ("open", "finished"):
        assert "5 accepted" in project.cli("run", project.folder / "tasks.jsonl", "--run", run, "--seed", 7).out
    assert project.value("SELECT list(routed_by ORDER BY log_offset) FROM stored.tasks WHERE run = 'open'") == [
        *[None] * 4,
        "row",
    ]
    # The scripted model's logprobs follow from the request's seed.
    same = "task_id", "traces", "reward"
    exported = project.exported("open")
    assert [[row[key] for key in same] for row in exported] == [[row[key] for key in same] for row in as_read["export"]]
    assert json.loads(exported[1]["metadata_json"]) == {"big": 2**70, "deep": {"list": [1, "01"]}}
    assert project.value("SELECT count(DISTINCT fingerprint) FROM data_orders WHERE run <> 'foreign'") == 1
    with rollbook.connect(project.file) as book:
        assert [len(batch.groups) for batch in book.subscribe("open", groups_per_batch=3)] == [3, 1]
        assert list(book.subscribe("finished", groups_per_batch=3)) == []
    assert log_format(project) == FORMAT_VERSION


def test_a_run_that_was_killed_before_there_were_policies_ends_under_the_version_that_is_published(
    project, monkeypatch
):
    unpack(project, 2)
    monkeypatch.setattr(segments, "MERGE_FROM", 2)  # old segments meet new ones
    with rollbook.connect(project.file) as book:
        book.publish_policy("unfinished", 1)
    assert "2 accepted" in project.cli("run", project.folder / "tasks.jsonl", "--run", "unfinished").out
    assert [(row["reward"], row["policy_version"]) for row in project.exported("unfinished")] == [(1, 0), (1, 1)]
    assert project.sql("SELECT attempt, policy, policy_version FROM episodes WHERE run = 'unfinished' ORDER BY 1") == [
        {"attempt": 1, "policy": "unfinished", "policy_version": None},
        {"attempt": 2, "policy": "unfinished", "policy_version": 1},
    ]
    assert log_format(project) == FORMAT_VERSION


def test_a_run_that_was_killed_before_there_were_pins_ends_unpinned(project, monkeypatch):
    unpack(project, 3)
    monkeypatch.setattr(segments, "MERGE_FROM", 2)
    printed = project.cli("run", project.folder / "tasks.jsonl", "--run", "unfinished")
    assert "2 accepted, 1 quarantined" in printed.out and "unpinned" in printed.err
    assert project.sql("SELECT DISTINCT pinned, revision, source FROM episodes") == [
        {"pinned": False, "revision": 0, "source": "rollbook"}
    ]
    with rollbook.connect(project.file) as book:
        assert [batch.episodes[0].task_id for batch in book.subscribe("unfinished")] == ["ferry", "slow"]
    assert log_format(project) == FORMAT_VERSION


def test_episodes_from_before_there_were_pins_lack_the_evidence_for_them(project):
    unpack(project, 3)
    pins = approve(project.folder / "pins.json", "a")
    with rollbook.connect(project.file) as book, pytest.raises(rollbook.CheckFailed, match="G4:missing_evidence"):
        next(book.subscribe("finished", group="pinned", pins=pins))
    assert "G2:missing_evidence" in project.cli("revalidate", "finished", "--pins", pins).out


def test_a_trainer_whose_data_had_ended_gets_what_is_rescued_now(project):
    unpack(project, 3)
    project.configure(gates={"max_zero_logprob_rate": 1})
    with rollbook.connect(project.file) as book:
        assert list(book.subscribe("finished")) == []
        assert "1 now accepted" in project.cli("revalidate", "finished").out
        assert [(batch.index, batch.episodes[0].task_id) for batch in book.subscribe("finished")] == [(2, "certain")]
    assert project.sql("FROM left_out") == []


def test_a_trainer_from_before_there_was_staleness_goes_on_from_its_checkpoint(project, monkeypatch):
    as_read = unpack(project, 5)
    monkeypatch.setattr(segments, "MERGE_FROM", 2)
    project.serve()
    with rollbook.connect(project.file) as book:
        book.submit(project.folder / "tasks.jsonl", run="paced", samples=2, max_ahead=2, epochs=2)
        batches = book.subscribe("paced", groups_per_batch=2, timeout=90)
        batches.load_state_dict(as_read["checkpoint"])
        served = [(batch.fingerprint, batches.commit(batch))[0] for batch in batches]
    assert len(served) == 3 and served[0] == as_read["fingerprints"][1]
    updates = project.sql("SELECT batch, rewound FROM updates WHERE run = 'paced'")
    assert [tuple(row.values()) for row in updates] == [(0, False), (1, False), (1, True), (2, False), (3, False)]
    assert log_format(project) == FORMAT_VERSION


def test_a_trainer_from_before_there_were_audits_goes_on_with_its_settings_and_is_audited(project):
    as_read = unpack(project, 6)
    project.serve()
    with rollbook.connect(project.file) as book:
        batches = book.subscribe("bounded", order="task", timeout=90, settings={"lr": 1})
        batches.load_state_dict(as_read["checkpoint"])
        book.publish_policy("bounded", 3)
        for batch in batches:
            batches.commit(batch)
    assert project.value("SELECT list(age ORDER BY update_index) FROM update_summaries") == [0, 0, 0, 0, 1, 2]
    assert project.value("SELECT settings ->> 'lr' FROM trainer_settings") == "1"
    assert "6 updates trained on 6 distinct batches" in project.cli("audit", "runs", "bounded*").out
    assert log_format(project) == FORMAT_VERSION


@pytest.mark.model
def test_its_waiting_run_ends_with_the_search_that_it_began_with(project, monkeypatch):
    unpack(project, 1)
    project.configure(search={})
    monkeypatch.setattr(segments, "MERGE_FROM", 2)
    for run in ("waiting", "new"):
        assert "1 accepted" in project.cli("run", project.folder / "tasks.jsonl", "--run", run).out
    assert project.sql("SELECT DISTINCT run, search, reward FROM episodes ORDER BY run") == [
        {"run": "finished", "search": None, "reward": 1},
        {"run": "new", "search": "hybrid:sentence-transformers/all-MiniLM-L6-v2", "reward": 1},
        {"run": "waiting", "search": "lexical", "reward": 1},
    ]
    assert log_format(project) == FORMAT_VERSION


def test_an_episode_that_was_killed_before_there_was_resuming_starts_over(project, model):
    as_read = unpack(project, 7)
    assert "3 accepted" in project.cli("run", project.folder / "tasks.jsonl", "--run", "unfinished").out
    assert [row["traces"] for row in project.exported("unfinished")] == [row["traces"] for row in as_read["export"]]
    assert project.sql("SELECT task_id, replayed_calls FROM episodes WHERE attempt > 1") == [
        {"task_id": "t1", "replayed_calls": 0}
    ]
    assert (len(model.exchanges), log_format(project)) == (2, FORMAT_VERSION)

import json
import shutil

import pytest

import rollbook
from rollbook.cli.results.ledger_access import current_ledger
from rollbook.consumers.ledger import writer
from rollbook.consumers.ledger.manifest import ledger_folder
from rollbook.consumers.ledger.reader import Ledger
from rollbook.infra.log.base import Entry
from rollbook.infra.log.opening import open_log
from rollbook.schemas.events import RunOpened
from tests.support.project import wait_until
from tests.support.scripted import call, script

ROWS = [
    {"prompt": script(call("search_case", query="ferry"), name), "case_id": "ferry", "timestep": 3, "answer": "Oscar"}
    for name in ("Marta", "Oscar", "nobody")
]


def everything(project):
    ledger = current_ledger(project.config)
    return {row["name"]: sorted(map(repr, ledger.rows(f"FROM {row['name']}"))) for row in ledger.rows("SHOW TABLES")}


@pytest.mark.parametrize("damage", ["deleted", "truncated segment", "garbled manifest"])
def test_a_lost_ledger_is_rebuilt_with_the_same_rows(either, damage):
    either.cli("run", either.tasks(ROWS), "--run", "run", "-n", 2)
    with rollbook.connect(either.file) as book:
        batches = book.subscribe("run", groups_per_batch=2)
        batches.commit(next(batches))
        list(batches)
    before, folder = everything(either), ledger_folder(either.config)
    assert {view: len(rows) for view, rows in before.items() if rows} == {
        "runs": 1, "tasks": 3, "steps": 18, "episodes": 6, "batches": 2, "batch_episodes": 6, "updates": 1,
        "data_orders": 1, "verdicts": 6, "pinned_texts": 5, "submissions": 1, "subscriptions": 1,
        "update_summaries": 1, "evaluation": 2, "evaluation_by_agent": 2, "evaluation_by_case": 2,
        "evaluation_by_timestep": 2, "evaluation_by_version": 2,
    }  # fmt: skip
    if damage == "deleted":
        shutil.rmtree(folder.parent)
    else:
        next(folder.glob("steps-*" if damage == "truncated segment" else "manifest.json")).write_bytes(b"PAR1")
    assert everything(either) == before


def test_a_ledger_of_a_log_that_was_replaced_is_set_aside(project):
    project.cli("submit", project.tasks(ROWS), "--run", "old")
    assert project.value("SELECT run FROM runs") == "old"
    shutil.rmtree(project.config.home / "log")
    project.cli("submit", project.tasks(ROWS * 2), "--run", "new")
    assert "old ledger is now in" in project.cli("status").err
    assert project.value("SELECT run FROM runs") == "new"
    [kept] = (project.config.home / "ledger").glob("*.replaced-*")
    assert Ledger(kept).rows("SELECT run FROM runs") == [{"run": "old"}]


def test_data_orders_match_only_where_the_same_tasks_came_in_the_same_order(project):
    renamed = [{**row, "id": f"another-{number}"} for number, row in enumerate(ROWS)]
    for run, rows, seed in [("a", ROWS, 1), ("b", renamed, 2), ("c", ROWS[::-1], 1)]:
        project.cli("submit", project.tasks(rows), "--run", run, "--seed", seed)
    a, b, c = project.sql("SELECT seed, fingerprint FROM data_orders ORDER BY run")
    assert a["fingerprint"] == b["fingerprint"] != c["fingerprint"]
    assert [a["seed"], b["seed"]] == [1, 2]


def test_a_ledger_from_a_newer_release_is_left_alone(project):
    folder = ledger_folder(project.config)
    folder.mkdir(parents=True)
    (folder / "manifest.json").write_text('{"format": 99, "segments": "elsewhere"}')
    assert "newer Rollbook" in project.cli("status", status=2).err
    assert "elsewhere" in (folder / "manifest.json").read_text()


def test_a_suspended_writer_does_not_hang_readers(project, monkeypatch):
    monkeypatch.setattr(writer, "STALL_SECONDS", 0.1)
    project.cli("submit", project.tasks(ROWS), "--run", "seen")
    project.cli("status")
    project.cli("submit", project.tasks(ROWS), "--run", "unseen")
    with writer._lock(ledger_folder(project.config)):
        printed = project.cli("sql", "SELECT run FROM runs", "--json")
        assert "suspended" in project.cli("export", "--run", "seen", "-o", "-", status=2).err
    assert json.loads(printed.out) == [{"run": "seen"}] and "may be behind" in printed.err


def test_a_server_rebuilds_a_ledger_that_is_deleted_under_it(project):
    server, folder = project.serve(), ledger_folder(project.config)
    project.cli("submit", project.tasks(ROWS), "--run", "run")
    wait_until(lambda: project.value("SELECT count(*) FROM episodes") == 3)
    folder.rename(project.folder / "deleted")
    project.cli("submit", project.tasks(ROWS), "--run", "later")
    wait_until(lambda: Ledger(folder).rows("SELECT count(*) AS n FROM stored.verdicts") == [{"n": 6}])
    assert server.poll() is None


async def test_an_event_with_broken_json_inside_breaks_no_view(project):
    async with open_log(project.config) as log:
        await log.append([Entry.of(RunOpened(run="odd", seed=0, samples=1, max_ahead=None, config_json="{"))])
        await writer.catch_up(log, ledger_folder(project.config))
    assert Ledger(ledger_folder(project.config)).rows("SELECT run, config FROM runs") == [
        {"run": "odd", "config": None}
    ]

"""What the ledger and `status` say of where tasks came from, and of those that were left behind."""

import json

import rollbook
from rollbook.consumers.ledger.manifest import ledger_folder
from rollbook.consumers.ledger.reader import Ledger
from rollbook.consumers.ledger.writer import catch_up
from rollbook.infra.log.base import Entry
from rollbook.schemas.events import DeadLetter, Pointer, Release
from rollbook.schemas.topics import Partition, Topic
from tests.support.events import task
from tests.support.project import wait_until
from tests.support.records import append, written


def test_a_submission_and_its_skipped_rows_count_once_however_often_they_are_written(either):
    rows = [{"prompt": "a", "agent": "theirs"}, {"prompt": ""}, {"prompt": "b"}, {"prompt": "c", "timestep": 1}]
    options = "--run", "run", "--skip-invalid", "--agent-map", "theirs=reader", "--epochs", 2, "--data-seed", 3
    either.cli("submit", either.tasks(rows), *options, "--keep-open")
    append(either, *written(either, Topic.CONTROL, Topic.DEAD_LETTERS))
    assert "4 accepted" in either.cli("run", either.tasks(rows), *options).out
    with rollbook.connect(either.file) as book:
        assert len(list(book.subscribe("run"))) == 4

    assert either.value("SELECT count(*) FROM stored.submissions") > 1
    assert either.sql('SELECT source, rows, skipped, tasks, "limit", epochs, data_seed FROM submissions') == [
        {"source": "tasks.jsonl", "rows": 4, "skipped": 2, "tasks": 4, "limit": None, "epochs": 2, "data_seed": 3}
    ]
    assert either.value("SELECT agent_map['theirs'] FROM submissions") == "reader"
    empty, caseless = either.sql("FROM skipped_rows ORDER BY number")
    assert (empty["number"], caseless["number"]) == (2, 4) and "go together" in caseless["cause"]
    status = json.loads(either.cli("status", "--json").out)
    assert status["skipped_rows"] == [
        {"run": "run", "source": "tasks.jsonl", "rows": 2, "first": 2, "cause": "prompt: is empty"}
    ]
    assert status["dead_letters"] == [] and "Skipped rows" in either.cli("status").out


def test_a_foreign_task_has_the_route_of_its_release_or_its_whole_cause_in_status(project):
    project.configure(agent_map={"theirs": "reader"})
    rows = [{"agent": "theirs", "tools": ["read"]}, {"agent": "reader"}, {"agent": "raeder"}]
    values = [json.dumps({"run": "foreign", "prompt": "?", **row}).encode() for row in rows]
    append(project, *(Entry(Partition(Topic.TASKS, 0), None, value) for value in values))
    assert project.sql("SELECT DISTINCT asked_agent, routed_by FROM tasks") == [
        {"asked_agent": None, "routed_by": None}
    ]
    project.serve()
    wait_until(lambda: project.value("SELECT count(*) FROM episodes") == 2)

    assert project.sql("SELECT agent, asked_agent, routed_by, tools FROM tasks ORDER BY task_index") == [
        {"agent": "reader", "asked_agent": "theirs", "routed_by": "map", "tools": '["read"]'},
        {"agent": "reader", "asked_agent": "reader", "routed_by": "row", "tools": None},
    ]
    shown = project.cli("show", project.value("SELECT episode_id FROM episodes WHERE routed_by = 'map'")).out
    assert "routed by the agent map; the row asked for theirs" in shown
    cause, printed = project.value("SELECT cause FROM dead_letters"), project.cli("status").out
    assert "did you mean 'reader'" in cause and all(line in printed for line in cause.splitlines())


def test_the_lines_of_a_cause_stand_under_each_other(project):
    letter = DeadLetter(
        run="run",
        source_topic="tasks",
        source=Pointer(partition=0, offset=0),
        source_key=None,
        value=b"",
        cause="one\ntwo \x1b[2J",
    )
    append(project, Entry.of(letter))
    *_, first, second = project.cli("status").out.splitlines()
    assert first.endswith("one") and second == " " * first.index("one") + "two \\x1b[2J"


async def test_a_data_order_does_not_depend_on_which_releases_the_ledger_has_read(log, log_config):
    async def order():
        await catch_up(log, ledger_folder(log_config))
        return Ledger(ledger_folder(log_config)).rows("SELECT fingerprint FROM data_orders")

    tasks = [task(f"t{n}", prompt=f"#{n}") for n in range(4)]
    await log.append([*map(Entry.of, tasks)])
    [submitted] = await order()
    for partition in (1, 0):
        releases = [
            Release(run="run", task=tasks[n], task_index=n, seed=0, config_json="{}")
            for n in (partition, partition + 2)
        ]
        await log.append([Entry.of(release, partition) for release in releases])
        assert await order() == [submitted]

"""Real processes on both logs, with a scripted model."""

import json
import signal
import sqlite3
from contextlib import closing

import psutil
import pytest
from kafka import KafkaProducer

import rollbook
from rollbook.infra.log.base import Entry
from rollbook.schemas.topics import Partition, Topic
from tests.support.project import child_of, finish, wait_until
from tests.support.records import append
from tests.support.scripted import call, script
from tests.support.tiny_tokenizer import decode

TURNS = script(call("read", path="md/page_0001.md"), call("search_case", query="ferry"), "Marta")


def rows(count):
    return [{"id": f"t{n}", "prompt": f"{TURNS}#{n}#", "case_id": "ferry", "timestep": 2} for n in range(count)]


def without_names(exported):
    return [{**row, "run": None, "episode_id": None} for row in exported]


def test_a_run_killed_again_and_again_exports_each_episode_once(either, model):
    either.configure(concurrency=6)
    command = "run", either.tasks(rows(30)), "-n", 2, "--run"
    # The first task never finishes before a kill, so each new owner reads finished episodes' releases again.
    model.holds = lambda request: "#0#" in decode(request["prompt"]) and "Marta" in decode(request["prompt"])
    for calls in (40, 110):
        process = either.start(*command, "killed")
        wait_until(lambda calls=calls: len(model.exchanges) >= calls)
        process.kill()
        process.wait()
    model.released.set()
    finish(either.start(*command, "killed"))
    exported = either.exported("killed")
    assert [(row["task_id"], row["sample"]) for row in exported] == [(f"t{n}", s) for n in range(30) for s in (0, 1)]
    assert either.value("SELECT count(*) FROM stored.verdicts") == 60
    assert either.value("SELECT count(*) FROM stored.releases") == 30
    assert either.value("SELECT count(*) FROM steps") == 60 * 5
    assert len(model.exchanges) <= 60 * 3 + 2 * 6  # at most one call for each slot at each kill
    assert either.value("SELECT min(attempt) FROM episodes WHERE task_id = 't0'") > 1
    assert list((either.config.home / "work").iterdir()) == []
    either.cli(*command, "calm")
    assert without_names(exported) == without_names(either.exported("calm"))


def test_a_frozen_worker_that_wakes_publishes_no_second_result(either, model):
    model.holds = lambda request: True
    either.cli("submit", either.tasks(rows(4)), "--run", "run")
    frozen = either.serve("scheduler", "engine", "validator")
    wait_until(lambda: len(model.held) == 4)
    frozen.send_signal(signal.SIGSTOP)
    wait_until(lambda: child_of(frozen).status() == psutil.STATUS_STOPPED)
    model.released.set()
    finish(either.start("run", either.tasks(rows(4)), "--run", "run"))
    frozen.send_signal(signal.SIGCONT)
    either.cli("submit", either.tasks(rows(4)), "--run", "later")
    wait_until(lambda: either.value("SELECT state FROM runs WHERE run = 'later'") == "finished")
    assert either.sql("SELECT attempt, count(*) AS n FROM stored.verdicts WHERE run = 'run' GROUP BY 1") == [
        {"attempt": 2, "n": 4}
    ]
    assert len(model.exchanges) == 4 + 2 * 4 * 3  # it made no call for an episode that it had lost
    frozen.terminate()
    finish(frozen)


def test_each_role_can_have_a_process_of_its_own(either):
    servers = [either.serve(role) for role in ("scheduler", "engine", "engine", "validator", "batcher", "ledger")]
    with rollbook.connect(either.file) as book:
        book.submit(rows(6), run="run", agent="reader", samples=2)
        assert [len(batch.episodes) for batch in book.subscribe("run", groups_per_batch=4, timeout=90)] == [8, 4]
    assert either.value("SELECT count(*) FROM stored.verdicts") == 12
    for server in servers:
        server.terminate()
    for server in servers:
        finish(server)


def test_unreadable_records_go_to_dead_letters_whole_and_once_and_the_rest_flow(either):
    topics = [topic for topic in Topic if topic != Topic.DEAD_LETTERS]
    garbage = {topic: b"\xc3\x01\xff" + topic.encode() * 200 for topic in Topic}
    refused = {
        b"{not json": "not JSON",
        b"": "not JSON",
        b"\xff\xfe\xfd": "not UTF-16",
        b'{"prompt": "no run"}': "names its `run`",
        b'{"run": "x", "prompt": "a", "timestep": 1}': "go together",
        b'{"run": "x", "prompt": "a", "agent": "raeder"}': "did you mean 'reader'",
        b'{"run": "x", "prompt": "a", "agent": "reader", "case_id": "ferry", "timestep": 4}': "no timestep 4",
    }
    append(either, *(Entry(Partition(topic, 0), b"run", value) for topic, value in garbage.items()))
    append(either, *(Entry(Partition(Topic.TASKS, 0), None, value) for value in refused))
    either.cli("run", either.tasks(rows(3)), "--run", "run")
    late = json.dumps({"run": "run", "prompt": "late", "agent": "reader"}).encode()
    append(either, Entry(Partition(Topic.TASKS, 0), None, late))
    (either.config.home / "ledger").rename(either.folder / "discarded")
    for run in ("second", "third"):
        either.cli("run", either.tasks(rows(2)), "--run", run)

    letters = either.sql("SELECT topic, hex(value) AS value, cause FROM stored.dead_letters")
    expected = [(topic, garbage[topic]) for topic in topics] + [("tasks", value) for value in (*refused, late)]
    assert sorted((row["topic"], bytes.fromhex(row["value"])) for row in letters) == sorted(expected)
    causes = {bytes.fromhex(row["value"]): row["cause"] for row in letters}
    assert all(cause in causes[value] for value, cause in {**refused, late: "is sealed"}.items())
    assert "did you mean 'reader'" in either.cli("status").out
    assert either.value("SELECT count(*) FROM tasks") == 7
    with rollbook.connect(either.file) as book:
        assert len(list(book.subscribe("run"))) == 3


@pytest.mark.parametrize("waits_for_trainer", [True, False], ids=["held for its trainer", "free"])
def test_a_small_run_finishes_while_a_large_earlier_one_is_held_back(either, waits_for_trainer):
    either.configure(concurrency=4)
    large = either.tasks([{"prompt": f"task {n}"} for n in range(10_000)], "large.jsonl")
    either.cli("submit", large, "--run", "large", *(["--max-ahead", 8] if waits_for_trainer else []))
    either.cli("run", either.tasks(rows(3)), "--run", "small", "-n", 2)
    large, small = either.sql("SELECT state, tasks, released, accepted FROM runs ORDER BY run")
    assert (small["state"], small["accepted"], large["tasks"]) == ("finished", 6, 10_000)
    assert large["released"] == 8 if waits_for_trainer else 0 < large["released"] < 5000


def test_a_held_run_moves_as_far_as_its_trainer_commits(either):
    either.serve()
    with rollbook.connect(either.file) as book:
        book.submit(rows(10), run="run", agent="reader", max_ahead=3)
        batches = book.subscribe("run", groups_per_batch=2, timeout=90)
        batches.commit(next(batches))
        wait_until(lambda: either.value("SELECT accepted FROM runs") == 5)
        assert either.value("SELECT released FROM runs") == 5
        for batch in batches:
            batches.commit(batch)
    assert either.sql("SELECT state, accepted FROM runs") == [{"state": "finished", "accepted": 10}]


@pytest.mark.parametrize("interrupt", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_stops_tidily_and_fails_no_episode(either, model, interrupt):
    either.configure(drain_seconds=0.2)
    model.holds = lambda request: "Marta" in decode(request["prompt"])
    command = "run", either.tasks(rows(2)), "--run", "run"
    process = either.start(*command)
    wait_until(lambda: len(model.held) == 2)
    process.send_signal(interrupt)
    finish(process, status=130)
    assert list((either.config.home / "work").iterdir()) == []
    model.released.set()
    assert "2 accepted" in either.cli(*command).out


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"sampling": {"temperature": 0.1}}, "sampling.temperature was 1.0, is now 0.1"),
        ({"agents": {"renamed": {}}}, "there is no agent 'reader'"),
    ],
)
def test_a_run_waits_while_the_configuration_is_not_its_own(project, model, change, cause):
    command, original = (project.tasks(rows(2)), "--run", "first"), project.file.read_text()
    project.cli("submit", *command)
    project.configure(**change)
    other = project.tasks([{"prompt": "?", "agent": next(iter(project.settings["agents"]))}] * 2, "other.jsonl")
    warned = project.cli("run", other, "--run", "other").err
    assert "Run 'first' is held back" in warned and cause in warned and cause in project.cli("status").out
    assert project.sql("SELECT DISTINCT run FROM steps") == [{"run": "other"}]
    project.file.write_text(original)
    resumed = project.cli("run", *command)
    assert "2 accepted" in resumed.out and "A worker has held it back" in resumed.err
    assert cause not in project.cli("status").out
    assert project.value("SELECT count(*) FROM stored.verdicts") == 4


def test_records_from_a_newer_release_stop_a_server_and_are_not_dead_lettered(either):
    server, newer = either.serve("validator"), b"\xc3\x01newer..."
    if kafka := either.config.kafka:
        producer = KafkaProducer(bootstrap_servers=kafka.bootstrap)
        producer.send(f"{kafka.prefix}.callbacks", newer, headers=[("rollbook-format", b"99")]).get(30)
        producer.close()
    else:
        with closing(sqlite3.connect(either.config.home / "log/log.sqlite")) as db, db:
            db.execute("PRAGMA user_version = 99")
            db.execute("INSERT INTO records VALUES ('callbacks', 0, 0, 0, NULL, 0, ?)", [newer])
    assert "newer Rollbook" in server.communicate(timeout=90)[1] and server.returncode == 2

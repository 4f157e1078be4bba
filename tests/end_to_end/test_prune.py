"""`prune`: what the archive holds, what goes, and what must not notice."""

import asyncio
import json
import os
import shutil
import sqlite3
from contextlib import aclosing, closing

import pytest

import rollbook
from rollbook.cli.upkeep import removal as upkeep_removal
from rollbook.consumers.ledger.manifest import ledger_folder
from rollbook.consumers.policies.state import PolicyState
from rollbook.infra.log import sqlite_store
from rollbook.infra.log.base import Entry
from rollbook.infra.log.embedded import EmbeddedLog
from rollbook.infra.log.kafka.cluster import MAX_MESSAGE_BYTES
from rollbook.infra.log.kafka.overflow import OVERFLOW
from rollbook.producers.receiver.desk import Desk
from rollbook.producers.receiver.roll import Conflict
from rollbook.schemas.config_file import load_config
from rollbook.schemas.errors import NoSuchRecord
from rollbook.schemas.events import DeadLetter, PinnedText, PolicyWanted, RunHeld, RunPruned, Verdict
from rollbook.schemas.topics import Partition, Topic
from tests.consumers.policies.test_state import opened, published
from tests.producers.receiver.test_desk import delivery
from tests.support.commands import run_command
from tests.support.deliveries import result
from tests.support.kafka_admin import Administrator
from tests.support.project import wait_until
from tests.support.records import append, written
from tests.support.roles import logged, running
from tests.support.training import rows
from tests.support.upkeep import interrupted, train, views, writing

TASKS = Partition(Topic.TASKS, 0)
PRUNED_TOPICS = [topic for topic in Topic if topic != Topic.CONTROL]


def run(project, name, tasks):
    project.cli("run", project.tasks(tasks), "--run", name)


def test_the_archive_answers_as_the_log_did_and_nothing_else_notices(either, model, capfd):
    with running(either), rollbook.connect(either.file) as book:
        for name, count in (("first", 3), ("kept", 2), ("a/last", 3)):
            book.submit(either.tasks(writing(count)), run=name, samples=2)
            train(either, name)
        append(either, Entry(TASKS, None, b'{"run": "first", "prompt": "After its seal?"}'))
        wait_until(lambda: logged(either, DeadLetter))
        before = {name: (views(either.config, name), either.exported(name)) for name in ("first", "kept")}
        said = either.cli("prune", "a/last").out + either.cli("prune", "first").out
    assert "first: 6 episodes and 6 artifacts archived" in said
    assert ("More stays behind records of run 'kept'" in said) == (either.config.kafka is not None)

    archive = (either.config.home / "archives" / "first").rename(either.folder / "moved") / "rollbook.yaml"
    exported = run_command(capfd, "export", "--run", "first", "-o", "-", "--config", archive).out
    assert (views(load_config(archive)), [*map(json.loads, exported.splitlines())]) == before["first"]
    assert [path.read_text() for path in archive.parent.glob("artifacts/v1/*/1/note.md")] == ["Märta"] * 6
    assert len([*either.config.home.glob("artifacts/v1/*")]) == 4

    requests = len(model.exchanges)
    append(either, Entry(TASKS, None, b'{"run": "first", "prompt": "Its name again?"}'))
    run(either, "next", writing(1))  # every role starts afresh
    assert len(model.exchanges) == requests + 2
    assert (views(either.config, "kept"), either.exported("kept")) == before["kept"]
    left = views(either.config, "first")
    assert {view: len(found) for view, found in left.items() if found} == {"pruned_runs": 1, "dead_letters": 1}
    assert "was pruned" in left["dead_letters"][0]
    everything = views(either.config)
    shutil.rmtree(ledger_folder(either.config))
    assert views(either.config) == everything

    assert "More stays" not in either.cli("prune", "kept").out
    assert {entry.key for entry in written(either, *PRUNED_TOPICS)} == {b"next", None}


@pytest.mark.kafka
def test_a_large_records_parts_stay_for_as_long_as_its_stub(project, kafka_settings):
    project.configure(**kafka_settings)
    small = Entry.of(PinnedText(run="first", pin="p", value="v", text=""))
    large = Entry.of(PinnedText(run="second", pin="p", value="v", text="x" * MAX_MESSAGE_BYTES))
    with rollbook.connect(project.file) as book:
        for name in ("first", "second"):
            book.submit(rows(1), run=name)
            book.cancel(name)
    append(project, small, large)
    assert "behind records of run 'first', in tasks, steps" in project.cli("prune", "second").out
    assert written(project, Topic.STEPS) == [small, large]
    project.cli("prune", "first")
    assert written(project, *PRUNED_TOPICS, OVERFLOW) == []


@pytest.mark.kafka
def test_tasks_in_any_partition_are_archived_and_a_large_record_on_control_stays_whole(project, kafka_settings):
    project.configure(**kafka_settings)
    administrator = Administrator(project.config.kafka.bootstrap, project.config.kafka.prefix)
    administrator.create({"retention.ms": "-1", "max.message.bytes": "8192"})
    administrator.add_partitions(3, [Topic.TASKS])
    held = Entry.of(RunHeld(run="run", cause="x" * 10_000))
    append(project, Entry(Partition(Topic.TASKS, 2), None, b'{"run": "run", "prompt": "?"}'), held)
    project.cli("cancel", "run")
    project.cli("prune", "run")
    assert written(project, Topic.TASKS) == [] and held in written(project, Topic.CONTROL)
    archive = load_config(project.config.home / "archives" / "run" / "rollbook.yaml")
    assert len(views(archive)["tasks"]) == 1


def test_an_archive_is_never_replaced_by_less(project):
    run(project, "run", writing(1))
    home, backup = project.config.home, project.folder / "backup"
    shutil.copytree(home / "log", backup)
    project.cli("prune", "run")
    shutil.rmtree(home / "log")
    backup.rename(home / "log")  # as a power cut can leave it too: the artifacts are gone, and the records are not
    assert "what the log no longer has" in project.cli("prune", "run", status=2).err
    assert [path.read_text() for path in home.glob("archives/run/artifacts/v1/*/1/note.md")] == ["Märta"]


def test_an_archive_is_not_replaced_by_a_namesakes(project):
    """Kafka's topics have the same identity when they are made again."""
    home, empty = project.config.home, project.folder / "empty"
    written(project, Topic.CONTROL)
    shutil.copytree(home / "log", empty)
    for status in (0, 2):
        shutil.rmtree(home / "log")
        shutil.copytree(empty, home / "log")
        project.cli("submit", project.tasks(rows(1)), "--run", "run")
        project.cli("cancel", "run")
        said = project.cli("prune", "run", status=status).err
    assert "what the log no longer has" in said
    (project.folder / "loop").symlink_to("loop")
    project.cli("prune", "run", "--to", project.folder / "loop", status=2)


def test_no_artifact_is_deleted_that_the_archive_lacks(project):
    run(project, "run", writing(2))
    home = project.config.home
    with closing(sqlite3.connect(home / "log" / "log.sqlite")) as db, db:  # as if no validator had been up
        db.execute("DELETE FROM records WHERE topic = 'verdicts'")
    project.cli("cancel", "run")
    folder = next(home.glob("artifacts/v1/*"))
    away = folder.rename(project.folder / "away")
    with interrupted(EmbeddedLog, "remove"):
        project.cli("prune", "run", status=130)
    assert len([*home.glob("archives/run/artifacts/v1/*/1/note.md")]) == 1
    away.rename(folder)
    project.cli("prune", "run")
    assert [*home.glob("artifacts/v1/*")] == [folder]


async def test_a_receiver_refuses_a_pruned_run(tmp_path):
    log = await EmbeddedLog.open(tmp_path, 1)
    async with aclosing(Desk(log, "run")) as desk:
        await desk.deliver(delivery(result("a")))
    await log.append([Entry.of(RunPruned(run="run", archive="", ends={}))])
    async with aclosing(Desk(log, "run")) as desk:
        with pytest.raises(Conflict, match="was pruned"):
            await desk.deliver(delivery(result("a")))
    await log.close()


def test_what_is_needed_is_refused_and_the_name_is_not_used_again(project, gym):
    run(project, "run", rows(2))
    with rollbook.connect(project.file) as book:
        book.submit(rows(1), run="waiting")
        batches = book.subscribe("run", timeout=60)
        batches.commit(next(batches))
        (project.folder / "taken").mkdir()
        (project.folder / "taken" / "mine").touch()
        for arguments, cause in [
            (["rum"], "there is no run 'rum'"),
            (["waiting"], "has not finished"),
            (["run"], "trainer group 'trainer' has committed 1 of 2 batches"),
            (["run", "--force", "--to", project.folder / "taken"], "exists already"),
        ]:
            assert cause in project.cli("prune", *arguments, status=2).err
        assert logged(project, RunPruned) == []
        book.cancel("waiting")
        project.cli("prune", "waiting")
        project.cli("prune", "run", "--force")
        for use in (
            lambda: book.submit(rows(2), run="run"),
            lambda: book.collect(rows(1), run="run"),
            lambda: book.subscribe("run"),
            lambda: book.seal("run"),
            lambda: next(batches),
        ):
            with pytest.raises(rollbook.InputError, match="run 'run' was pruned"):
                use()
    assert "was pruned" in project.cli("export", "--run", "run", "-o", "-", status=2).err
    assert written(project, *PRUNED_TOPICS) == []


def test_a_bad_archive_removes_nothing_and_a_prune_that_is_stopped_is_finished_by_the_next(project, monkeypatch):
    run(project, "run", writing(2))
    records, archives = written(project, *Topic), project.config.home / "archives"
    with monkeypatch.context() as patch:
        patch.setattr(sqlite_store, "_pack", lambda value: (False, value[:-1]))
        assert "does not read back" in project.cli("prune", "run", status=2).err
    note = next(project.config.home.glob("artifacts/v1/*/1/note.md"))
    note.write_text("changed")
    assert "no longer what its episode left" in project.cli("prune", "run", status=2).err
    assert [*archives.iterdir()] == []
    note.unlink()
    with interrupted(EmbeddedLog, "append"):
        project.cli("prune", "run", status=130)
    assert written(project, *Topic) == records
    monkeypatch.setattr(upkeep_removal, "_RECORDS_PER_REMOVAL", 3)
    with interrupted(EmbeddedLog, "remove", after=2):
        assert "1 of its artifacts are not in" in project.cli("prune", "run", status=130).err
    assert logged(project, Verdict) and project.sql("FROM episodes") == []
    assert "archived earlier" in project.cli("prune", "run").out
    assert written(project, *PRUNED_TOPICS) == []
    assert len(views(load_config(archives / "run" / "rollbook.yaml"))["episodes"]) == 2


@pytest.mark.parametrize("is_from_an_earlier_release", [False, True])
async def test_removing_frees_the_file_and_never_gives_an_offset_again(tmp_path, is_from_an_earlier_release):
    file = tmp_path / "log.sqlite"
    await (await EmbeddedLog.open(tmp_path, 1)).close()
    if is_from_an_earlier_release:
        with closing(sqlite3.connect(file)) as db:
            db.executescript("PRAGMA auto_vacuum = NONE; VACUUM")
    log = await EmbeddedLog.open(tmp_path, 1)
    first, *rest = await log.append([Entry(TASKS, None, os.urandom(100_000)) for _ in range(50)])
    await log.remove(rest)
    assert await log.shrink(may_block=False) != is_from_an_earlier_release
    assert await log.shrink(may_block=True)
    assert sum(path.stat().st_size for path in tmp_path.glob("log.sqlite*")) < 500_000
    async with asyncio.timeout(60):
        assert [record.position async for record in log.scan({TASKS: 0})] == [first]
    with pytest.raises(NoSuchRecord):
        await log.fetch(rest[-1:])
    assert [position.offset for position in await log.append([Entry(TASKS, None, b"")])] == [50]
    await log.close()


def test_a_pruned_run_does_not_hold_the_model_server_though_its_verdicts_cannot_be_counted():
    state, wanted = PolicyState(), PolicyWanted(policy="other", label="w")
    for event in (opened("a"), published("a1")):
        state.apply(event)
    assert state.refusal(wanted)
    state.apply(RunPruned(run="a", archive="", ends={}))
    assert state.refusal(wanted) is None and state.version_for("a") == 1

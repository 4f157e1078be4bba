"""`kafka import`, against the real broker."""

import json
import os

import pytest

import rollbook
from rollbook.infra.log.base import Entry
from rollbook.infra.log.kafka.cluster import MAX_MESSAGE_BYTES
from rollbook.infra.log.kafka.importing import Import
from rollbook.infra.log.kafka.log import KafkaLog
from rollbook.schemas.events import Callback, PinnedText, Verdict
from rollbook.schemas.topics import Partition, Topic
from tests.support.kafka_admin import Administrator
from tests.support.project import wait_until
from tests.support.records import append, written
from tests.support.roles import logged, running
from tests.support.training import mark_of, rows, task_ids, task_of
from tests.support.upkeep import interrupted, views

pytestmark = pytest.mark.kafka


def test_a_project_goes_on_in_kafka_from_where_it_was_also_after_a_stopped_import(project, kafka_settings, model, gym):
    model.holds = lambda request: task_of(request) == "t3"
    with running(project), rollbook.connect(project.file) as book:
        for name in ("pruned", "done"):
            book.submit(rows(3), run=name, samples=2)
            wait_until(lambda: len(logged(project, Verdict, name)) == 6)  # noqa: B023
        gym.publish(book, 7)
        book.submit(rows(6), run="run")
        batches = book.subscribe("run", order="task", timeout=60)
        batches.commit(next(batches))
        checkpoint = batches.state_dict()
        batches.commit(second := next(batches))
        wait_until(lambda: len(logged(project, Verdict, "run")) == 5)
        project.cli("prune", "pruned")  # which leaves gaps
        embedded = project.config
        project.configure(**kafka_settings, partitions=3)
        assert "a server is running on the embedded log" in project.cli("kafka", "import", status=2).err
        del project.settings["kafka"]
        project.configure()
    model.released.set()
    before, exported, records = views(embedded), project.exported("done"), written(project, *Topic)

    project.configure(**kafka_settings)
    with interrupted(KafkaLog, "append", after=4):
        project.cli("kafka", "import", status=130)
    assert "its import has not finished" in project.cli("submit", project.tasks(rows(1)), "--run", "r", status=2).err
    assert f"Copied and verified {len(records)} records" in project.cli("kafka", "import").out
    assert "already" in project.cli("kafka", "import").out
    assert json.loads(project.cli("kafka", "import", "--json").out) == {**project.settings["kafka"], "copied": 0}
    assert (views(project.config), project.exported("done")) == (before, exported)

    requests = len(model.exchanges)
    [old_weights] = [path for path in embedded.home.glob("weights/v1/*/v*") if path.samefile(model.weights)]
    old_weights.rename(project.folder / "elsewhere")
    model.restart()  # as the command asks
    with running(project), rollbook.connect(project.file) as book:
        rest = [*book.subscribe("run", order="task", timeout=60)]
        assert [*map(task_ids, rest)] == [["t2"], ["t3"], ["t4"], ["t5"]]
        assert mark_of(rest[1].episodes[0]) == 7
        restored = book.subscribe("run", order="task", timeout=60)
        restored.load_state_dict(checkpoint)
        assert next(restored).fingerprint == second.fingerprint
    assert {task_of(request) for request, _ in model.exchanges[requests:]} == {"t3"}
    assert len(logged(project, Callback)) == len(logged(project, Verdict)) == 12
    assert project.sql("FROM dead_letters") == []
    assert views(embedded) == before


def test_a_large_record_arrives_and_topics_that_are_not_the_sources_are_refused(project, kafka_settings, monkeypatch):
    def import_into(suffix, status=0):
        project.configure(kafka=kafka_settings["kafka"] | {"prefix": kafka_settings["kafka"]["prefix"] + suffix})
        return project.cli("kafka", "import", status=status).err

    assert "has no `kafka` section" in project.cli("kafka", "import", status=2).err
    large = Entry.of(PinnedText(run="run", pin="p", value="v", text=os.urandom(MAX_MESSAGE_BYTES // 2 + 1).hex()))
    append(project, large, Entry(Partition(Topic.TASKS, 0), None, b"garbage"))
    import_into("")
    assert written(project, Topic.STEPS) == [large]

    for path in project.config.home.glob("log/log.sqlite*"):
        path.unlink()
    assert "has no embedded log" in import_into("", status=2)
    del project.settings["kafka"]
    project.configure()
    append(project, mine := Entry(Partition(Topic.TASKS, 0), None, b"mine"))
    assert "the import of another embedded log" in import_into("", status=2)

    project.configure(kafka=kafka_settings["kafka"] | {"prefix": kafka_settings["kafka"]["prefix"] + "-used"})
    append(project, mine)
    assert "needs empty topics, but tasks had records" in import_into("-used", status=2)

    async def spoilt(*_):
        yield mine._replace(value=b"mind")

    real = Import._entries
    monkeypatch.setattr(Import, "_entries", lambda *given: (spoilt if given[1] == mine.partition else real)(*given))
    assert "tasks partition 0 offset 0 differs from it" in import_into("-spoilt", status=2)
    assert "its import has not finished" in project.cli("status", status=2).err


def test_topics_that_replace_timestamps_are_refused_before_anything_is_copied(project, kafka_settings):
    append(project, task := Entry(Partition(Topic.TASKS, 0), None, b"mine"))
    administrator = Administrator(*kafka_settings["kafka"].values())
    administrator.create({"message.timestamp.type": "LogAppendTime"})
    project.configure(**kafka_settings)
    assert "--add-config message.timestamp.type=CreateTime" in project.cli("kafka", "import", status=2).err
    administrator.alter({"message.timestamp.type": "CreateTime"})
    project.cli("kafka", "import")
    assert written(project, Topic.TASKS) == [task]

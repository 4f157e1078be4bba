"""Copies of old records, full disks and damage under a running ledger."""

import asyncio
import errno

import rollbook
from rollbook.consumers.batching.failures import FailureCount, FailureWatch
from rollbook.consumers.ledger import segments, writer
from rollbook.consumers.ledger.manifest import Manifest
from rollbook.infra.async_tools import alongside
from rollbook.infra.log.base import Entry
from rollbook.infra.log.embedded import EmbeddedLog
from rollbook.schemas.events import Batch, Release, RunReleased, RunSealed, Update, Verdict
from rollbook.schemas.topics import Partition, Topic
from tests.support import events
from tests.support.project import wait_until
from tests.support.records import append
from tests.support.roles import logged, running
from tests.support.training import rows, task_ids


async def until(condition):
    return await asyncio.to_thread(wait_until, condition)


def test_copies_of_old_records_move_nothing_back_for_roles_and_trainers_that_take_over(project, gym):
    with rollbook.connect(project.file) as book, running(project):
        book.submit(rows(3), run="run", keep_open=True)
        batches = book.subscribe("run", order="task", timeout=60)
        for _ in range(3):
            batches.commit(next(batches))
    for kind in (Release, Verdict, Batch, Update):
        append(project, Entry.of(min(logged(project, kind), key=lambda event: getattr(event, "task_index", 0))))
    with rollbook.connect(project.file) as book, running(project):
        book.submit(rows(2, first=3), run="run")
        rest = [*book.subscribe("run", order="task", timeout=60)]
    assert [(batch.index, *task_ids(batch)) for batch in rest] == [(3, "t3"), (4, "t4")]
    assert [(each.tasks, each.episodes) for each in logged(project, RunReleased)] == [(5, 5)]
    assert project.sql("SELECT batch, superseded FROM updates") == [{"batch": n, "superseded": False} for n in range(3)]


def test_a_failures_copy_is_no_second_failure():
    watch, count = FailureWatch(0.5), FailureCount()
    for _ in range(100):
        count.add(failed := events.verdict(findings=["x"]), is_paced=True)
        assert watch.add(failed, is_paced=True) is None
    assert count.cause(0.5) is None


async def test_the_embedded_log_waits_for_room_and_keeps_the_order_of_its_writes(tmp_path, caplog):
    log, tasks = await EmbeddedLog.open(tmp_path, 1), Partition(Topic.TASKS, 0)

    async def limit(pages):
        await log._call(lambda: log._store._db.execute(f"PRAGMA max_page_count = {pages}").fetchall())

    await limit(1)
    entries = [Entry(tasks, bytes(20_000), b"large"), Entry(tasks, None, b"small")]
    writes = asyncio.gather(*(log.append([entry]) for entry in entries))
    await until(lambda: "the disk is full. Nothing is lost" in caplog.text)
    assert await log.ends([tasks]) == {tasks: 0}
    await limit(10**6)
    await writes
    assert [record.value async for record in log.scan({tasks: 0})] == [b"large", b"small"]
    await log.close()


async def test_a_running_ledger_waits_for_room_and_mends_a_truncated_segment(tmp_path, monkeypatch, caplog):
    log, folder = await EmbeddedLog.open(tmp_path / "log", 1), tmp_path / "ledger"
    await log.append([Entry.of(RunSealed(run="run", task_ends=[]))])
    monkeypatch.setattr(writer, "_INSPECT_SECONDS", 0)
    monkeypatch.setattr(writer, "_FULL_DISK_SECONDS", 0)

    def no_room(path):
        raise OSError(errno.ENOSPC, "No space left on device")

    def files():
        return [segment.file for segment in Manifest.read(folder).segments]

    async with alongside(writer.keep_ledger(log, folder)):
        with monkeypatch.context() as patch:
            patch.setattr(segments, "checksum", no_room)
            await until(lambda: "No space left on device. Nothing is lost" in caplog.text)
        first = await until(files)
        assert [path.name for path in folder.glob("*.parquet")] == first
        (folder / first[0]).write_bytes(b"PAR1")
        await until(lambda: files() not in ([], first))
    await log.close()

"""Topics that an administrator has made or changed."""

import asyncio
import json
import random
import re
import time

import pytest
from aiokafka.protocol.metadata import MetadataRequest

from rollbook.infra.log.base import Entry
from rollbook.infra.log.opening import open_log
from rollbook.schemas.config import Config
from rollbook.schemas.errors import LogError, NoSuchRecord
from rollbook.schemas.events import RunPruned
from rollbook.schemas.topics import Partition, Position, Topic
from tests.support.kafka_admin import Administrator
from tests.support.scripted import script

pytestmark = pytest.mark.kafka

STEPS = Partition(Topic.STEPS, 0)


@pytest.fixture
def administrator(kafka_settings):
    return Administrator(*kafka_settings["kafka"].values())


@pytest.fixture
def config(kafka_settings):
    return Config(partitions=2, **kafka_settings)


@pytest.fixture(autouse=True)
def no_commands_handler(monkeypatch):
    """One that an earlier command left writes to that test's closed stream."""
    monkeypatch.setattr("logging.raiseExceptions", False)


def entries(*sizes):
    rng = random.Random(0)
    return [Entry(STEPS, b"run", rng.randbytes(size)) for size in sizes]


async def values(log, start=0):
    return [record.value async for record in log.scan({STEPS: start})]


async def assert_arrives_whole(log, write, written):
    start = (await log.ends([STEPS]))[STEPS]
    fetched = await log.fetch(await write(written))
    assert [record.value for record in fetched] == await values(log, start) == [entry.value for entry in written]


async def test_small_records_and_one_whose_list_of_parts_is_too_large_pass_a_small_limit(config, administrator):
    administrator.create({"max.message.bytes": 3000})
    written = entries(*[100] * 100, 40_000, 512, 513)
    async with open_log(config) as log, log.claim("group") as writer:
        await assert_arrives_whole(log, log.append, written)
        await assert_arrives_whole(log, writer.commit, written)


@pytest.mark.parametrize("in_a_commit", [False, True])
async def test_a_limit_that_is_lowered_meanwhile_costs_no_record_and_no_order(config, administrator, in_a_commit):
    async with open_log(config) as log, log.claim("group") as writer:
        write = writer.commit if in_a_commit else log.append
        administrator.alter({"max.message.bytes": 50_000}, [Topic.STEPS])
        administrator.alter({"max.message.bytes": 20_000}, ["overflow"])
        await assert_arrives_whole(log, write, entries(*[1000] * 200, 10, 200_000, 10))
        administrator.alter({"max.message.bytes": 300}, [Topic.STEPS])
        with pytest.raises(LogError, match=r"steps refuses a record of \d+ bytes.*max\.message\.bytes"):
            await write(entries(400))
        administrator.alter({"max.message.bytes": 50_000}, [Topic.STEPS])
        async with log.claim("group") as writer:
            await assert_arrives_whole(log, writer.commit if in_a_commit else log.append, entries(400))


def test_tasks_steps_callbacks_and_dead_letters_above_the_limit_arrive_whole(project, kafka_settings, administrator):
    project.configure(**kafka_settings, sampling={"max_tokens": 30_000})
    administrator.create({"max.message.bytes": 8000})
    rng = random.Random(0)
    answer, garbage = rng.randbytes(6000).hex(), rng.randbytes(30_000)

    async def publish_garbage():
        async with open_log(project.config) as log:
            await log.append([Entry(Partition(Topic.TASKS, 0), None, garbage)])

    async def dead_letter():
        async with open_log(project.config) as log:
            [letter] = [record async for record in log.scan(log.beginning(Topic.DEAD_LETTERS))]
        return letter.value

    asyncio.run(publish_garbage())
    assert (
        "1 accepted"
        in project.cli("run", project.tasks([{"prompt": script(answer), "answer": answer}]), "--run", "r").out
    )
    [episode] = project.exported("r")
    assert episode["reward"] == 1 and len(episode["traces"][0]["response_ids"]) == len(answer) + 1
    assert garbage in asyncio.run(dead_letter())


def test_settings_that_delete_records_fail_the_doctor_and_warn_with_a_command_that_mends_them(
    project, kafka_settings, administrator
):
    project.configure(**kafka_settings)
    administrator.create({"retention.ms": 3_600_000 * 6}, [Topic.STEPS, Topic.VERDICTS])
    administrator.create({"retention.ms": -1, "retention.bytes": 10**9}, [Topic.TASKS])
    administrator.create({"cleanup.policy": "compact"}, [Topic.BATCHES])
    administrator.create({"retention.ms": -1, "min.insync.replicas": 2, "max.message.bytes": 9000}, [Topic.UPDATES])

    def about_topics(status):
        checks = json.loads(project.cli("doctor", "--json", status=status).out)["checks"]
        return [check for check in checks if check["name"] == "topics"]

    checks = about_topics(1)
    expected = [
        ("failed", "tasks: Kafka deletes records beyond 1,000,000,000 bytes"),
        ("failed", "verdicts: Kafka deletes records after 6 hours"),
        ("failed", "batches: compaction deletes"),
        ("warning", "updates: with messages of 9,000 bytes"),
        ("warning", "updates: min.insync.replicas is 2, but replicas: 1"),
    ]
    assert [(check["status"], text in check["detail"]) for check, (_, text) in zip(checks, expected, strict=True)] == [
        (status, True) for status, _ in expected
    ]
    warned = project.cli("submit", project.tasks([{"prompt": "?"}]), "--run", "run").err
    assert [check["fix"] in warned for check in checks] == [True, True, True, False, False]
    for check in checks:
        settings = dict(pair.split("=") for pair in re.search(r"--add-config (\S+)", check["fix"])[1].split(","))
        administrator.alter(settings, re.findall(r"test-\w+\.([\w-]+)", check["fix"]))
    assert about_topics(0) == []


async def test_more_replicas_than_brokers_are_refused_before_any_topic_is_made(kafka_settings):
    for setting in ("replicas", "min_insync_replicas"):
        with pytest.raises(LogError, match=f"Lower `kafka.{setting}`"):
            async with open_log(Config(kafka={**kafka_settings["kafka"], setting: 3})):
                pass


async def test_deleted_records_are_told_of_unless_a_run_was_pruned(config, caplog):
    async with open_log(config) as log:
        await log.append([Entry(STEPS, None, b"%d" % number) for number in range(5)])
        await log.delete_before({STEPS: 3})
        assert await values(log, 1) == [b"3", b"4"] and "Offsets 1 to 2 of partition 0" in caplog.text
        with pytest.raises(NoSuchRecord, match="offset 2: it has been deleted"):
            await log.fetch([Position(*STEPS, 3), Position(*STEPS, 2)])
        with pytest.raises(LogError, match="read to offset 9, but now ends at 5"):
            async with log.read({STEPS: 9}) as reader:
                while not await reader.poll():
                    pass
    caplog.clear()
    async with open_log(config) as log:
        assert "steps have been deleted" in caplog.text
        await log.append([Entry.of(RunPruned(run="run", archive="somewhere", ends={}))])
    caplog.clear()
    async with open_log(config) as log:
        assert await values(log) == [b"3", b"4"] and "deleted" not in caplog.text


async def test_added_partitions_stop_a_process_that_would_not_read_them(config, administrator):
    async with open_log(config) as old:
        administrator.add_partitions(3, [Topic.STEPS])
        with pytest.raises(LogError, match=r"(?s)equally many partitions.*--partitions 3"):
            async with open_log(config):
                pass
        administrator.add_partitions(3, [Topic.RELEASES, Topic.ATTEMPTS, Topic.CALLBACKS, Topic.VERDICTS])
        async with open_log(config) as new:
            positions = await new.append([Entry(Partition(Topic.CALLBACKS, 2), None, b"new")])
        assert [record.value for record in await old.fetch(positions)] == [b"new"]
        with pytest.raises(LogError, match="had 2 partitions"):
            async with old.read(old.beginning(Topic.CALLBACKS)) as reader:
                while not await reader.poll():
                    pass
        with pytest.raises(LogError, match="had 2 partitions"):
            async with old.join("group", Topic.RELEASES) as membership:
                await membership.changed()


async def test_no_client_lists_all_of_the_clusters_topics(config, monkeypatch):
    asked, build = [], MetadataRequest.build

    def noted(request, version):
        asked.append((built := build(request, version)).topics)
        return built

    monkeypatch.setattr(MetadataRequest, "build", noted)
    async with open_log(config) as log, log.claim("group") as writer:
        await writer._producer.client.force_metadata_update()  # as a lost connection does, or the passing of time
        await (await log._admin._client.get("ask"))._client.force_metadata_update()
        await log.fetch(await writer.commit([Entry(STEPS, None, b"step")]))
    assert asked and None not in asked


async def test_a_time_that_the_broker_refuses_is_explained(config, administrator):
    administrator.create({"message.timestamp.type": "CreateTime", "message.timestamp.after.max.ms": 60_000})
    async with open_log(config) as log:
        with pytest.raises(LogError, match=r"steps: .*this machine's clock.*message\.timestamp"):
            await log.append([Entry(STEPS, None, b"early", timestamp_ms=int(1000 * (time.time() + 600)))])

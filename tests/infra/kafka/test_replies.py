import gc

import pytest
from aiokafka.conn import AIOKafkaConnection
from aiokafka.consumer.fetcher import PartitionRecords
from aiokafka.protocol.coordination import FindCoordinatorRequest

from rollbook.infra.log.base import Entry, Progress
from rollbook.infra.log.opening import open_log
from rollbook.schemas.config import Config
from rollbook.schemas.topics import Partition, Topic


def replies_in_memory():
    return sum(type(each) is PartitionRecords for each in gc.get_objects())


@pytest.mark.kafka
async def test_the_unread_rest_of_a_reply_is_freed_without_the_collector(kafka_settings, tmp_path):
    async with open_log(Config(home=tmp_path, **kafka_settings)) as log:
        positions = await log.append([Entry(Partition(Topic.TASKS, 0), None, b"%d" % number) for number in range(100)])
        gc.collect()
        gc.disable()
        try:
            before = replies_in_memory()
            for number in range(20):
                assert [record.value for record in await log.fetch([positions[number]])] == [b"%d" % number]
            assert replies_in_memory() <= before
        finally:
            gc.enable()


@pytest.mark.kafka
async def test_a_writer_outlives_a_hang_up_while_it_asks_for_its_coordinator(kafka_settings, tmp_path, monkeypatch):
    send, hung_up = AIOKafkaConnection.send, []

    def hang_up_once(connection, request, **options):
        reply = send(connection, request, **options)
        if isinstance(request, FindCoordinatorRequest) and not hung_up:
            hung_up.append(connection.close())
        return reply

    progress = {Partition(Topic.TASKS, 0): Progress(1)}
    async with open_log(Config(home=tmp_path, **kafka_settings)) as log, log.claim("group") as writer:
        monkeypatch.setattr(AIOKafkaConnection, "send", hang_up_once)
        await writer.commit([], progress)
        async with log.claim("group"):
            assert hung_up and await log.progress("group", [*progress]) == progress

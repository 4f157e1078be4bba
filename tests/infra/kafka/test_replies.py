import gc

import pytest
from aiokafka.consumer.fetcher import PartitionRecords

from rollbook.infra.log.base import Entry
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

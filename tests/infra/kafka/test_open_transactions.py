import asyncio

import pytest
from aiokafka import AIOKafkaProducer

from rollbook.infra.log.base import Entry
from rollbook.infra.log.opening import open_log
from rollbook.schemas.config import Config
from rollbook.schemas.topics import Partition, Topic

pytestmark = pytest.mark.kafka

HELD, IDLE = Partition(Topic.STEPS, 1), Partition(Topic.STEPS, 0)


async def test_a_transaction_that_holds_readers_back_is_named_once(kafka_settings, monkeypatch, caplog):
    monkeypatch.setattr("rollbook.infra.log.kafka.open_transactions.LONG_SECONDS", 0.2)
    monkeypatch.setattr("rollbook.infra.log.kafka.reading._LONGEST_FETCH_SECONDS", 0.05)
    bootstrap, prefix = kafka_settings["kafka"].values()
    outsider = AIOKafkaProducer(bootstrap_servers=bootstrap, transactional_id=prefix)

    def warnings():
        return [message for message in caplog.messages if "transaction has been open" in message]

    async with asyncio.timeout(50), open_log(Config(partitions=2, **kafka_settings)) as log, outsider:
        await log.append([Entry(HELD, None, b"before"), Entry(IDLE, None, b"elsewhere")])
        async with log.read({HELD: 1, IDLE: 1}) as reader, log.read({HELD: 1}) as another:
            async with outsider.transaction():
                await outsider.send_and_wait(f"{prefix}.steps", b"held", partition=HELD.number)
                while not warnings():
                    assert not await reader.poll(0.05)
                for _ in range(10):
                    assert not await reader.poll(0.05) + await another.poll(0.05)
            while not (records := await reader.poll()):
                pass
    assert [record.value for record in records] == [b"held"]
    [warning] = warnings()
    assert warning.startswith(f"Partition 1 of {prefix}.steps cannot be read past offset 1,")

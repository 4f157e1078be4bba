"""One real broker with the limits and habits that an administrator may give a cluster. Its tests are few, since each
worker that gets one starts a broker."""

import asyncio
import random
import uuid

import pytest

from rollbook.infra.log.base import Entry, Progress
from rollbook.infra.log.opening import open_log
from rollbook.schemas.config import Config
from rollbook.schemas.errors import LogError
from rollbook.schemas.topics import Partition, Topic
from tests.support.cluster import KafkaCluster

pytestmark = pytest.mark.kafka

LOGIN_SECONDS = 2
TASKS, STEPS = Partition(Topic.TASKS, 0), Partition(Topic.STEPS, 0)


@pytest.fixture(scope="module")
def strict(tmp_path_factory):
    module = "org.apache.kafka.common.security.plain.PlainLoginModule"
    settings = {
        "listener.name.login.sasl.enabled.mechanisms": "PLAIN",
        "listener.name.login.plain.sasl.jaas.config": f'{module} required user_ada="sesame" user_slow="sesame";',
        "connections.max.reauth.ms": LOGIN_SECONDS * 1000,
        "transaction.max.timeout.ms": 10_000,
        "group.min.session.timeout.ms": 10_000,
        "auto.create.topics.enable": "false",
        "log.message.timestamp.type": "LogAppendTime",
        "compression.type": "lz4",
    }
    folder = tmp_path_factory.mktemp("strict")
    with KafkaCluster(folder, 1, listeners={"LOGIN": "SASL_PLAINTEXT"}, settings=settings) as cluster:
        yield cluster


@pytest.fixture
def config_of(strict, monkeypatch):
    monkeypatch.setenv("KAFKA_PASSWORD", "sesame")

    def config(user, **kafka):
        login = {"mechanism": "PLAIN", "username": user, "password_env": "KAFKA_PASSWORD"}
        kafka |= {"bootstrap": strict.address(1, "LOGIN"), "prefix": f"test-{uuid.uuid4().hex[:8]}", "sasl": login}
        return Config(partitions=1, kafka=kafka)

    return config


async def test_work_goes_on_within_the_brokers_limits_and_after_every_login_has_run_out(config_of):
    async with open_log(config_of("ada")) as log:
        async with log.join("group", Topic.STEPS) as membership:
            assert await membership.changed() == {0}
            async with log.claim("group") as writer, log.read({STEPS: 0}) as reader:
                positions = await writer.commit([Entry(STEPS, None, b"early")])
                await asyncio.sleep(LOGIN_SECONDS)  # the broker tells only by hanging up on the next request
                await writer.commit([], {TASKS: Progress(1)})
                positions += await log.append([Entry(STEPS, None, b"late")])
                read = []
                while len(read) < 2:
                    read += await reader.poll()
        assert read == await log.fetch(positions) and [record.value for record in read] == [b"early", b"late"]
        async with log.claim("group"):
            assert await log.progress("group", [TASKS]) == {TASKS: Progress(1)}


async def test_a_damaged_record_fails_only_the_fetch_that_asks_for_it(strict, config_of):
    config = config_of("ada", timeout=4)
    values = [random.Random(seed).randbytes(100) for seed in range(4)]
    async with open_log(config) as log:
        first, before, damaged, after = [(await log.append([Entry(TASKS, None, value)]))[0] for value in values]
        [segment] = strict.folder.glob(f"node-1/data/{config.kafka.prefix}.tasks-0/*.log")
        with segment.open("r+b") as file:
            file.seek(file.read().index(values[2]))
            file.write(b"rotten")
        # While the first is under way, the other three are merged.
        fetches = [log.fetch([position]) for position in (first, before, damaged, after)]
        *sound, failure, last = await asyncio.gather(*fetches, return_exceptions=True)
    assert isinstance(failure, LogError) and "CRC" in str(failure)
    assert [records[0].value for records in (*sound, last)] == [*values[:2], values[3]]


async def test_a_quota_that_keeps_a_record_back_is_named(strict, config_of, caplog):
    strict.limit_reading("slow", 1000)
    async with open_log(config_of("slow", timeout=4)) as log:
        positions = await log.append([Entry(TASKS, None, random.Random(0).randbytes(100_000))])
        with pytest.raises(LogError, match=r"cannot read \S+tasks: .*A quota is holding this client back"):
            await log.fetch(positions)
    assert caplog.text.count("because of a quota") == 1

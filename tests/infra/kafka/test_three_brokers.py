"""The log on three real brokers, while they are killed, stopped and frozen."""

import asyncio
import itertools
import os
import signal
import threading
import time
import uuid
from contextlib import suppress

import pytest
from aiokafka import AIOKafkaProducer

import rollbook
from rollbook.infra.async_tools import alongside
from rollbook.infra.log.base import Entry, Progress
from rollbook.infra.log.opening import open_log
from rollbook.schemas.config import Config
from rollbook.schemas.errors import Fenced, LogInterrupted
from rollbook.schemas.topics import Partition, Topic
from tests.support.cluster import KafkaCluster
from tests.support.kafka_admin import Administrator
from tests.support.project import finish
from tests.support.records import written
from tests.support.scripted import script

pytestmark = [pytest.mark.cluster, pytest.mark.timeout(900)]

STEPS = [Partition(Topic.STEPS, number) for number in range(3)]
VERDICTS = Partition(Topic.VERDICTS, 0)


@pytest.fixture(scope="module")
def three(tmp_path_factory):
    with KafkaCluster(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster


@pytest.fixture
def cluster(three):
    three.start(*{*three.nodes} - {*three.running()})
    return three


@pytest.fixture
def kafka(cluster):
    """It names one broker, which the tests take away."""
    return {"bootstrap": cluster.address(1), "prefix": f"test-{uuid.uuid4().hex[:8]}"}


class Traffic:
    """Appends, commits, reads and asks, without a pause. Only a commit may fail, and it then starts again."""

    def __init__(self, log):
        self.log = log
        self.read = {partition: [] for partition in (*STEPS, VERDICTS)}
        self.rounds = dict.fromkeys(["append", "commit", "read", "ask"], 0)

    async def goes_on(self):
        before = dict(self.rounds)
        while any(self.rounds[name] < before[name] + 5 for name in before):
            await asyncio.sleep(0.1)

    async def append(self):
        for number in itertools.count():
            positions = await self.log.append([Entry(at, None, b"%d" % number) for at in STEPS])
            assert {record.value for record in await self.log.fetch(positions)} == {b"%d" % number}
            self.rounds["append"] += 1
            await asyncio.sleep(0.05)

    async def commit(self):
        while True:
            with suppress(Fenced, LogInterrupted):
                async with self.log.claim("group") as writer:
                    done = (await self.log.progress("group", STEPS)).get(STEPS[0], Progress(0)).offset
                    for number in itertools.count(done):
                        await writer.commit([Entry(VERDICTS, None, b"%d" % number)], {STEPS[0]: Progress(number + 1)})
                        self.rounds["commit"] += 1
                        await asyncio.sleep(0.05)

    async def follow(self):
        async with self.log.read(dict.fromkeys(self.read, 0)) as reader:
            while True:
                for record in await reader.poll():
                    self.read[record.partition].append(int(record.value))
                self.rounds["read"] = min(map(len, self.read.values()))

    async def ask(self):
        while True:
            self.rounds["ask"] += await self.log.members("group") == {"me"}
            await asyncio.sleep(0.1)


async def test_nothing_is_lost_doubled_or_stuck_whichever_broker_fails(cluster, kafka):
    prefix = kafka["prefix"]

    async def lose(how, *nodes):
        await asyncio.to_thread(how, *nodes)
        lost_at = time.monotonic()
        await traffic.goes_on()
        print(f"{how.__name__} {nodes}: work went on after {time.monotonic() - lost_at:.1f} s")

    def freeze(node):
        os.kill(cluster.pid(node), signal.SIGSTOP)

    def restart_all():
        cluster.kill(*cluster.nodes)
        cluster.start(*cluster.nodes)

    config = Config(partitions=3, kafka=kafka | {"timeout": 120})
    async with open_log(config) as log, log.join("group", Topic.STEPS, "me") as membership:
        assert await membership.changed() == {0, 1, 2}
        traffic = Traffic(log)
        async with alongside(traffic.append(), traffic.commit(), traffic.follow(), traffic.ask()):
            await traffic.goes_on()
            for how, find in [
                (cluster.kill, lambda: 1),
                (cluster.kill, lambda: cluster.group_coordinator(f"{prefix}.group")),
                (cluster.kill, lambda: cluster.transaction_coordinator(f"{prefix}.group.0")),
                (cluster.stop, lambda: cluster.leader(f"{prefix}.verdicts")),
                (freeze, lambda: cluster.group_coordinator(f"{prefix}.group")),
            ]:
                await lose(how, node := find())
                cluster.kill(node)
                await asyncio.to_thread(cluster.start, node)
            await lose(restart_all)
        for numbers in traffic.read.values():
            assert numbers == list(range(len(numbers)))


async def test_topics_get_three_replicas_though_a_broker_is_down(cluster, kafka):
    cluster.stop(3)
    async with open_log(Config(kafka=kafka)) as log:
        await log.append([Entry(STEPS[0], None, b"written")])
    administrator = Administrator(*kafka.values())
    assert {len(partition["replica_nodes"]) for partition in administrator.partitions(Topic.STEPS)} == {3}
    assert administrator.settings(Topic.STEPS)["min.insync.replicas"] == "2"


def test_the_doctor_names_topics_that_a_lost_broker_stops(project, cluster, kafka):
    project.configure(kafka=kafka)
    Administrator(*kafka.values()).create({"min.insync.replicas": 3}, replicas=3)
    assert "a write needs all 3 replicas" in project.cli("doctor").out
    cluster.stop(3)
    assert "too few replicas in sync" in project.cli("doctor", status=1).out


async def test_every_call_gives_up_while_the_cluster_is_gone_and_works_once_it_is_back(cluster, kafka):
    async with open_log(Config(kafka=kafka | {"timeout": 10})) as log, log.read({STEPS[0]: 0}) as reader:
        positions = await log.append([Entry(STEPS[1], None, b"before")])

        async def read():
            while not (records := await reader.poll()):
                pass
            return records[0].value

        async def commit():
            async with log.claim("group") as writer:
                await writer.commit([Entry(STEPS[0], None, b"after")])

        def calls():
            appending = log.append([Entry(STEPS[2], None, b"")])
            asking = log.ends(STEPS), log.members("group"), log.progress("group", STEPS)
            return read(), commit(), appending, log.fetch(positions), *asking

        cluster.kill(*cluster.nodes)
        outcomes = await asyncio.gather(*calls(), return_exceptions=True)
        assert [type(outcome) for outcome in outcomes] == [LogInterrupted] * 7, outcomes
        await asyncio.to_thread(cluster.start, *cluster.nodes)
        assert (await asyncio.gather(*calls()))[0] == b"after"


async def test_a_member_that_was_frozen_does_not_fence_the_one_that_took_over(kafka):
    config, is_frozen, wakes = Config(partitions=2, kafka=kafka), threading.Event(), threading.Event()

    async def sleeper():
        async with open_log(config) as log, log.join("group", Topic.STEPS, "sleeper") as membership:
            assert await membership.changed() == {0, 1}
            is_frozen.set()
            wakes.wait(300)  # which stops this thread's event loop
            claimed = set()
            for place in (0, 1):
                with suppress(Fenced):
                    async with log.claim("group", place):
                        claimed.add(place)
            return claimed, await membership.changed()

    sleeping = asyncio.create_task(asyncio.to_thread(asyncio.run, sleeper()))
    await asyncio.to_thread(is_frozen.wait, 300)
    async with open_log(config) as log, log.join("group", Topic.STEPS, "heir") as membership:
        try:
            while await log.members("group") != {"sleeper", "heir"}:  # the rebalance waits for the sleeper
                await asyncio.sleep(0.05)
            assert await membership.changed() == {0, 1}
        finally:
            wakes.set()
        claimed, share = await sleeping
        assert claimed == share and len(share) == 1


def test_a_server_and_a_trainer_go_on_when_each_broker_is_killed_in_turn(project, cluster, kafka):
    project.configure(kafka=kafka)
    server = project.serve()
    with rollbook.connect(project.file) as book:
        batches = book.subscribe("run", timeout=300)
        for node in cluster.nodes:
            rows = [{"id": f"{node}-{at}", "prompt": script("yes"), "agent": "reader"} for at in range(5)]
            book.submit(rows, run="run", samples=2, keep_open=True)
            batches.commit(next(batches))
            cluster.kill(node)
            for _ in range(4):
                batches.commit(next(batches))
            book.publish_policy("run", node)
            cluster.start(node)
        book.seal("run")
        assert list(batches) == []
    server.terminate()
    finish(server)
    assert [row["batch"] for row in project.sql("FROM updates ORDER BY batch")] == list(range(15))
    assert project.value("SELECT count(*) FROM episodes WHERE accepted") == 30


def test_an_import_survives_a_lost_broker_and_a_prune_works_without_it(project, cluster, kafka):
    project.cli("run", project.tasks([{"prompt": script("yes")}] * 4), "--run", "run", "-n", 2)
    exported = project.exported("run")
    project.configure(kafka=kafka | {"bootstrap": cluster.bootstrap})
    project.cli("kafka", "import")
    cluster.kill(cluster.leader(f"{kafka['prefix']}.callbacks"))
    assert project.exported("run") == exported

    project.cli("prune", "run")
    assert written(project, Topic.STEPS, Topic.CALLBACKS) == []


async def test_a_commit_reaches_a_partition_that_had_no_leader(cluster, kafka):
    """Kafka 4.3.0 to 4.4.0 fail this."""
    prefix = kafka["prefix"]
    async with open_log(Config(partitions=3, kafka=kafka | {"replicas": 1})) as log:
        topic, coordinator = f"{prefix}.steps", cluster.transaction_coordinator(prefix)
        at = next(at for at in STEPS if cluster.leader(topic, at.number) != coordinator)
        leader = cluster.leader(topic, at.number)
        writer = AIOKafkaProducer(bootstrap_servers=cluster.address(coordinator), transactional_id=prefix)
        async with writer, writer.transaction():
            await writer.send_and_wait(topic, b"committed", partition=at.number)
            await asyncio.to_thread(cluster.stop, leader)
        await asyncio.to_thread(cluster.start, leader)
        async with asyncio.timeout(60):
            assert [record.value async for record in log.scan({at: 0})] == [b"committed"]

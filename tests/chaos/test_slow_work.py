"""An episode and a trainer's step that take longer than Kafka lets a consumer be silent."""

import asyncio
import threading

import pytest
from aiokafka import AIOKafkaConsumer

import rollbook
from rollbook.cli.roles import serving
from rollbook.infra.log.opening import open_log
from rollbook.schemas.events import Attempt, Update, Verdict
from rollbook.schemas.topics import Topic
from tests.chaos.evidence import Topics, read_records
from tests.chaos.waiting import until
from tests.support.tiny_tokenizer import decode

POLL_INTERVAL_MS = 9000  # in place of minutes, and longer than the session timeout


@pytest.fixture
def short_poll_interval(monkeypatch):
    """For every consumer, whatever it asks for."""
    start = AIOKafkaConsumer.__init__

    def start_impatient(self, *topics, **settings):
        start(self, *topics, **settings | {"max_poll_interval_ms": POLL_INTERVAL_MS})

    monkeypatch.setattr(AIOKafkaConsumer, "__init__", start_impatient)


async def outlast_the_poll_interval(log):
    """Until Kafka has expelled a member that stopped polling to do its work."""
    async with log.join("busy", Topic.RELEASES) as membership:
        await membership.changed()
        assert await log.has_members("busy")
        while await log.has_members("busy"):
            await asyncio.sleep(0.2)


@pytest.mark.kafka
@pytest.mark.usefixtures("short_poll_interval")
async def test_an_episode_and_a_trainer_step_may_outlast_the_poll_interval(project, kafka_settings, model):
    project.configure(**kafka_settings)
    model.holds = lambda request: "slow" in decode(request["prompt"])
    in_its_step, served = threading.Event(), []

    def train():
        with rollbook.connect(project.file) as book:
            book.submit([{"prompt": text} for text in ("one", "two", "slow")], run="run", agent="reader")
            batches = book.subscribe("run", timeout=120)
            for batch in batches:
                served.append(batch.index)
                if batch.index == 1:  # it holds its claim by now
                    in_its_step.set()
                    model.released.wait()
                batches.commit(batch)

    async with open_log(project.config) as log, serving(log, project.config):
        training = asyncio.create_task(asyncio.to_thread(train))
        try:
            assert await until(lambda: model.held and in_its_step.is_set(), 120)
            await outlast_the_poll_interval(log)
            assert all([await log.has_members(role) for role in ("scheduler", "engine", "validator", "batcher")])
        finally:
            model.released.set()
        await training
    topics = Topics(await read_records(project.config))
    assert served == [update.batch for update in topics.events(Update)] == [0, 1, 2]
    assert [attempt.attempt for attempt in topics.events(Attempt)] == [1, 1, 1]
    assert [verdict.accepted for verdict in topics.events(Verdict)] == [True] * 3
    assert len(model.exchanges) == 3

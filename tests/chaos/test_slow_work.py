"""An episode and a trainer's step that take longer than Kafka lets a consumer be silent."""

import asyncio
import threading

import pytest
from aiokafka import AIOKafkaConsumer

import rollbook
from rollbook.cli.serving.roles import serving
from rollbook.infra.log.opening import open_log
from rollbook.schemas.events import Attempt, Update, Verdict
from tests.chaos.evidence import Topics, read_records
from tests.chaos.waiting import until
from tests.support.tiny_tokenizer import decode

USUAL_MS, SHORTENED_MS = 300_000, 9000  # which is still longer than the session timeout


@pytest.fixture
def short_poll_interval(monkeypatch):
    """Every consumer's is shortened in the same proportion, whatever it asks for."""
    start = AIOKafkaConsumer.__init__

    def start_impatient(self, *topics, max_poll_interval_ms=USUAL_MS, **settings):
        start(self, *topics, max_poll_interval_ms=max_poll_interval_ms * SHORTENED_MS // USUAL_MS, **settings)

    monkeypatch.setattr(AIOKafkaConsumer, "__init__", start_impatient)


async def outlast_the_poll_interval(log, kafka):
    """Until an ordinary consumer that does not poll has lost its place."""
    group = f"{kafka.prefix}.ordinary"
    async with AIOKafkaConsumer(f"{kafka.prefix}.releases", bootstrap_servers=kafka.bootstrap, group_id=group):
        for is_member in (True, False):
            while await log.has_members("ordinary") != is_member:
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
            batches = book.subscribe("run", timeout=60)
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
            await outlast_the_poll_interval(log, project.config.kafka)
            assert all([await log.has_members(role) for role in ("scheduler", "engine", "validator", "batcher")])
        finally:
            model.released.set()
        await training
    topics = Topics(await read_records(project.config))
    assert served == [update.batch for update in topics.events(Update)] == [0, 1, 2]
    assert [attempt.attempt for attempt in topics.events(Attempt)] == [1, 1, 1]
    assert [verdict.accepted for verdict in topics.events(Verdict)] == [True] * 3
    assert len(model.exchanges) == 3

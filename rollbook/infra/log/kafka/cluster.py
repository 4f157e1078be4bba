"""How Rollbook addresses a cluster: its names, its clients' settings and its errors."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.errors import InvalidProducerEpoch, InvalidProducerIdMapping, InvalidTxnState, KafkaError, ProducerFenced

from rollbook.infra.tasks import mark_seen
from rollbook.schemas.config import KafkaConfig
from rollbook.schemas.errors import Fenced, LogError, LogInterrupted
from rollbook.schemas.topics import Partition

MAX_MESSAGE_BYTES = 16 * 2**20
DEADLINE_SECONDS = 60.0

# A newer claim causes these, and so does a transaction or an id that timed out. Claiming again cures all of them.
_LOST_CLAIM = (ProducerFenced, InvalidProducerEpoch, InvalidProducerIdMapping, InvalidTxnState)

# aiokafka logs every retry, and leaves errors on its futures that it has also raised to us.
logging.getLogger("aiokafka").addHandler(logging.NullHandler())
logging.getLogger("asyncio").addFilter(
    lambda record: not (record.exc_info and isinstance(record.exc_info[1], KafkaError))
)


class Cluster:
    def __init__(self, config: KafkaConfig) -> None:
        self.bootstrap = config.bootstrap
        self._prefix = f"{config.prefix}."
        self._connection = {"bootstrap_servers": config.bootstrap, "client_id": "rollbook"}

    def name(self, topic_or_group: str) -> str:
        return self._prefix + topic_or_group

    def theirs(self, partition: Partition) -> TopicPartition:
        return TopicPartition(self.name(partition.topic), partition.number)

    def ours(self, partition: TopicPartition) -> Partition:
        return Partition(self.our_topic(partition.topic), partition.partition)

    def our_topic(self, name: str) -> str:
        return name.removeprefix(self._prefix)

    def admin(self) -> AIOKafkaAdminClient:
        return AIOKafkaAdminClient(**self._connection, request_timeout_ms=15_000)

    def producer(self, transactional_id: str | None = None) -> AIOKafkaProducer:
        return AIOKafkaProducer(
            **self._connection,
            acks="all",
            enable_idempotence=True,
            transactional_id=transactional_id,
            transaction_timeout_ms=15_000,  # how long a killed writer's open transaction can hold readers back
            compression_type="zstd",
            max_batch_size=2**17,
            max_request_size=MAX_MESSAGE_BYTES,
            retry_backoff_ms=20,
        )

    def consumer(self, *, committed_only: bool = True, **settings: Any) -> AIOKafkaConsumer:
        return AIOKafkaConsumer(
            **self._connection | settings,
            enable_auto_commit=False,
            auto_offset_reset="earliest",
            isolation_level="read_committed" if committed_only else "read_uncommitted",
        )

    @asynccontextmanager
    async def attempt(self, action: str, seconds: float | None = DEADLINE_SECONDS) -> AsyncIterator[None]:
        """aiokafka retries many things for ever; this gives them a deadline, and our own errors."""
        try:
            async with asyncio.timeout(seconds):
                yield
        except TimeoutError:
            raise LogError(f"Kafka at {self.bootstrap}: cannot {action}: no answer in time") from None
        except (KafkaError, OSError) as error:
            cause = error.__cause__ or error
            if isinstance(cause, _LOST_CLAIM):
                raise Fenced(f"cannot {action}: another process has taken this writer's place") from None
            raise LogInterrupted(f"Kafka at {self.bootstrap}: cannot {action}: {cause}") from None

    async def started(self, client: Any, action: str) -> Any:
        try:
            async with self.attempt(action):
                await client.start()
        except BaseException:
            await stop(client)
            raise
        return client

    @asynccontextmanager
    async def running(self, client: Any, action: str) -> AsyncIterator[Any]:
        await self.started(client, action)
        try:
            yield client
        finally:
            await stop(client)


async def stop(client: AIOKafkaProducer | AIOKafkaConsumer) -> None:
    """Close a client without waiting long for a dead broker, and without hiding the error that led here."""
    stopping = asyncio.create_task(client.stop())  # its own task, since it can leak a CancelledError of its own
    stopping.add_done_callback(mark_seen)
    try:
        await asyncio.wait([stopping], timeout=5)
    finally:
        stopping.cancel()
        await (client.client if isinstance(client, AIOKafkaProducer) else client._client).close()

"""The log's interface on Kafka. Each call waits out a broker's fault for `kafka.timeout`, then raises LogInterrupted.

aiokafka cannot have the group fence a stale member's commit, so each claim has a transactional id of its own.
"""

import logging
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from pathlib import Path
from typing import Self

from aiokafka import AIOKafkaProducer

from rollbook.infra.log.base import Entry, Log, Membership, Offsets, Progress, Reader, Record, Writer
from rollbook.infra.log.kafka.admin import Admin
from rollbook.infra.log.kafka.cluster import Cluster
from rollbook.infra.log.kafka.fetching import Fetcher
from rollbook.infra.log.kafka.internals import abandon
from rollbook.infra.log.kafka.losses import loss
from rollbook.infra.log.kafka.membership import CLIENT_PREFIX, KafkaMembership
from rollbook.infra.log.kafka.reading import KafkaReader
from rollbook.infra.log.kafka.topics import Fault, TopicFacts, faults, replaced_timestamps
from rollbook.infra.log.kafka.writing import KafkaWriter, Sender
from rollbook.schemas.errors import Fenced
from rollbook.schemas.sections.kafka import KafkaConfig
from rollbook.schemas.topics import Partition, Position

logger = logging.getLogger(__name__)


class KafkaLog(Log):
    _topics: dict[str, TopicFacts]
    _fetcher: Fetcher
    _sender: Sender

    def __init__(self, config: KafkaConfig, folder: Path = Path()) -> None:
        self._cluster = Cluster(config, folder)
        self._admin = Admin(self._cluster)
        self._clients = AsyncExitStack()
        self._clients.push_async_callback(self._admin.aclose)
        self._memberships: list[KafkaMembership] = []

    @classmethod
    async def open(cls, config: KafkaConfig, partitions: int, folder: Path = Path()) -> Self:
        """The configuration's paths are relative to `folder`."""
        log = cls(config, folder)
        try:
            await log._connect(partitions)
        except BaseException:
            await log.close()
            raise
        return log

    async def _connect(self, partitions: int) -> None:
        cluster = self._cluster
        answer = await cluster.connect()
        self._topics = await self._admin.ensure_topics(partitions, len(answer.brokers))
        for fault in faults(cluster, self._topics, len(answer.brokers)):
            if fault.is_grave:
                logger.warning("Warning: %s. To mend it:\n    %s", fault.detail, fault.fix)
        self.identity = f"{answer.cluster_id}/{cluster.name('')}"
        self.partition_counts = {topic: facts.partitions for topic, facts in self._topics.items()}
        self._fetcher = Fetcher(cluster, self._admin, self._topics)
        self._sender = Sender(cluster, self._admin, min(facts.message_limit for facts in self._topics.values()))
        self._clients.push_async_callback(self._fetcher.aclose)
        self._clients.push_async_callback(self._sender.aclose)
        if lost := await loss(cluster, self._fetcher, self._topics):
            logger.warning("Warning: %s", lost)

    def replaced_timestamps(self) -> Fault | None:
        return replaced_timestamps(self._cluster, self._topics)

    async def append(self, entries: Sequence[Entry]) -> list[Position]:
        return await self._sender.append(entries)

    async def fetch(self, positions: Sequence[Position]) -> list[Record]:
        return await self._fetcher.fetch(positions)

    async def first_part(self, position: Position) -> int | None:
        return await self._fetcher.first_part(position)

    async def starts(self, partitions: Iterable[Partition]) -> dict[Partition, int]:
        """For each partition, the first offset that has not been deleted."""
        return await self._fetcher.starts(partitions)

    async def ends(self, partitions: Iterable[Partition]) -> dict[Partition, int]:
        return await self._fetcher.ends(partitions)

    async def delete_before(self, offsets: Offsets) -> None:
        await self._admin.delete_before(offsets)

    @asynccontextmanager
    async def read(self, starts: Offsets) -> AsyncIterator[Reader]:
        async with aclosing(KafkaReader(self._cluster, self._fetcher, self._topics, starts)) as reader:
            await reader.start()
            yield reader

    @asynccontextmanager
    async def claim(self, group: str, place: int = 0) -> AsyncIterator[Writer]:
        async def once() -> AIOKafkaProducer:
            await self._refuse_if_moved(group, place)
            return await self._cluster.started_writer(f"{self._cluster.name(group)}.{place}")

        producer = await self._cluster.retried(f"claim a place in {group}", once)
        writer = KafkaWriter(self._cluster, self._sender, producer, group)
        try:
            yield writer
        finally:
            try:
                await writer.settle()
            finally:
                await abandon(producer)

    async def _refuse_if_moved(self, group: str, place: int) -> None:
        """A member that was frozen or cut off would fence the new owner, before it hears that there is one."""
        shares = [await each.confirmed_share() for each in [*self._memberships] if each.group == group]
        if shares and not any(place in share for share in shares):
            raise Fenced(f"partition {place} has gone to another member of {group}")

    async def progress(self, group: str, partitions: Sequence[Partition]) -> dict[Partition, Progress]:
        return await self._admin.progress(group, partitions)

    @asynccontextmanager
    async def join(self, group: str, topic: str, name: str = "") -> AsyncIterator[Membership]:
        membership = KafkaMembership(self._cluster, self._admin, group, topic, self.partition_counts[topic], name)
        async with membership.joined():
            self._memberships.append(membership)
            try:
                yield membership
            finally:
                self._memberships.remove(membership)

    async def members(self, group: str) -> set[str]:
        return {client.removeprefix(CLIENT_PREFIX) for client in (await self._admin.members(group)).values()}

    async def close(self) -> None:
        await self._clients.aclose()

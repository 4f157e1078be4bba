"""The log's interface on Kafka.

aiokafka cannot have the group fence a stale member's commit, so each claim has a transactional id of its own.
"""

import asyncio
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Self

from aiokafka import AIOKafkaProducer

from rollbook.infra.log.base import Entry, Log, Membership, Offsets, Progress, Reader, Record, Writer
from rollbook.infra.log.kafka import overflow
from rollbook.infra.log.kafka.admin import Admin
from rollbook.infra.log.kafka.cluster import Cluster, stop
from rollbook.infra.log.kafka.reading import FORMAT_HEADER, Fetcher, KafkaMembership, KafkaReader
from rollbook.infra.tasks import mark_seen
from rollbook.schemas.config import KafkaConfig
from rollbook.schemas.errors import LogError
from rollbook.schemas.topics import Partition, Position

_SESSION_MS = 8000


class KafkaLog(Log):
    _admin: Admin
    _fetcher: Fetcher
    _largest_value: int

    def __init__(self, config: KafkaConfig) -> None:
        self._cluster = Cluster(config)
        self._clients = AsyncExitStack()
        self._appender: AIOKafkaProducer | None = None
        self._starting_appender = asyncio.Lock()

    @classmethod
    async def open(cls, config: KafkaConfig, partitions: int) -> Self:
        log = cls(config)
        try:
            await log._connect(partitions)
        except BaseException:
            await log.close()
            raise
        return log

    async def _connect(self, partitions: int) -> None:
        cluster = self._cluster
        client = cluster.admin()
        self._clients.push_async_callback(client.close)
        try:
            async with cluster.attempt("connect", seconds=20):
                await client.start()
        except LogError:
            raise LogError(
                f"no Kafka broker answers at {cluster.bootstrap}. `rollbook kafka up` starts a local one"
            ) from None
        self._admin = Admin(cluster, client)
        layout = await self._admin.ensure_topics(partitions)
        self.identity = f"{layout.cluster_id}/{cluster.name('')}"
        self.partition_counts = layout.partition_counts
        self._largest_value = overflow.largest_value(layout.message_limit)
        # A fetch that waits at a partition's end would hold up the next one, hence the short wait.
        consumer = cluster.consumer(committed_only=False, fetch_max_wait_ms=5, max_partition_fetch_bytes=2**18)
        await self._clients.enter_async_context(cluster.running(consumer, "connect"))
        self._fetcher = Fetcher(cluster, consumer, self.partitions(*self.partition_counts))

    async def _send(self, producer: AIOKafkaProducer, entries: Sequence[Entry]) -> list[Position]:
        """Waits for every send, because aiokafka would commit a transaction in which one had failed."""
        sends = []
        try:
            for entry in entries:
                value, headers = entry.value, [FORMAT_HEADER]
                if len(value) > self._largest_value:
                    parts = await self.append(overflow.parts_of(entry, self._largest_value))
                    value, headers = overflow.stub_for(parts), [FORMAT_HEADER, overflow.HEADER]
                at = self._cluster.theirs(entry.partition)
                sends.append(await producer.send(at.topic, value, entry.key, at.partition, headers=headers))
            return [Position(*entry.partition, (await send).offset) for entry, send in zip(entries, sends, strict=True)]
        except BaseException:
            for send in sends:  # the first error is the one to report
                send.add_done_callback(mark_seen)
            raise

    async def append(self, entries: Sequence[Entry]) -> list[Position]:
        async with self._starting_appender:
            self._appender = self._appender or await self._cluster.started(self._cluster.producer(), "append")
            producer = self._appender
        try:
            async with self._cluster.attempt("append"):
                return await self._send(producer, entries)
        except LogError:
            if producer is self._appender:
                self._appender = None  # a failed send can leave a gap in its sequence numbers
                await stop(producer)
            raise

    async def fetch(self, positions: Sequence[Position]) -> list[Record]:
        return await self._fetcher.fetch(positions)

    async def ends(self, partitions: Iterable[Partition]) -> dict[Partition, int]:
        return await self._fetcher.ends(partitions)

    @asynccontextmanager
    async def read(self, starts: Offsets) -> AsyncIterator[Reader]:
        async with self._cluster.running(self._cluster.consumer(), "read") as consumer:
            yield KafkaReader(self._cluster, consumer, self._fetcher, starts)

    @asynccontextmanager
    async def claim(self, group: str, place: int = 0) -> AsyncIterator[Writer]:
        producer = self._cluster.producer(f"{self._cluster.name(group)}.{place}")
        async with self._cluster.running(producer, f"claim a place in {group}"):
            writer = _Writer(self, producer, group)
            try:
                yield writer
            finally:
                await writer.settle()

    async def progress(self, group: str, partitions: Sequence[Partition]) -> dict[Partition, Progress]:
        return await self._admin.progress(group, partitions)

    @asynccontextmanager
    async def join(self, group: str, topic: str, name: str = "") -> AsyncIterator[Membership]:
        consumer = self._cluster.consumer(
            client_id=f"rollbook-{name}",
            group_id=self._cluster.name(group),
            session_timeout_ms=_SESSION_MS,
            heartbeat_interval_ms=1000,
            max_poll_interval_ms=2**31 - 1,
        )
        membership = KafkaMembership(self._cluster, consumer)
        async with self._cluster.running(consumer, f"join {group}"):
            consumer.subscribe([self._cluster.name(topic)], listener=membership)
            yield membership

    async def members(self, group: str) -> set[str]:
        return {client.removeprefix("rollbook-") for client in await self._admin.clients_in(group)}

    async def close(self) -> None:
        if self._appender is not None:
            await stop(self._appender)
        await self._clients.aclose()


class _Writer:
    def __init__(self, log: KafkaLog, producer: AIOKafkaProducer, group: str) -> None:
        self._log = log
        self._producer = producer
        self._group = group
        self._transaction: asyncio.Task[list[Position]] | None = None

    async def commit(
        self, entries: Sequence[Entry], progress: Mapping[Partition, Progress] | None = None
    ) -> list[Position]:
        if self._transaction is not None:
            await asyncio.shield(self._transaction)  # after a failure the producer is spent, and this raises again
        self._transaction = asyncio.create_task(self._commit(entries, progress or {}))
        self._transaction.add_done_callback(mark_seen)
        return await asyncio.shield(self._transaction)

    async def _commit(self, entries: Sequence[Entry], progress: Mapping[Partition, Progress]) -> list[Position]:
        cluster = self._log._cluster
        async with cluster.attempt(f"commit for {self._group}"):
            await self._producer.begin_transaction()
            positions = await self._log._send(self._producer, entries)
            if progress:
                offsets = {cluster.theirs(partition): tuple(place) for partition, place in progress.items()}
                await self._producer.send_offsets_to_transaction(offsets, cluster.name(self._group))
            await self._producer.commit_transaction()
        return positions

    async def settle(self) -> None:
        """Let a transaction finish whose caller was cancelled. Left open, it would hold back every reader."""
        if self._transaction is not None:
            await asyncio.wait([self._transaction], timeout=5)
            self._transaction.cancel()

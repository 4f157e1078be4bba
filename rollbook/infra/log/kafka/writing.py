"""Writing to Kafka, with and without a transaction.

A partition has one batch under way at a time. So a batch that the broker finds too large can be cut smaller and sent
again, and nothing has overtaken it. Every batch is waited for: aiokafka would commit a transaction in which one failed.
"""

import asyncio
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import nullcontext, suppress
from typing import NamedTuple

from aiokafka import AIOKafkaProducer, errors

from rollbook.infra.async_tools import mark_seen, task_group
from rollbook.infra.log.base import FORMAT_VERSION, Entry, Progress
from rollbook.infra.log.kafka import overflow
from rollbook.infra.log.kafka.admin import Admin
from rollbook.infra.log.kafka.cluster import MAX_MESSAGE_BYTES, Cluster
from rollbook.infra.log.kafka.internals import take_back
from rollbook.infra.log.kafka.kept_client import KeptClient
from rollbook.schemas.errors import LogError
from rollbook.schemas.topics import Partition, Position

FORMAT_HEADER = ("rollbook-format", b"%d" % FORMAT_VERSION)

_BATCH_BYTES = 2**17
_RECORD_FRAMING_BYTES = 64


class Outgoing(NamedTuple):
    partition: Partition
    key: bytes | None
    value: bytes
    timestamp_ms: int | None = None
    depth: int = 0  # above 0, the value is a stub


class Sender:
    def __init__(self, cluster: Cluster, admin: Admin, message_limit: int) -> None:
        self._cluster = cluster
        self._admin = admin
        self._largest = overflow.largest_value(message_limit)
        self._appender = KeptClient(cluster, cluster.producer)
        self._turns: dict[Partition, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._large_batches = asyncio.Semaphore(4)  # a broker hangs up on a request above 100 MiB

    async def aclose(self) -> None:
        await self._appender.close()

    async def append(self, entries: Sequence[Entry]) -> list[Position]:
        return await self.send([Outgoing(*entry) for entry in entries])

    async def send(self, records: Sequence[Outgoing], within: AIOKafkaProducer | None = None) -> list[Position]:
        """`within` is a producer that has begun a transaction."""
        queues: dict[Partition, list[Outgoing]] = defaultdict(list)
        for record in records:
            queues[record.partition].append(record)
        async with task_group() as tasks:
            sending = {at: tasks.create_task(self._send_in_order(queue, within)) for at, queue in queues.items()}
        offsets = {at: iter(task.result()) for at, task in sending.items()}
        return [Position(*record.partition, next(offsets[record.partition])) for record in records]

    async def fitted(self, record: Outgoing) -> Outgoing:
        """The record itself, or else a stub, whose parts are written now."""
        while len(record.value) > self._largest:
            assert record.partition != overflow.PARTITION
            offsets, start = [], 0
            while start < len(record.value):
                part = Outgoing(overflow.PARTITION, record.key, record.value[start : start + self._largest])
                async with self._turns[overflow.PARTITION]:
                    if (offset := await self._send_batch([part], None)) is not None:
                        offsets.append(offset)
                        start += len(part.value)
            record = record._replace(value=overflow.stub_for(offsets), depth=record.depth + 1)
        return record

    async def _send_in_order(self, queue: list[Outgoing], within: AIOKafkaProducer | None) -> list[int]:
        offsets: list[int] = []
        partition = queue[0].partition
        async with nullcontext() if within else self._turns[partition]:
            while len(offsets) < len(queue):
                batch: list[Outgoing] = []
                room = min(_BATCH_BYTES, self._largest)
                for index in range(len(offsets), len(queue)):
                    if len(queue[index].value) > self._largest:
                        queue[index] = await self.fitted(queue[index])
                    room -= _size(queue[index])
                    if batch and room < 0:
                        break
                    batch.append(queue[index])
                if (first := await self._send_batch(batch, within)) is not None:
                    offsets += range(first, first + len(batch))
        return offsets

    async def _send_batch(self, batch: list[Outgoing], within: AIOKafkaProducer | None) -> int | None:
        """Gives its first offset, or None if it was too large. What counts as too large has then been lowered."""
        partition = batch[0].partition
        at, action = self._cluster.theirs(partition), f"write to {self._cluster.name(partition.topic)}"
        async with self._large_batches if len(batch[0].value) > 2**20 else nullcontext():
            producer = within or await self._appender.get(action)
            builder = producer.create_batch()
            for _, key, value, timestamp_ms, depth in batch:
                headers = [FORMAT_HEADER, overflow.header(depth)] if depth else [FORMAT_HEADER]
                builder.append(timestamp=timestamp_ms, key=key, value=value, headers=headers)
            try:
                async with self._cluster.attempt(action, self._cluster.config.timeout):
                    try:
                        while True:
                            with suppress(errors.KafkaTimeoutError):  # it is not yet in the producer's queue
                                sent = await producer.send_batch(builder, at.topic, partition=at.partition)
                                break
                        return int((await sent).offset)
                    except (errors.MessageSizeTooLargeError, errors.RecordListTooLargeError):
                        take_back(producer, at, len(batch))
            except LogError:
                await self._appender.discard(producer)  # a failed batch leaves a gap in its sequence numbers
                raise
        await self._lower_limit(batch)
        return None

    async def _lower_limit(self, refused: list[Outgoing]) -> None:
        """To what the topic says, if this user may see that and it explains the refusal. Otherwise by half."""
        topic = refused[0].partition.topic
        size = len(refused[0].value) if len(refused) == 1 else sum(map(_size, refused))
        if size <= overflow.SMALLEST_VALUE:
            name = self._cluster.name(topic)
            raise LogError(
                f"Kafka at {self._cluster.bootstrap}: {name} refuses a record of {size} bytes as too large."
                f" Set its max.message.bytes to {MAX_MESSAGE_BYTES}"
            )
        if size > self._largest + _RECORD_FRAMING_BYTES:
            return  # another batch was refused first
        facts = (await self._admin.topics()).get(topic)
        stated = overflow.largest_value(facts.message_limit) if facts else size
        self._largest = min(self._largest, stated if stated < size else max(size // 2, overflow.SMALLEST_VALUE))


def _size(record: Outgoing) -> int:
    return len(record.value) + len(record.key or b"") + _RECORD_FRAMING_BYTES


class KafkaWriter:
    def __init__(self, cluster: Cluster, sender: Sender, producer: AIOKafkaProducer, group: str) -> None:
        self._cluster = cluster
        self._sender = sender
        self._producer = producer
        self._group = group
        self._transaction: asyncio.Task[list[Position]] | None = None
        self._committed: Mapping[Partition, Progress] = {}

    async def commit(
        self, entries: Sequence[Entry], progress: Mapping[Partition, Progress] | None = None
    ) -> list[Position]:
        if self._transaction is not None:
            await asyncio.shield(self._transaction)  # after a failure the producer is spent, and this raises again
        self._transaction = asyncio.create_task(self._commit(entries, progress or {}))
        self._transaction.add_done_callback(mark_seen)
        return await asyncio.shield(self._transaction)

    async def _commit(self, entries: Sequence[Entry], progress: Mapping[Partition, Progress]) -> list[Position]:
        cluster, producer = self._cluster, self._producer
        # Parts come first. Inside the transaction, very many would outlast it every time.
        records = [await self._sender.fitted(Outgoing(*entry)) for entry in entries]
        async with cluster.attempt(f"commit for {self._group}", cluster.config.timeout):
            await producer.begin_transaction()
            positions = await self._sender.send(records, producer)
            if progress and not (records and progress == self._committed):  # with neither, nothing would be fenced
                offsets = {cluster.theirs(partition): tuple(place) for partition, place in progress.items()}
                await producer.send_offsets_to_transaction(offsets, cluster.name(self._group))
            await producer.commit_transaction()
        self._committed = dict(progress or self._committed)
        return positions

    async def settle(self) -> None:
        """Let a transaction finish whose caller was cancelled. Left open, it would hold back every reader."""
        if self._transaction is not None:
            try:
                await asyncio.wait([self._transaction], timeout=5)
            finally:
                self._transaction.cancel()

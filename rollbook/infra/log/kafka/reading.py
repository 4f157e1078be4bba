"""Reading from Kafka: in sequence, at given positions, and as a member of a group."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable, Sequence

from aiokafka import AIOKafkaConsumer, ConsumerRebalanceListener, ConsumerRecord, TopicPartition

from rollbook.infra.log.base import FORMAT_VERSION, Offsets, Reader, Record, Stretch
from rollbook.infra.log.kafka import overflow
from rollbook.infra.log.kafka.cluster import Cluster
from rollbook.infra.tasks import task_group
from rollbook.schemas.errors import LogError, NoSuchRecord
from rollbook.schemas.topics import Partition, Position

FORMAT_HEADER = ("rollbook-format", b"%d" % FORMAT_VERSION)
_KNOWN_FORMATS = {None, b"", *(b"%d" % version for version in range(1, FORMAT_VERSION + 1))}


class Fetcher:
    """Random access, on a consumer of its own. Positions come from committed records, so it need not wait for any."""

    def __init__(self, cluster: Cluster, consumer: AIOKafkaConsumer, partitions: Iterable[Partition]) -> None:
        self._cluster = cluster
        self._consumer = consumer
        self._turn = asyncio.Lock()
        consumer.assign([cluster.theirs(partition) for partition in partitions])
        consumer.pause(*consumer.assignment())

    async def ends(self, partitions: Iterable[Partition]) -> dict[Partition, int]:
        asked = [self._cluster.theirs(partition) for partition in partitions]
        async with self._cluster.attempt("find the topics' ends"):
            return {self._cluster.ours(at): end for at, end in (await self._consumer.end_offsets(asked)).items()}

    async def fetch(self, positions: Sequence[Position]) -> list[Record]:
        found = await self._find(positions)
        for position in positions:
            if position not in found:
                raise NoSuchRecord(f"Kafka at {self._cluster.bootstrap}: there is no record at {position}")
        return [await self.whole(found[position]) for position in positions]

    async def whole(self, raw: ConsumerRecord) -> Record:
        """A stub whose parts are not all there is passed on as it is, to be dead-lettered like any other garbage."""
        if dict(raw.headers).get(FORMAT_HEADER[0]) not in _KNOWN_FORMATS:
            raise LogError(
                f"{raw.topic} has records from a newer Rollbook, from offset {raw.offset}. Upgrade to read them"
            )
        value = raw.value or b""
        if overflow.HEADER in raw.headers and (positions := overflow.parts_in(value)):
            parts = await self._find(positions)
            if len(parts) == len(positions):
                value = b"".join(parts[position].value or b"" for position in positions)
        position = Position(self._cluster.our_topic(raw.topic), raw.partition, raw.offset)
        return Record(position, raw.key, value, raw.timestamp)

    async def _find(self, positions: Sequence[Position]) -> dict[Position, ConsumerRecord]:
        wanted: dict[tuple[str, int], set[int]] = defaultdict(set)
        for topic, number, offset in positions:
            wanted[topic, number].add(offset)
        async with self._turn, task_group() as tasks:  # side by side, the partitions share requests to their broker
            finding = {at: tasks.create_task(self._find_in(Partition(*at), offsets)) for at, offsets in wanted.items()}
        return {Position(*at, raw.offset): raw for at, found in finding.items() for raw in found.result()}

    async def _find_in(self, partition: Partition, offsets: set[int]) -> list[ConsumerRecord]:
        at = self._cluster.theirs(partition)
        if at not in self._consumer.assignment():
            return []
        end = self._consumer.highwater(at) or 0
        if max(offsets) >= end:
            end = (await self.ends([partition]))[partition]
        remaining = sorted((offset for offset in offsets if 0 <= offset < end), reverse=True)
        found: list[ConsumerRecord] = []
        self._consumer.resume(at)
        try:
            reply_is_spent = True
            while remaining:
                async with self._cluster.attempt(f"read {partition.topic}"):
                    if reply_is_spent:
                        self._consumer.seek(at, remaining[-1])
                    passed = start = await self._consumer.position(at)
                    # A reply is decompressed only as far as it is taken. Every other offset may be a commit's marker.
                    most = (remaining[0] - start) // 2 + 1
                    while passed <= start:
                        records = (await self._consumer.getmany(at, timeout_ms=200, max_records=most)).get(at, ())
                        passed = await self._consumer.position(at)
                found += [raw for raw in records if raw.offset in offsets]
                reply_is_spent = len(records) < most
                while remaining and remaining[-1] < passed:
                    remaining.pop()
        finally:
            self._consumer.pause(at)
            self._consumer.seek(at, 0)  # drops the rest of the reply, which would hold up the broker's next one
        return found


class KafkaReader(Reader):
    def __init__(self, cluster: Cluster, consumer: AIOKafkaConsumer, fetcher: Fetcher, starts: Offsets) -> None:
        self._cluster = cluster
        self._consumer = consumer
        self._fetcher = fetcher
        self.offsets = dict(starts)
        consumer.assign([cluster.theirs(partition) for partition in starts])
        for partition, start in starts.items():
            consumer.seek(cluster.theirs(partition), start)

    async def poll_stretches(self, timeout: float = 1.0) -> list[Stretch]:
        async with self._cluster.attempt("read"):
            polled = await self._consumer.getmany(timeout_ms=int(timeout * 1000))
            offsets = {at: await self._consumer.position(self._cluster.theirs(at)) for at in self.offsets}
        stretches = [await self._stretch(self._cluster.ours(at), raws) for at, raws in polled.items() if raws]
        self.offsets = offsets
        return stretches

    async def _stretch(self, partition: Partition, raws: list[ConsumerRecord]) -> Stretch:
        plain = (FORMAT_HEADER,)  # of this release, and no stub
        values = [raw.value or b"" if raw.headers == plain else (await self._fetcher.whole(raw)).value for raw in raws]
        offsets, keys = [raw.offset for raw in raws], [raw.key for raw in raws]
        return Stretch(partition, offsets, keys, values, [raw.timestamp for raw in raws])


class KafkaMembership(ConsumerRebalanceListener):  # type: ignore[misc]
    """Uses the group only to learn its share. It reads no records, so slow work can never cost it its place."""

    def __init__(self, cluster: Cluster, consumer: AIOKafkaConsumer) -> None:
        self._cluster = cluster
        self._consumer = consumer
        self._assigned: frozenset[int] = frozenset()
        self._reported: frozenset[int] = frozenset()
        self._news = asyncio.Event()

    def on_partitions_revoked(self, revoked: set[TopicPartition]) -> None:
        """Every rebalance revokes everything. Work goes on until the new share shows what really moved."""

    def on_partitions_assigned(self, assigned: set[TopicPartition]) -> None:
        self._consumer.pause(*assigned)
        self._assigned = frozenset(at.partition for at in assigned)
        self._news.set()

    async def changed(self) -> frozenset[int]:
        while self._assigned == self._reported:
            self._news.clear()
            try:
                async with asyncio.timeout(2):
                    await self._news.wait()
            except TimeoutError:
                async with self._cluster.attempt("stay in the group", seconds=None):
                    await self._consumer.getmany()  # raises what the group's coordination has run into
        self._reported = self._assigned
        return self._reported

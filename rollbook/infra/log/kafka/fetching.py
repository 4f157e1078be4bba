"""Random access, on a consumer of its own. Positions come from committed records, so it need not wait for any."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from aiokafka import AIOKafkaConsumer, ConsumerRecord
from aiokafka.errors import OffsetOutOfRangeError

from rollbook.infra.async_tools import task_group
from rollbook.infra.log.base import FORMAT_VERSION, Record
from rollbook.infra.log.kafka import overflow
from rollbook.infra.log.kafka.admin import Admin
from rollbook.infra.log.kafka.cluster import Cluster
from rollbook.infra.log.kafka.internals import seek
from rollbook.infra.log.kafka.kept_client import KeptClient
from rollbook.infra.log.kafka.read_ahead import ReadAhead
from rollbook.infra.log.kafka.topics import TopicFacts, partitions_of
from rollbook.infra.log.kafka.writing import FORMAT_HEADER
from rollbook.schemas.errors import LogError, NewerFormat, NoSuchRecord
from rollbook.schemas.topics import Partition, Position, Topic

logger = logging.getLogger(__name__)

_KNOWN_FORMATS = {None, b"", *(b"%d" % version for version in range(1, FORMAT_VERSION + 1))}


@dataclass(eq=False)
class _Search:
    positions: Sequence[Position]
    found: dict[Position, ConsumerRecord] | None = None
    is_shared: bool = True  # until a search that it had a part in fails


class Fetcher:
    def __init__(self, cluster: Cluster, admin: Admin, topics: Mapping[str, TopicFacts]) -> None:
        self._cluster = cluster
        self._admin = admin
        self._partitions = partitions_of(topics)
        self._turn = asyncio.Lock()
        self._waiting: list[_Search] = []
        self._ahead = ReadAhead()
        # A fetch that waits at a partition's end would hold up the next one, hence the short wait.
        make = partial(cluster.consumer, committed_only=False, fetch_max_wait_ms=5, max_partition_fetch_bytes=2**19)
        self._consumer = KeptClient(cluster, make, self._assign)

    def _assign(self, consumer: AIOKafkaConsumer) -> None:
        consumer.assign([self._cluster.theirs(partition) for partition in self._partitions])
        for at in consumer.assignment():
            consumer.pause(at)
            consumer.seek(at, 0)

    async def aclose(self) -> None:
        await self._consumer.close()

    async def starts(self, partitions: Iterable[Partition]) -> dict[Partition, int]:
        asked = [self._cluster.theirs(partition) for partition in partitions]
        found = await self._consumer.ask("find the topics' starts", lambda consumer: consumer.beginning_offsets(asked))
        return {self._cluster.ours(at): start for at, start in found.items()}

    async def ends(self, partitions: Iterable[Partition]) -> dict[Partition, int]:
        asked = [self._cluster.theirs(partition) for partition in partitions]
        found = await self._consumer.ask("find the topics' ends", lambda consumer: consumer.end_offsets(asked))
        return {self._cluster.ours(at): end for at, end in found.items()}

    async def fetch(self, positions: Sequence[Position]) -> list[Record]:
        found = await self._find(positions)
        for position in positions:
            if position not in found:
                cause = ": it has been deleted" if await self._is_deleted(position) else ""
                raise NoSuchRecord(f"Kafka at {self._cluster.bootstrap}: there is no record at {position}{cause}")
        return [await self.whole(found[position]) for position in positions]

    async def _is_deleted(self, position: Position) -> bool:
        partition = Partition(position.topic, position.partition)
        return partition in self._partitions and 0 <= position.offset < (await self.starts([partition]))[partition]

    async def whole(self, raw: ConsumerRecord) -> Record:
        """A stub whose parts are not all there is passed on as it is, to be dead-lettered like any other garbage."""
        if dict(raw.headers).get(FORMAT_HEADER[0]) not in _KNOWN_FORMATS:
            raise NewerFormat(
                f"{raw.topic} has records from a newer Rollbook, from offset {raw.offset}. Upgrade to read them"
            )
        position = Position(self._cluster.our_topic(raw.topic), raw.partition, raw.offset)
        value, _ = await self._joined(position, raw)
        return Record(position, raw.key, value, raw.timestamp)

    async def first_part(self, position: Position) -> int | None:
        """The lowest offset in `overflow` that this record needs, if it is a stub."""
        _, first = await self._joined(position, (await self._find([position]))[position])
        return first

    async def _joined(self, position: Position, raw: ConsumerRecord) -> tuple[bytes, int | None]:
        """Its value, and the lowest offset among the parts that this was joined from."""
        value, first = raw.value or b"", None
        for _ in range(overflow.depth_in(raw.headers)):
            parts = await self._find(places := overflow.parts_in(value))
            if not places or len(parts) < len(places):
                if places and await self._is_deleted(places[0]):
                    logger.warning("The record at %s cannot be read: its parts in `overflow` are deleted", position)
                break
            first, value = places[0].offset, b"".join(parts[place].value or b"" for place in places)
        return value, first

    async def _find(self, positions: Sequence[Position]) -> dict[Position, ConsumerRecord]:
        """Whoever has the turn finds for all that are waiting for it."""
        self._waiting.append(search := _Search(positions))
        try:
            async with self._turn:
                while search.found is None:
                    sharing = [each for each in self._waiting if each.found is None and each.is_shared]
                    await self._find_for(sharing if search.is_shared else [search])
        finally:
            self._waiting.remove(search)
        return search.found

    async def _find_for(self, searches: Sequence[_Search]) -> None:
        """If it fails for several, each is left to try alone, which shows whose fault it was."""
        try:
            found = await self._find_all([position for each in searches for position in each.positions])
        except LogError:
            if len(searches) == 1:
                raise
            for each in searches:
                each.is_shared = False
        else:
            for each in searches:
                each.found = {position: found[position] for position in each.positions if position in found}

    async def _find_all(self, positions: Sequence[Position]) -> dict[Position, ConsumerRecord]:
        kept = await self._read_ahead(positions)
        by_place: dict[tuple[str, int], set[int]] = defaultdict(set)
        for topic, number, offset in {*positions} - kept.keys():
            by_place[topic, number].add(offset)
        wanted = {Partition(*place): offsets for place, offsets in by_place.items()}
        if not wanted.keys() <= self._partitions:
            await self._take_in_new_partitions()
        async with task_group() as tasks:  # side by side, the partitions share requests to their broker
            known = wanted.keys() & self._partitions
            finding = {at: tasks.create_task(self._find_in(at, wanted[at])) for at in known}
        return kept | {Position(*at, raw.offset): raw for at, found in finding.items() for raw in found.result()}

    async def _read_ahead(self, positions: Sequence[Position]) -> dict[Position, ConsumerRecord]:
        """Only the broker knows which of them have been deleted since."""
        if not (kept := self._ahead.take(positions)):
            return {}
        starts = await self.starts({Partition(topic, number) for topic, number, _ in kept})
        return {at: raw for at, raw in kept.items() if at.offset >= starts[Partition(at.topic, at.partition)]}

    async def _take_in_new_partitions(self) -> None:
        if added := partitions_of(await self._admin.topics()) - self._partitions:
            consumer = await self._consumer.get("read")
            self._partitions |= added
            self._assign(consumer)

    async def _find_in(self, partition: Partition, offsets: set[int]) -> list[ConsumerRecord]:
        at, action = self._cluster.theirs(partition), f"read {self._cluster.name(partition.topic)}"
        last_used: AIOKafkaConsumer = await self._consumer.get(action)
        end = last_used.highwater(at) or 0
        if max(offsets) >= end:
            end = (await self.ends([partition]))[partition]
        offsets = {offset for offset in offsets if 0 <= offset < end}
        on_the_way = self._ahead.on_the_way_to(partition, offsets)
        remaining = sorted({*offsets, *on_the_way}, reverse=True)
        found: list[ConsumerRecord] = []
        reply_is_spent = True

        async def read_on(consumer: AIOKafkaConsumer) -> int:
            """Gives the offset before which nothing more is to be found."""
            nonlocal last_used, reply_is_spent
            if reply_is_spent or consumer is not last_used:
                consumer.resume(at)
                seek(consumer, at, remaining[-1])
            last_used, reply_is_spent = consumer, True
            passed = start = int(await consumer.position(at))
            # A reply is decompressed only as far as it is taken. Every other offset may be a commit's marker.
            most = (remaining[0] - start) // (1 if partition.topic == Topic.STEPS else 2) + 1
            while passed <= start:
                try:
                    records = (await consumer.getmany(at, timeout_ms=200, max_records=most)).get(at, ())
                except OffsetOutOfRangeError:
                    first = int((await consumer.beginning_offsets([at]))[at])
                    return first if first > start else end
                passed = await consumer.position(at)
            found.extend(raw for raw in records if raw.offset in offsets)
            self._ahead.keep(raw for raw in records if raw.offset in on_the_way and raw.offset not in offsets)
            reply_is_spent = len(records) < most
            return passed

        try:
            while remaining:
                passed = await self._consumer.ask(action, read_on)
                while remaining and remaining[-1] < passed:
                    remaining.pop()
        finally:
            last_used.pause(at)
            seek(last_used, at, 0)  # drops the rest of the reply, which would hold up the broker's next one
        return found

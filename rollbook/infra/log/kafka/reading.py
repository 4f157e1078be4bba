"""Reading from Kafka in sequence. The reader keeps its own place, so its consumer can be replaced at any time."""

import logging
import time
from collections.abc import Mapping
from functools import partial

from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition
from aiokafka.errors import OffsetOutOfRangeError

from rollbook.infra.log.base import FILLER_KEY, Offsets, Reader, Stretch
from rollbook.infra.log.kafka.cluster import Cluster
from rollbook.infra.log.kafka.fetching import Fetcher
from rollbook.infra.log.kafka.internals import fetch_partitions_together, seek
from rollbook.infra.log.kafka.kept_client import KeptClient
from rollbook.infra.log.kafka.topics import SHARED_TOPICS, TopicFacts
from rollbook.infra.log.kafka.writing import FORMAT_HEADER
from rollbook.schemas.errors import ConfigurationError, LogError, LogInterrupted
from rollbook.schemas.topics import Partition

logger = logging.getLogger(__name__)

_LONGEST_FETCH_SECONDS = 3.0  # a broker answers as soon as there is news, so a long wait only spares an idle reader


class _PartitionsAdded(LogError, ConfigurationError):
    """Of the second kind too, because only a new connection cures it, and a role must not start again on this one."""


def refuse_added_partitions(cluster: Cluster, topic: str, known: int, count: int) -> None:
    """Whatever was written to them would go unread."""
    if count > known and topic in SHARED_TOPICS:
        raise _PartitionsAdded(
            f"Kafka at {cluster.bootstrap}: {cluster.name(topic)} had {known} partitions when this process connected,"
            " and has more now. Start it again"
        )


class KafkaReader(Reader):
    def __init__(self, cluster: Cluster, fetcher: Fetcher, topics: Mapping[str, TopicFacts], starts: Offsets) -> None:
        self._cluster = cluster
        self._fetcher = fetcher
        self._topics = topics
        self.offsets = dict(starts)
        self._theirs = {partition: cluster.theirs(partition) for partition in starts}
        wait_ms = int(1000 * min(_LONGEST_FETCH_SECONDS, cluster.request_seconds / 4))
        self._consumer = KeptClient(cluster, partial(cluster.consumer, fetch_max_wait_ms=wait_ms), self._assign)
        self._is_in_step = True  # false once the consumer has given records that a poll did not return
        self._silence = _Silence()

    def _assign(self, consumer: AIOKafkaConsumer) -> None:
        fetch_partitions_together(consumer)
        consumer.assign(list(self._theirs.values()))
        self._seek(consumer)

    def _seek(self, consumer: AIOKafkaConsumer) -> None:
        for partition, offset in self.offsets.items():
            seek(consumer, self._theirs[partition], offset)
        self._is_in_step = True

    async def start(self) -> None:
        await self._consumer.get("read")

    async def aclose(self) -> None:
        await self._consumer.close()

    async def poll_stretches(self, timeout: float = 1.0) -> list[Stretch]:
        consumer = await self._consumer.get("read")
        if not self._is_in_step:
            self._seek(consumer)
        try:
            async with self._cluster.attempt("read", None):
                polled = await self._poll(consumer, timeout)
                offsets = {ours: await consumer.position(theirs) for ours, theirs in self._theirs.items()}
        except LogInterrupted as error:
            self._is_in_step = False
            await self._consumer.discard(consumer)
            if self._silence.note_failure(timeout) > self._cluster.config.timeout:
                raise error from None
            return []
        if polled is None:
            await self._pass_over_deleted()
            return []
        for topic in {partition.topic for partition in self._theirs}:
            count = len(consumer.partitions_for_topic(self._cluster.name(topic)) or ())
            refuse_added_partitions(self._cluster, topic, self._topics[topic].partitions, count)
        if not polled:
            self._cluster.open_transactions.look_at(consumer)
        await self._watch(consumer, timeout)
        polled = {at: [raw for raw in raws if raw.key != FILLER_KEY] for at, raws in polled.items()}
        stretches = [await self._stretch(self._cluster.ours(at), raws) for at, raws in polled.items() if raws]
        self.offsets, self._is_in_step = offsets, True
        return stretches

    async def _poll(
        self, consumer: AIOKafkaConsumer, timeout: float
    ) -> dict[TopicPartition, list[ConsumerRecord]] | None:
        """None if a partition has no such offset."""
        self._is_in_step = False
        try:
            return dict(await consumer.getmany(timeout_ms=int(timeout * 1000)))
        except OffsetOutOfRangeError:
            return None

    async def _watch(self, consumer: AIOKafkaConsumer, timeout: float) -> None:
        """A poll is as empty when the broker is gone as when there is no news, but a broker answers either way."""
        answered = {ours: consumer.last_poll_timestamp(theirs) for ours, theirs in self._theirs.items()}
        partition, seconds = self._silence.note_poll(answered, timeout)
        if partition is not None and seconds > self._cluster.config.timeout:
            self._silence = _Silence()
            await self._consumer.discard(consumer)
            action = f"read partition {partition.number} of {self._cluster.name(partition.topic)}"
            raise self._cluster.interrupted(action, f"no answer in {self._cluster.config.timeout:g} seconds")
        if self._silence.is_time_to_reconnect(seconds, self._cluster.request_seconds):
            await self._consumer.discard(consumer)

    async def _pass_over_deleted(self) -> None:
        starts, ends = await self._fetcher.starts(self.offsets), await self._fetcher.ends(self.offsets)
        for partition, offset in self.offsets.items():
            place = f"partition {partition.number} of {self._cluster.name(partition.topic)}"
            if offset > ends[partition]:
                raise LogError(
                    f"Kafka at {self._cluster.bootstrap}: {place} was read to offset {offset}, but now ends at"
                    f" {ends[partition]}. The cluster has lost records, or the topic was made again"
                )
            expiry = self._topics[partition.topic].expiry
            if 0 < offset < starts[partition]:  # a reader from 0 wants what is left, and `loss` tells of the rest
                cause = f"Kafka deletes its records {expiry}" if expiry else "They were pruned, or once had a retention"
                deleted = f"Offsets {offset} to {starts[partition] - 1} of {place}"
                logger.warning("%s were deleted before this process read them. %s", deleted, cause)
        self.offsets = {partition: max(offset, starts[partition]) for partition, offset in self.offsets.items()}

    async def _stretch(self, partition: Partition, raws: list[ConsumerRecord]) -> Stretch:
        plain = (FORMAT_HEADER,)  # of this release, and no stub
        values = [raw.value or b"" if raw.headers == plain else (await self._fetcher.whole(raw)).value for raw in raws]
        offsets, keys = [raw.offset for raw in raws], [raw.key for raw in raws]
        return Stretch(partition, offsets, keys, values, [raw.timestamp for raw in raws])


class _Silence:
    """How long each partition's broker has not answered. Only polling counts, since a full consumer asks nothing."""

    def __init__(self) -> None:
        self._clock = 0.0
        self._noted_at = time.monotonic()
        self._answers: dict[Partition, tuple[int | None, float]] = {}  # the last one's stamp, and the clock then
        self._sound_at = self._reconnected_at = 0.0

    def _advance(self, poll_seconds: float) -> None:
        now = time.monotonic()
        self._clock += min(now - self._noted_at, poll_seconds + 1)
        self._noted_at = now

    def note_failure(self, poll_seconds: float) -> float:
        """Gives how long polls have failed."""
        self._advance(poll_seconds)
        return self._clock - self._sound_at

    def note_poll(self, stamps: Mapping[Partition, int | None], poll_seconds: float) -> tuple[Partition | None, float]:
        """Gives the partition that has been silent longest."""
        self._advance(poll_seconds)
        for partition, stamp in stamps.items():
            if partition not in self._answers or stamp not in (None, self._answers[partition][0]):
                self._answers[partition] = stamp, self._clock
                self._sound_at = self._clock
        longest = min(self._answers, key=lambda partition: self._answers[partition][1], default=None)
        return longest, 0.0 if longest is None else self._clock - self._answers[longest][1]

    def is_time_to_reconnect(self, silent_seconds: float, patience: float) -> bool:
        if is_due := min(silent_seconds, self._clock - self._reconnected_at) > patience:
            self._reconnected_at = self._clock
        return is_due

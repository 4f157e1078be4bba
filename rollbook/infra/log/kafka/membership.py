"""Uses a group only to learn its share. It reads no records, so slow work can never cost it its place."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiokafka import AIOKafkaConsumer, ConsumerRebalanceListener, TopicPartition
from aiokafka.errors import InvalidSessionTimeoutError

from rollbook.infra.async_tools import mark_seen
from rollbook.infra.log.kafka.admin import Admin
from rollbook.infra.log.kafka.cluster import Cluster
from rollbook.infra.log.kafka.internals import member_id, raise_any_group_error
from rollbook.infra.log.kafka.kept_client import KeptClient
from rollbook.infra.log.kafka.reading import refuse_added_partitions
from rollbook.schemas.errors import LogInterrupted

CLIENT_PREFIX = "rollbook-"

_SESSION_SECONDS, _LONGEST_SESSION_SECONDS = 8, 64
_LOOK_SECONDS = 0.5


class KafkaMembership(ConsumerRebalanceListener):  # type: ignore[misc]
    def __init__(self, cluster: Cluster, admin: Admin, group: str, topic: str, partitions: int, name: str) -> None:
        self.group = group
        self._cluster = cluster
        self._admin = admin
        self._topic = topic
        self._partitions = partitions
        self._name = name
        self._session_seconds = _SESSION_SECONDS
        self._kept = KeptClient(cluster, self._new_consumer, self._subscribe)
        self._consumer: AIOKafkaConsumer
        self._is_settled = False  # no rebalance is under way
        self._assigned: frozenset[int] = frozenset()
        self._reported: frozenset[int] = frozenset()
        self._news = asyncio.Event()
        self._watching: asyncio.Task[None]

    @property
    def _patience(self) -> float:
        return max(self._cluster.request_seconds, self._session_seconds + 4)  # joining waits for a dead member

    def _new_consumer(self) -> AIOKafkaConsumer:
        return self._cluster.consumer(
            client_id=CLIENT_PREFIX + self._name,
            group_id=self._cluster.name(self.group),
            session_timeout_ms=self._session_seconds * 1000,
            heartbeat_interval_ms=1000,
            request_timeout_ms=int(self._patience * 1000),
            max_poll_interval_ms=2**31 - 1,
            auto_offset_reset="earliest",
        )

    def _subscribe(self, consumer: AIOKafkaConsumer) -> None:
        self._consumer, self._is_settled = consumer, False
        consumer.subscribe([self._cluster.name(self._topic)], listener=self)

    @asynccontextmanager
    async def joined(self) -> AsyncIterator[None]:
        await self._kept.get(f"join {self.group}")
        self._watching = asyncio.create_task(self._watch())
        self._watching.add_done_callback(mark_seen)
        self._watching.add_done_callback(lambda _: self._news.set())
        try:
            yield
        finally:
            self._watching.cancel()
            leaving = asyncio.create_task(self._consumer.stop())  # its own task, since it can leak a CancelledError
            leaving.add_done_callback(mark_seen)
            try:
                await asyncio.wait([leaving], timeout=5)
            finally:
                leaving.cancel()
                await self._kept.close()

    def on_partitions_revoked(self, revoked: set[TopicPartition]) -> None:
        """Every rebalance revokes everything. Work goes on until the new share shows what really moved."""
        self._is_settled = False

    def on_partitions_assigned(self, assigned: set[TopicPartition]) -> None:
        self._consumer.pause(*assigned)
        self._assigned, self._is_settled = frozenset(at.partition for at in assigned), True
        self._news.set()

    async def changed(self) -> frozenset[int]:
        while self._assigned == self._reported:
            if self._watching.done():
                self._watching.result()
            self._news.clear()
            await self._news.wait()
        refuse_added_partitions(self._cluster, self._topic, self._partitions, max(self._assigned, default=0) + 1)
        self._reported = self._assigned
        return self._reported

    async def confirmed_share(self) -> frozenset[int]:
        """Waits until the coordinator counts this member. After a freeze or a cut, it may have been dropped."""
        while not self._watching.done():
            if self._is_settled and (known := member_id(self._consumer)):
                is_listed = known in await self._admin.members(self.group)
                if is_listed and self._is_settled and known == member_id(self._consumer):
                    return self._assigned
            await asyncio.sleep(0.1)
        self._watching.result()
        return frozenset()

    async def _watch(self) -> None:
        """Joins anew after an error, or when it has been out of the group for long. Its share stands meanwhile."""
        action = f"stay in the group {self.group}"
        adrift = since_joining = 0.0
        while True:
            before, limit = time.monotonic(), max(self._cluster.config.timeout, 2 * self._patience)
            await asyncio.sleep(_LOOK_SECONDS)
            passed = min(time.monotonic() - before, 2 * _LOOK_SECONDS)  # a frozen process has not been trying
            is_in = self._is_settled and member_id(self._consumer)
            adrift, since_joining = (0.0, 0.0) if is_in else (adrift + passed, since_joining + passed)
            try:
                async with self._cluster.attempt(action, None):
                    self._check_the_group(action)
                if since_joining > self._patience or adrift > limit:
                    raise self._cluster.interrupted(action)
            except LogInterrupted:
                if adrift > limit:
                    raise
                self._is_settled, since_joining = False, 0.0
                await self._kept.discard(self._consumer)
                await self._kept.get(action)

    def _check_the_group(self, action: str) -> None:
        """The broker's `group.min.session.timeout.ms` is found by trying, since few users may read its settings."""
        try:
            raise_any_group_error(self._consumer)
        except InvalidSessionTimeoutError as error:
            if self._session_seconds >= _LONGEST_SESSION_SECONDS:
                raise
            self._session_seconds *= 2
            raise self._cluster.interrupted(action, error) from None

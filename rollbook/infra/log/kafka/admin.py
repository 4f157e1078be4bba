"""What the cluster is asked outside of reading and writing: its topics, and its groups' offsets and members."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple, TypeVar

from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from aiokafka.errors import CoordinatorNotAvailableError, KafkaError, TopicAlreadyExistsError, for_code

from rollbook.infra.log.base import Progress
from rollbook.infra.log.kafka.cluster import MAX_MESSAGE_BYTES, Cluster
from rollbook.infra.log.kafka.overflow import OVERFLOW
from rollbook.schemas.errors import LogError
from rollbook.schemas.topics import EPISODE_TOPICS, Partition, Topic

T = TypeVar("T")

_TOPICS = (*Topic, OVERFLOW)
_TOPIC_SETTINGS = {"retention.ms": "-1", "retention.bytes": "-1", "max.message.bytes": str(MAX_MESSAGE_BYTES)}


class Layout(NamedTuple):
    cluster_id: str
    partition_counts: dict[str, int]
    message_limit: int


class Admin:
    def __init__(self, cluster: Cluster, client: AIOKafkaAdminClient) -> None:
        self._cluster = cluster
        self._client = client

    async def _retried(self, action: str, ask: Callable[[], Awaitable[T]]) -> T:
        async with self._cluster.attempt(action):
            while True:
                try:
                    return await ask()
                except KafkaError as error:
                    if not error.retriable:
                        raise
                await asyncio.sleep(0.05)

    async def ensure_topics(self, partitions: int) -> Layout:
        """Make the topics that are missing. Those that exist are taken as they are."""
        layout = await self._retried("make the topics", lambda: self._ensure_topics(partitions))
        counts = {self._cluster.name(topic): layout.partition_counts[topic] for topic in EPISODE_TOPICS}
        if len(set(counts.values())) > 1:
            listed = ", ".join(f"{name} has {count}" for name, count in counts.items())
            raise LogError(f"Kafka at {self._cluster.bootstrap}: these topics need equally many partitions: {listed}")
        return layout

    async def _ensure_topics(self, partitions: int) -> Layout:
        about = await self._client.describe_cluster()
        counts = await self._partition_counts()
        partitions = max((counts[topic] for topic in EPISODE_TOPICS if topic in counts), default=partitions)
        missing = [
            NewTopic(
                self._cluster.name(topic),
                num_partitions=partitions if topic in EPISODE_TOPICS else 1,
                replication_factor=min(3, len(about["brokers"])),
                topic_configs=_TOPIC_SETTINGS,
            )
            for topic in _TOPICS
            if topic not in counts
        ]
        if missing:
            for name, code, message in (await self._client.create_topics(missing)).topic_errors:
                if code not in (0, TopicAlreadyExistsError.errno):
                    raise for_code(code)(f"{name}: {message}")
            while len(counts := await self._partition_counts()) < len(_TOPICS):
                await asyncio.sleep(0.05)
        return Layout(about["cluster_id"], counts, await self._message_limit())

    async def _partition_counts(self) -> dict[str, int]:
        # Asking for topics by name would have the broker create them, with its own defaults.
        found = {topic["topic"]: len(topic["partitions"]) for topic in await self._client.describe_topics()}
        return {topic: count for topic in _TOPICS if (count := found.get(self._cluster.name(topic)))}

    async def _message_limit(self) -> int:
        resources = [
            ConfigResource(ConfigResourceType.TOPIC, self._cluster.name(topic), {"max.message.bytes": None})
            for topic in _TOPICS
        ]
        limits = [MAX_MESSAGE_BYTES]
        for response in await self._client.describe_configs(resources):
            for code, message, _, name, settings in response.resources:
                if code:
                    raise for_code(code)(f"{name}: {message}")
                limits += [int(setting[1]) for setting in settings]
        return min(limits)

    async def progress(self, group: str, partitions: Sequence[Partition]) -> dict[Partition, Progress]:
        asked = [self._cluster.theirs(partition) for partition in partitions]

        async def ask() -> dict[Partition, Progress]:
            found = await self._client.list_consumer_group_offsets(self._cluster.name(group), partitions=asked)
            if set(found) != set(asked):  # aiokafka drops the reply's own error, which would read as "no offsets"
                raise CoordinatorNotAvailableError()
            return {self._cluster.ours(at): Progress(*place) for at, place in found.items() if place.offset >= 0}

        return await self._retried(f"read the offsets of {group}", ask)

    async def clients_in(self, group: str) -> set[str]:
        async def ask() -> set[str]:
            [response] = await self._client.describe_consumer_groups([self._cluster.name(group)])
            return {member["client_id"] for each in response.to_object()["groups"] for member in each["members"]}

        return await self._retried(f"describe the group {group}", ask)

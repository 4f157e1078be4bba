"""What the cluster is asked outside of reading and writing: its topics, and its groups' offsets and members."""

import asyncio
from collections.abc import Mapping, Sequence
from functools import partial

from aiokafka import errors
from aiokafka.admin import AIOKafkaAdminClient, NewTopic, RecordsToDelete
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from rollbook.infra.log.base import Offsets, Progress
from rollbook.infra.log.kafka.cluster import Cluster
from rollbook.infra.log.kafka.internals import partitions_by_topic
from rollbook.infra.log.kafka.kept_client import KeptClient
from rollbook.infra.log.kafka.topics import DESCRIBED, SETTINGS, TOPICS, TopicFacts, TopicsMissing, uneven_partitions
from rollbook.schemas.errors import LogError
from rollbook.schemas.topics import EPISODE_TOPICS, Partition

_MAY_NOT_CREATE = (errors.TopicAuthorizationFailedError, errors.ClusterAuthorizationFailedError)
_NO_RIGHT_TO_CREATE = "this user may not make them (nor see them, if they do exist)"


class Admin:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._client = KeptClient(cluster, cluster.admin)

    async def aclose(self) -> None:
        await self._client.close()

    async def topics(self) -> dict[str, TopicFacts]:
        """Those that exist, and that this user may see."""
        return await self._client.ask("describe the topics", self._topics)

    async def _topics(self, client: AIOKafkaAdminClient) -> dict[str, TopicFacts]:
        ours = await partitions_by_topic(client, [*map(self._cluster.name, TOPICS)])
        resources = [ConfigResource(ConfigResourceType.TOPIC, name, dict.fromkeys(DESCRIBED)) for name in ours]
        settings: dict[str, dict[str, str]] = {}
        for response in await client.describe_configs(resources):
            for code, message, _, name, entries in response.resources:
                if code not in (0, errors.TopicAuthorizationFailedError.errno):
                    raise errors.for_code(code)(f"{name}: {message}")
                settings[name] = {key: value or "" for key, value, *_ in entries}
        return {
            self._cluster.our_topic(name): TopicFacts(
                partitions=len(partitions),
                replicas=min(len(each["replicas"]) for each in partitions),
                in_sync=min(0 if each["leader"] < 0 else len(each["isr"]) for each in partitions),
                settings=settings[name],
            )
            for name, partitions in ours.items()
        }

    async def ensure_topics(self, partitions: int, brokers: int) -> dict[str, TopicFacts]:
        """Make the topics that are missing. Those that exist are taken as they are."""
        topics = await self.topics()
        if len(topics) < len(TOPICS) and not uneven_partitions(self._cluster, topics):
            await self.create_missing(topics, partitions, brokers)
            async with self._cluster.attempt("make the topics", self._cluster.config.timeout):
                while len(topics := await self.topics()) < len(TOPICS):
                    await asyncio.sleep(0.05)
        if fault := uneven_partitions(self._cluster, topics):
            raise LogError(f"Kafka at {self._cluster.bootstrap}: {fault.detail}. To mend it: {fault.fix}")
        return topics

    async def create_missing(
        self, topics: Mapping[str, TopicFacts], partitions: int, brokers: int, *, only_ask: bool = False
    ) -> int:
        """Gives the number of replicas. A broker that is down is not among `brokers`, but can be given one."""
        config = self._cluster.config
        partitions = max((topics[each].partitions for each in EPISODE_TOPICS if each in topics), default=partitions)
        missing = {topic: partitions if topic in EPISODE_TOPICS else 1 for topic in TOPICS if topic not in topics}
        fewest = max(min(3, brokers), config.min_insync_replicas or 1)
        for replicas in [config.replicas] if config.replicas else range(3, fewest - 1, -1):
            create = partial(self._create, missing, replicas, only_ask)
            if await self._client.ask("make the topics", create):
                return replicas
        key = "replicas" if config.replicas else "min_insync_replicas"
        raise LogError(
            f"Kafka at {self._cluster.bootstrap}: cannot make topics with {replicas} replicas (brokers: {brokers})."
            f" Lower `kafka.{key}`"
        )

    async def _create(
        self, missing: dict[str, int], replicas: int, only_ask: bool, client: AIOKafkaAdminClient
    ) -> bool:
        """False if the cluster is too small."""
        cluster = self._cluster
        in_sync = cluster.config.min_insync_replicas or (2 if replicas >= 3 else 1)
        settings = SETTINGS | {"min.insync.replicas": str(in_sync)}
        new = [
            NewTopic(cluster.name(topic), count, replicas, topic_configs=settings) for topic, count in missing.items()
        ]
        for name, code, message in (await client.create_topics(new, validate_only=only_ask)).topic_errors:
            error = errors.for_code(code)
            if error is errors.InvalidReplicationFactorError:
                return False
            if error in (*_MAY_NOT_CREATE, errors.PolicyViolationError, errors.InvalidConfigurationError):
                cause = _NO_RIGHT_TO_CREATE if error in _MAY_NOT_CREATE else message
                raise TopicsMissing(cluster, cause, missing)
            if error not in (errors.NoError, errors.TopicAlreadyExistsError):
                raise error(f"{name}: {message}")
        return True

    async def delete_before(self, offsets: Offsets) -> None:
        cuts = {self._cluster.theirs(partition): RecordsToDelete(offset) for partition, offset in offsets.items()}

        async def delete(client: AIOKafkaAdminClient) -> None:
            try:
                await client.delete_records(cuts)
            except errors.OffsetOutOfRangeError:
                raise LogError(f"Kafka at {self._cluster.bootstrap}: cannot delete past a partition's end") from None

        await self._client.ask("delete records", delete)

    async def progress(self, group: str, partitions: Sequence[Partition]) -> dict[Partition, Progress]:
        asked = [self._cluster.theirs(partition) for partition in partitions]

        async def ask(client: AIOKafkaAdminClient) -> dict[Partition, Progress]:
            found = await client.list_consumer_group_offsets(self._cluster.name(group), partitions=asked)
            if set(found) != set(asked):  # aiokafka drops the reply's own error, which would read as "no offsets"
                raise errors.CoordinatorNotAvailableError()
            return {self._cluster.ours(at): Progress(*place) for at, place in found.items() if place.offset >= 0}

        return await self._client.ask(f"read the offsets of {group}", ask)

    async def members(self, group: str) -> dict[str, str]:
        """Client ids, by member id. Kafka lists them during a rebalance too."""

        async def ask(client: AIOKafkaAdminClient) -> dict[str, str]:
            [response] = await client.describe_consumer_groups([self._cluster.name(group)])
            [described] = response.to_object()["groups"]
            if described["error_code"]:  # a coordinator that is still loading lists nobody
                raise errors.for_code(described["error_code"])(self._cluster.name(group))
            return {member["member_id"]: member["client_id"] for member in described["members"]}

        return await self._client.ask(f"describe the group {group}", ask)

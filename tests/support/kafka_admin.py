"""What an administrator does to a cluster, through another client library than Rollbook's."""

import uuid
from contextlib import closing

from kafka.admin import (
    ACL,
    ACLFilter,
    ACLOperation,
    ACLPermissionType,
    ACLResourcePatternType,
    ConfigResource,
    KafkaAdminClient,
    ResourcePattern,
    ResourceType,
    ScramMechanism,
    UserScramCredentialUpsertion,
)

from rollbook.infra.log.kafka.topics import TOPICS
from rollbook.schemas.topics import EPISODE_TOPICS
from tests.support.project import wait_until


class Administrator:
    def __init__(self, bootstrap, prefix):
        self._bootstrap = bootstrap
        self._prefix = f"{prefix}."

    def _client(self):
        return closing(KafkaAdminClient(bootstrap_servers=self._bootstrap))

    def create(self, settings, topics=TOPICS, replicas=1):
        new = {
            self._prefix + topic: {
                "num_partitions": 2 if topic in EPISODE_TOPICS else 1,
                "replication_factor": replicas,
                "configs": {key: str(value) for key, value in settings.items()},
            }
            for topic in topics
        }
        with self._client() as client:
            client.create_topics(new)
            wait_until(lambda: new.keys() <= set(client.list_topics()))

    def settings(self, topic):
        with self._client() as client:
            return self._settings(client, topic)

    def _settings(self, client, topic):
        name = self._prefix + topic
        described = client.describe_configs([ConfigResource("TOPIC", name)], config_filter="all")
        return {key: about["value"] for key, about in described["topic"][name].items()}

    def alter(self, settings, topics=TOPICS):
        settings = {key: str(value) for key, value in settings.items()}
        with self._client() as client:
            client.alter_configs([ConfigResource("TOPIC", self._prefix + topic, settings) for topic in topics])
            wait_until(lambda: all(settings.items() <= self._settings(client, topic).items() for topic in topics))

    def partitions(self, topic):
        with self._client() as client:
            return client.describe_topics([self._prefix + topic])[0]["partitions"]

    def add_partitions(self, total, topics=EPISODE_TOPICS):
        with self._client() as client:
            client.create_partitions({self._prefix + topic: total for topic in topics})
        wait_until(lambda: all(len(self.partitions(topic)) == total for topic in topics))

    def set_password(self, user, password):
        with self._client() as client:
            client.alter_user_scram_credentials(
                [UserScramCredentialUpsertion(user, ScramMechanism.SCRAM_SHA_512, password)]
            )
        self.allow(f"{user}-{uuid.uuid4().hex}", topic=["Read"])  # a broker that has this change has the earlier one

    def allow(self, user, **operations):
        """By kind of resource, as `topic=["Read"]`, on all that starts with the prefix."""
        acls = [
            ACL(
                f"User:{user}",
                "*",
                ACLOperation[operation.replace("Configs", "_Configs").upper()],
                ACLPermissionType.ALLOW,
                ResourcePattern(ResourceType[kind.upper()], self._prefix, ACLResourcePatternType.PREFIXED),
            )
            for kind, names in operations.items()
            for operation in names
        ]
        with self._client() as client:
            assert not client.create_acls(acls)["failed"]
            filters = [ACLFilter(a.principal, a.host, a.operation, a.permission_type, a.resource_pattern) for a in acls]
            wait_until(lambda: all(client.describe_acls(each)[0] for each in filters))

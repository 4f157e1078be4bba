"""docs/how-to/cluster.md asks an administrator for what `doctor` would."""

from rollbook.infra.log.kafka.cluster import Cluster
from rollbook.infra.log.kafka.rights import how_to_grant
from rollbook.infra.log.kafka.topics import TOPICS, TopicsMissing
from rollbook.schemas.config import Config
from rollbook.schemas.topics import EPISODE_TOPICS
from tests.docs.markdown import ROOT, blocks


def words(text):
    return text.replace("\\\n", " ").split()


def test_the_pages_commands_are_doctors(tmp_path, monkeypatch):
    monkeypatch.setenv("KAFKA_PASSWORD", "any")
    sasl = {"mechanism": "SCRAM-SHA-512", "username": "rollbook", "password_env": "KAFKA_PASSWORD"}
    config = Config(kafka={"bootstrap": "kafka.example.org:9093", "sasl": sasl})
    cluster = Cluster(config.kafka, tmp_path)
    rights = {"topic": ["Read", "Write", "DescribeConfigs", "Create"], "group": ["Read"], "transactional-id": ["Write"]}
    partitions = {topic: config.partitions if topic in EPISODE_TOPICS else 1 for topic in TOPICS}
    _, _, creating = TopicsMissing(cluster, "", partitions).fault.fix.partition("\n")

    acls, topics, *_ = blocks(ROOT / "docs/how-to/cluster.md")
    assert words(acls.text) == words("\n".join(how_to_grant(cluster, rights)))
    assert words(topics.text) == words(creating)

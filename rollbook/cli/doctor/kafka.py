"""What `rollbook doctor` looks at in Kafka. It does not open the log, since that would make its topics."""

from collections.abc import AsyncIterator, Mapping
from contextlib import aclosing

from rollbook.engine.backends.checks import Check
from rollbook.infra.log.kafka.admin import Admin
from rollbook.infra.log.kafka.cluster import Cluster
from rollbook.infra.log.kafka.fetching import Fetcher
from rollbook.infra.log.kafka.losses import loss
from rollbook.infra.log.kafka.rights import how_to_grant, missing_rights
from rollbook.infra.log.kafka.topics import TOPICS, TopicFacts, TopicsMissing, faults, uneven_partitions
from rollbook.schemas.config import Config
from rollbook.schemas.errors import LogError
from rollbook.schemas.sections.kafka import KafkaConfig
from rollbook.schemas.topics import EPISODE_TOPICS


async def examine_kafka(config: Config, kafka: KafkaConfig) -> list[Check]:
    cluster = Cluster(kafka, config.file.parent)
    async with aclosing(Admin(cluster)) as admin:
        return [check async for check in _checks(cluster, admin, config.partitions)]


async def _checks(cluster: Cluster, admin: Admin, partitions: int) -> AsyncIterator[Check]:
    kafka, answer = cluster.config, await cluster.connect()
    brokers = len(answer.brokers)
    if lost := await cluster.out_of_reach(answer):
        detail = "\n".join(f"the broker that is advertised at {each.address}: {each}" for each in lost)
        yield Check("", False, detail, "Its `advertised.listeners` must be addresses that this machine reaches")
        return
    topics = await admin.topics()
    try:
        yield await _broker(cluster, admin, topics, partitions, brokers)
        cannot_create = False
    except TopicsMissing as error:
        yield Check("", False, error.fault.detail, error.fault.fix)
        cannot_create = True
    yield (rights := await _rights(cluster, topics, cannot_create))
    if kafka.sasl and kafka.sasl.mechanism == "PLAIN" and not kafka.tls:
        yield Check("login", None, "PLAIN without TLS sends the password in the clear", "Set `kafka.tls`")
    for fault in faults(cluster, topics, brokers):
        yield Check("topics", False if fault.is_grave else None, fault.detail, fault.fix)
    if stalled := [cluster.name(topic) for topic, each in topics.items() if not each.takes_writes]:
        detail = f"{', '.join(stalled)}: a partition has no leader, or too few replicas in sync to be written to"
        yield Check("topics", False, detail, "Start the brokers that are down")
        return
    if rights.ok is False:  # what follows reads records
        return
    async with aclosing(Fetcher(cluster, admin, topics)) as fetcher:
        if topics and (deleted := await loss(cluster, fetcher, topics)):
            yield Check("deleted records", None, deleted, "Keep the ledger, which has what it read. New runs are whole")


async def _broker(
    cluster: Cluster, admin: Admin, topics: Mapping[str, TopicFacts], partitions: int, brokers: int
) -> Check:
    if uneven := uneven_partitions(cluster, topics):
        return Check("", False, uneven.detail, uneven.fix)
    facts = [f"Kafka at {cluster.bootstrap}{_security(cluster.config)}", f"brokers: {brokers}"]
    facts += {f"partitions: {topics[topic].partitions}" for topic in EPISODE_TOPICS if topic in topics}
    if len(topics) < len(TOPICS):
        replicas = await admin.create_missing(topics, partitions, brokers, only_ask=True)
        facts.append(f"its {'other ' if topics else ''}topics will be made on first use, with replicas: {replicas}")
    else:
        facts.append(f"replicas: {min(each.replicas for each in topics.values())}")
    return Check("", True, "; ".join(facts))


async def _rights(cluster: Cluster, topics: Mapping[str, TopicFacts], cannot_create: bool) -> Check:
    """With the optional ones that the other checks would ask for, so that an administrator is asked once."""
    try:
        missing = await missing_rights(cluster)
    except LogError as error:
        return Check("rights", None, str(error), "Have an administrator compare the ACLs with docs/how-to/cluster.md")
    ours = f"on names that start with {cluster.name('')!r}"
    if not missing:
        return Check("rights", True, f"{ours}, this user may read and write topics, join groups and use transactions")
    lacks = ", ".join(f"{' and '.join(names)} on {kind.replace('-', ' ')}s" for kind, names in missing.items())
    detail = f"{ours}, this user lacks {lacks}"
    if cannot_create or not all(each.settings for each in topics.values()):
        missing.setdefault("topic", []).append("DescribeConfigs")
    if cannot_create:
        missing["topic"].append("Create")
    choice = ", leaving out Create if they make the topics" if cannot_create else ""
    fix = [f"An administrator runs these{choice}:", *how_to_grant(cluster, missing)]
    return Check("rights", False, detail, "\n".join(fix))


def _security(kafka: KafkaConfig) -> str:
    login = f", as {kafka.sasl.username} by {kafka.sasl.mechanism}" if kafka.sasl else ""
    return f"{', over TLS' if kafka.tls else ''}{login}"

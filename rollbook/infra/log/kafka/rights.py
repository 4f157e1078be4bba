"""Which rights this user lacks. Few users may read the ACLs, so they are found by trying.

A broker judges the user before the request. Each request here is one that it must refuse in any case: for a partition
that no topic has, or for a member and a producer that do not exist, under a name that no role uses. So nothing is
written, joined or fenced.
"""

import shlex

from aiokafka import errors
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.protocol.fetch import FetchRequest
from aiokafka.protocol.group import HeartbeatRequest
from aiokafka.protocol.produce import ProduceRequest
from aiokafka.protocol.transaction import EndTxnRequest

from rollbook.infra.log.kafka.cluster import Cluster
from rollbook.infra.log.kafka.internals import ask_any_broker
from rollbook.infra.log.kafka.topics import TOPICS, tool_for

Rights = dict[str, list[str]]  # operations by kind of resource, both as kafka-acls.sh spells them

_NO_PARTITION = 2**31 - 1
_NO_ROLE = "doctor"
_NOBODY = -1
_FORBIDDEN = (
    errors.TopicAuthorizationFailedError.errno,
    errors.GroupAuthorizationFailedError.errno,
    errors.TransactionalIdAuthorizationFailed.errno,
)


async def missing_rights(cluster: Cluster) -> Rights:
    """Of those that every process needs. It tries once, and raises LogError if it gets no answer."""
    async with cluster.attempt("try this user's rights", cluster.config.timeout):
        client = await cluster.started(cluster.admin)
        try:
            return await _refused(cluster, client)
        finally:
            await cluster.give_up_on(client)


async def _refused(cluster: Cluster, client: AIOKafkaAdminClient) -> Rights:
    topics, name = [*map(cluster.name, TOPICS)], cluster.name(_NO_ROLE)
    requests = {
        ("topic", "Read"): FetchRequest(0, 0, 1, 0, [(topic, [(_NO_PARTITION, 0, 1)]) for topic in topics]),
        ("topic", "Write"): ProduceRequest(None, 1, 1000, [(topic, [(_NO_PARTITION, b"")]) for topic in topics]),
        ("group", "Read"): HeartbeatRequest(name, _NOBODY, name),
        ("transactional-id", "Write"): EndTxnRequest(name, _NOBODY, _NOBODY, False),
    }
    missing: Rights = {}
    for (kind, operation), request in requests.items():
        reply = await ask_any_broker(client, request)
        parts = [part for topic in reply["topics"] for part in topic["partitions"]] if kind == "topic" else [reply]
        if any(part["error_code"] in _FORBIDDEN for part in parts):
            missing.setdefault(kind, []).append(operation)
    return missing


def how_to_grant(cluster: Cluster, rights: Rights) -> list[str]:
    """A command for each kind of resource, since one command gives all its operations on all its resources."""
    sasl, tls = cluster.config.sasl, cluster.config.tls
    without_login = "CERTIFICATE_SUBJECT" if tls and tls.cert_file else "ANONYMOUS"
    user = sasl.username if sasl else without_login
    start = f"{tool_for(cluster, 'kafka-acls.sh')} --add --allow-principal {shlex.quote(f'User:{user}')} \\\n "
    return [
        f"{start} --resource-pattern-type prefixed --{kind} {cluster.name('')}"
        + "".join(f" --operation {operation}" for operation in operations)
        for kind, operations in rights.items()
    ]

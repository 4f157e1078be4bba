"""All that Rollbook does with aiokafka's private parts, for want of a public way."""

import asyncio
import math
from collections.abc import Callable
from typing import Any, NoReturn, TypeAlias

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.errors import KafkaConnectionError, KafkaError, NodeNotReadyError
from aiokafka.protocol.api import Request
from aiokafka.protocol.metadata import MetadataRequest

from rollbook.infra.async_tools import mark_seen

Client: TypeAlias = AIOKafkaAdminClient | AIOKafkaConsumer | AIOKafkaProducer


def _connections_of(client: Client) -> Any:
    return client.client if isinstance(client, AIOKafkaProducer) else client._client


def watch_replies(client: Client, note: Callable[[object], None]) -> None:
    send = _connections_of(client).send

    async def send_and_note(*arguments: object, **options: object) -> object:
        note(reply := await send(*arguments, **options))
        return reply

    _connections_of(client).send = send_and_note


class _Topics(set[str]):
    def __bool__(self) -> bool:
        return True  # aiokafka takes no topics to mean all of them


def ask_only_about_topics_in_use(client: Client) -> None:
    """A client that has used none would list the whole cluster's, and hold up the loop for seconds to decode that."""
    _connections_of(client)._topics = _Topics()


async def ask_any_broker(admin: AIOKafkaAdminClient, request: Request[Any]) -> dict[str, Any]:
    return dict((await admin._send_request(request)).to_object())


async def partitions_by_topic(admin: AIOKafkaAdminClient, names: list[str]) -> dict[str, list[dict[str, Any]]]:
    """Of those that exist. `describe_topics` would have the broker make the rest, with its own defaults."""
    reply = await ask_any_broker(admin, MetadataRequest(names, allow_auto_topic_creation=False))
    found = {topic["topic"]: topic["partitions"] for topic in reply["topics"]}
    return {name: found[name] for name in names if found.get(name)}


def retry_finding_coordinators(producer: AIOKafkaProducer) -> None:
    """Here alone, a connection that closes would end the producer. A broker closes one whose SASL login has run out."""
    look_up = producer.client.coordinator_lookup

    async def with_a_retriable_error(kind: int, name: str) -> int:
        try:
            return int(await look_up(kind, name))
        except KafkaConnectionError as error:
            raise NodeNotReadyError(str(error)) from None

    producer.client.coordinator_lookup = with_a_retriable_error


def never_expire_batches(producer: AIOKafkaProducer) -> None:
    """One that expires for want of a leader may have been written or not. Sent again, it is written once."""
    producer._message_accumulator._batch_ttl = math.inf


def take_back(producer: AIOKafkaProducer, partition: TopicPartition, records: int) -> None:
    """After the broker has refused the last batch. Its sequence numbers would leave a gap that fails the next."""
    producer._txn_manager.increment_sequence_number(partition, -records)


def fetch_partitions_together(consumer: AIOKafkaConsumer) -> None:
    """It would soon fetch without those whose records lie unpolled, and they would then wait out that fetch."""
    consumer._fetcher._prefetch_backoff = 3600


def member_id(consumer: AIOKafkaConsumer) -> str | None:
    """None while it knows no coordinator."""
    return None if consumer._coordinator.coordinator_id is None else str(consumer._coordinator.member_id)


def raise_any_group_error(consumer: AIOKafkaConsumer) -> None:
    consumer._coordinator.check_errors()


def seek(consumer: AIOKafkaConsumer, partition: TopicPartition, offset: int) -> None:
    """And free what is left of its reply. That is a reference cycle, and the collector counts objects, not bytes."""
    _free(consumer._fetcher._records.get(partition))
    consumer.seek(partition, offset)


def _free(reply: object) -> None:
    if (records := getattr(reply, "_partition_records", None)) is not None:
        records._records_iterator = iter(())


async def abandon(client: Client) -> None:
    """End a client at once. Closed in the ordinary way while a broker is away, its tasks would connect again later."""

    def refuse(*_: object, **__: object) -> NoReturn:
        raise KafkaError("this connection has been closed")

    connections = _connections_of(client)
    if isinstance(client, AIOKafkaProducer):
        tasks = [client._sender.sender_task]
    else:
        names = "_fetch_task", "_reset_committed_task", "_coordination_task", "_heartbeat_task", "_commit_refresh_task"
        parts = getattr(client, "_fetcher", None), getattr(client, "_coordinator", None)
        tasks = [getattr(part, name, None) for part in parts for name in names]
        tasks += getattr(parts[0], "_pending_tasks", ())
        for reply in getattr(parts[0], "_records", {}).values():
            _free(reply)
    client._closed = True
    connections._get_conn = connections.force_metadata_update = refuse
    for task in filter(None, tasks):
        task.cancel()
        task.add_done_callback(mark_seen)
    if connections._sync_task is not None:
        connections._sync_task.cancel()
        connections._sync_task.add_done_callback(mark_seen)
    if connections._md_update_fut is not None and not connections._md_update_fut.done():
        connections._md_update_fut.set_result(False)
    for connection in list(connections._conns.values()):
        stream = connection._writer
        connection.close()
        if stream is not None:  # closing waits for the peer, to take what is unsent or to end TLS
            stream.transport.abort()
    await asyncio.sleep(0)

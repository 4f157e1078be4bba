"""Warns of a transaction that stays open. Readers wait behind one without an error, and Kafka can fail to end it."""

import logging
import math

from aiokafka import AIOKafkaConsumer, TopicPartition

logger = logging.getLogger(__name__)

LONG_SECONDS = 45.0  # a broker ends one of ours after 15 s, in a sweep that by default comes every 10


class OpenTransactions:
    def __init__(self) -> None:
        self._oldest: dict[TopicPartition, tuple[int, float]] = {}  # its offset, and when to warn of it

    def look_at(self, consumer: AIOKafkaConsumer) -> None:
        """Time is that of the broker's answers, so its silence is not taken for an open transaction."""
        for at in consumer.assignment():
            offset, answered_ms = consumer.last_stable_offset(at), consumer.last_poll_timestamp(at)
            if offset is None or answered_ms is None or not 0 <= offset < consumer.highwater(at):
                continue
            known, warn_at_ms = self._oldest.get(at, (-1, math.inf))
            if offset > known:
                self._oldest[at] = offset, answered_ms + 1000 * LONG_SECONDS
            elif offset == known and answered_ms > warn_at_ms:
                self._oldest[at] = offset, math.inf
                logger.warning(
                    "Partition %d of %s cannot be read past offset %d, where a transaction has been open for over %g"
                    " seconds. If no writer is at work on it, see"
                    " docs/how-to/cluster.md#a-transaction-that-stays-open",
                    at.partition,
                    at.topic,
                    offset,
                    LONG_SECONDS,
                )

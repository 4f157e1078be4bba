"""A single-node Apache Kafka broker on loopback, which outlives the process that starts it."""

from rollbook.infra.local_kafka.broker import LocalKafka
from rollbook.infra.local_kafka.jars import missing_requirement
from rollbook.infra.ports import free_port

__all__ = ["LocalKafka", "free_port", "missing_requirement"]

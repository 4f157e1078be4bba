"""How the local broker is configured."""

from pathlib import Path

from rollbook.infra.ports import address_of, free_port

# compose.yaml repeats these, and a test keeps the two equal.
BROKER_DEFAULTS = {
    "node.id": "1",
    "process.roles": "broker,controller",
    "controller.listener.names": "CONTROLLER",
    "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT",
    "offsets.topic.replication.factor": "1",
    "offsets.topic.num.partitions": "1",
    "transaction.state.log.replication.factor": "1",
    "transaction.state.log.min.isr": "1",
    "transaction.state.log.num.partitions": "1",
    "share.coordinator.state.topic.replication.factor": "1",
    "share.coordinator.state.topic.min.isr": "1",
    # The log is the record of a run, so nothing in it expires.
    "log.retention.ms": "-1",
    "offsets.retention.minutes": str(100 * 365 * 24 * 60),
    "message.max.bytes": str(16 * 2**20),
    "group.initial.rebalance.delay.ms": "0",
    "group.min.session.timeout.ms": "1000",
    # A dead writer's open transaction holds back every reader until this sweep finds it.
    "transaction.abort.timed.out.transaction.cleanup.interval.ms": "1000",
    # After kill -9, the new broker cannot register until the old one's lease has run out.
    "broker.session.timeout.ms": "3000",
    "broker.heartbeat.interval.ms": "500",
    # One node has nobody to hand its partitions to. Left without a leader, they would meet KAFKA-20734.
    "controlled.shutdown.enable": "false",
    # The default takes 128 MiB of the heap at start.
    "log.cleaner.dedupe.buffer.size": str(16 * 2**20),
}

LOG4J = """\
appender.out.type=Console
appender.out.name=out
appender.out.layout.type=PatternLayout
appender.out.layout.pattern=[%d] %p %m (%c)%n
rootLogger.level=WARN
rootLogger.appenderRef.out.ref=out
logger.server.name=kafka.server.KafkaRaftServer
logger.server.level=INFO
"""


def write_settings(folder: Path, port: int) -> None:
    while (controller_port := free_port()) == port:
        pass
    settings = BROKER_DEFAULTS | {
        "listeners": f"PLAINTEXT://{address_of(port)},CONTROLLER://{address_of(controller_port)}",
        "advertised.listeners": f"PLAINTEXT://{address_of(port)}",
        "controller.quorum.voters": f"1@{address_of(controller_port)}",
        # Relative, so the folder's name needs no escaping. No escape would save one with a comma.
        "log.dirs": "data",
    }
    (folder / "server.properties").write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
    (folder / "log4j2.properties").write_text(LOG4J)

"""A real Kafka broker for tests, from the first source that this machine has."""

import os
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from rollbook.infra.local_kafka import LocalKafka, free_port, missing_requirement
from rollbook.infra.local_kafka.jars import KAFKA_VERSION
from rollbook.infra.local_kafka.readiness import takes_transactions
from rollbook.infra.local_kafka.settings import BROKER_DEFAULTS
from tests.support.needs import unavailable

IMAGE = f"apache/kafka:{KAFKA_VERSION}"
_START_TIMEOUT_S = 120


@contextmanager
def kafka_broker(folder: Path) -> Iterator[str]:
    """Yield a bootstrap address: $ROLLBOOK_TEST_KAFKA, else a container's, else a local broker's in `folder`."""
    if address := os.environ.get("ROLLBOOK_TEST_KAFKA"):
        yield address
    elif docker_answers():
        with container_broker() as address:
            yield address
    elif missing := missing_requirement():
        unavailable(f"No Kafka broker: ROLLBOOK_TEST_KAFKA is not set and no Docker engine answers. {missing}")
    else:
        broker = LocalKafka(folder)
        try:
            yield broker.up()
        finally:
            broker.down()


def docker_answers() -> bool:
    try:
        from testcontainers.core.docker_client import DockerClient

        with closing(DockerClient(timeout=10).client) as client:
            return bool(client.ping())
    except Exception:  # A missing package, socket or permission each raises its own kind.
        return False


def container_environment(port: int) -> dict[str, str]:
    """The official image's variables for a broker whose port 9092 is published on this loopback port."""
    settings = BROKER_DEFAULTS | {
        # The broker sends transaction markers to itself, and the published port does not exist inside the container.
        "listeners": "PLAINTEXT://0.0.0.0:9092,INTERNAL://127.0.0.1:9094,CONTROLLER://127.0.0.1:9093",
        "advertised.listeners": f"PLAINTEXT://127.0.0.1:{port},INTERNAL://127.0.0.1:9094",
        "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,INTERNAL:PLAINTEXT,CONTROLLER:PLAINTEXT",
        "inter.broker.listener.name": "INTERNAL",
        "controller.quorum.voters": "1@127.0.0.1:9093",
        "log.dirs": "/var/lib/kafka/data",
    }
    return {"KAFKA_" + key.upper().replace(".", "_"): value for key, value in settings.items()}


@contextmanager
def container_broker() -> Iterator[str]:
    # testcontainers' own Kafka class works only with Confluent's images.
    from testcontainers.core.container import DockerContainer

    # The broker advertises its port, so the port is chosen before the container starts.
    port = free_port()
    address = f"127.0.0.1:{port}"
    container = DockerContainer(os.environ.get("ROLLBOOK_TEST_KAFKA_IMAGE") or IMAGE, env=container_environment(port))
    # with_bind_ports would publish on every interface.
    container.ports["9092/tcp"] = ("127.0.0.1", port)  # type: ignore[assignment]
    with container:
        running = container.get_wrapped_container()
        deadline = time.monotonic() + _START_TIMEOUT_S
        while not takes_transactions(address):
            running.reload()
            if running.status in ("exited", "dead") or time.monotonic() > deadline:
                log = running.logs(tail=40).decode(errors="replace")
                raise RuntimeError(f"Kafka in {container.image} ({running.status}) never answered at {address}:\n{log}")
            time.sleep(0.1)
        yield address

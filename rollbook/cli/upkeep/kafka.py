"""`kafka up` and `kafka down`."""

import logging
from argparse import Namespace

from rollbook.cli.common import config_of, config_path
from rollbook.infra.local_kafka import LocalKafka
from rollbook.schemas.config import Config
from rollbook.schemas.identity import checked_number

logger = logging.getLogger(__name__)

DEFAULT_PORT = 9092


def local_kafka(config: Config) -> LocalKafka:
    return LocalKafka(config.home / "kafka")


def _config(arguments: Namespace) -> Config:
    """A broker is useful before there is a project."""
    path = config_path(arguments)
    return config_of(arguments) if "config" in arguments or path.exists() else Config().anchored_at(path)


def up(arguments: Namespace) -> None:
    config = _config(arguments)
    broker = local_kafka(config)
    host, _, configured_port = config.kafka.bootstrap.rpartition(":") if config.kafka else ("", "", "")
    if arguments.port is not None:
        address = broker.up(checked_number("--port", arguments.port, 1, 65535))
    elif host in ("127.0.0.1", "localhost"):
        address = broker.up(int(configured_port))
    else:
        address = broker.up(None if broker.address() else DEFAULT_PORT)
    print(address)
    if config.kafka is None or config.kafka.bootstrap.replace("localhost", "127.0.0.1") != address:
        logger.info("To use it, put this in %s:\n\nkafka:\n  bootstrap: %s", config.file.name, address)


def down(arguments: Namespace) -> None:
    logger.info("Kafka has stopped." if local_kafka(_config(arguments)).down() else "Kafka was not running.")

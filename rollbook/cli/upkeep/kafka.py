"""`kafka up` and `kafka down`."""

import logging
from argparse import Namespace

from rollbook.cli.common import config_or_default
from rollbook.cli.output.result import print_result
from rollbook.infra.local_kafka import LocalKafka
from rollbook.schemas.config import Config

logger = logging.getLogger(__name__)

DEFAULT_PORT = 9092


def local_kafka(config: Config) -> LocalKafka:
    return LocalKafka(config.home / "kafka")


def up(arguments: Namespace) -> None:
    config = config_or_default(arguments)
    broker = local_kafka(config)
    host, _, configured_port = config.kafka.bootstrap.rpartition(":") if config.kafka else ("", "", "")
    if arguments.port is not None:
        address = broker.up(arguments.port)
    elif host in ("127.0.0.1", "localhost"):
        address = broker.up(int(configured_port))
    else:
        address = broker.up(None if broker.address() else DEFAULT_PORT)
    print_result(arguments, {"bootstrap": address}, address)
    if config.kafka is None or config.kafka.bootstrap.replace("localhost", "127.0.0.1") != address:
        logger.info("To use it, put this in %s:\n\nkafka:\n  bootstrap: %s", config.file.name, address)


def down(arguments: Namespace) -> None:
    stopped = local_kafka(config_or_default(arguments)).down()
    logger.info("Kafka has stopped." if stopped else "Kafka was not running.")
    print_result(arguments, {"stopped": stopped})

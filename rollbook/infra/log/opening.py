"""Opens the log that a configuration names."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from rollbook.infra.log.base import Log
from rollbook.schemas.config import Config


@asynccontextmanager
async def open_log(config: Config) -> AsyncIterator[Log]:
    log: Log
    if config.kafka is None:
        from rollbook.infra.log.embedded import EmbeddedLog

        log = await EmbeddedLog.open(config.home / "log", config.partitions)
    else:
        from rollbook.infra.log.kafka.log import KafkaLog

        log = await KafkaLog.open(config.kafka, config.partitions, config.file.parent)
    try:
        if config.kafka is not None:
            from rollbook.infra.log.kafka.import_note import refuse_if_half_imported

            await refuse_if_half_imported(log)
        yield log
    finally:
        await log.close()

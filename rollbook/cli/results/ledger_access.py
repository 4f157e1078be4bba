"""Gives the reading commands a ledger that is up to date, and the callbacks that its rows point to."""

import logging
from collections.abc import Mapping
from typing import Any

from rollbook.cli.common import on_the_log
from rollbook.consumers.ledger.manifest import Manifest, ledger_folder
from rollbook.consumers.ledger.reader import MEMORY_LIMIT, Ledger
from rollbook.consumers.ledger.writer import catch_up
from rollbook.infra.log.base import Log, Offsets
from rollbook.infra.log.events import callback_in
from rollbook.schemas.config import Config
from rollbook.schemas.errors import LogError
from rollbook.schemas.events import Callback
from rollbook.schemas.topics import Position, Topic

logger = logging.getLogger(__name__)

BEHIND = "The ledger may be behind: %s"


async def catch_up_or_warn(log: Log, config: Config) -> Offsets:
    try:
        return await catch_up(log, ledger_folder(config))
    except LogError as error:
        logger.warning(BEHIND, error)
        return {}


def current_ledger(config: Config, memory_limit: str = MEMORY_LIMIT) -> Ledger:
    """Without the log, the ledger still answers for what it has, with a warning."""
    folder = ledger_folder(config)
    try:
        return Ledger(folder, memory_limit, on_the_log(config, lambda log: catch_up_or_warn(log, config)))
    except LogError as error:
        if not Manifest.read(folder).segments:
            raise
        logger.warning(BEHIND, error)
    return Ledger(folder, memory_limit)


def callback_place(episode: Mapping[str, Any]) -> Position:
    """For a row of `episodes`."""
    return Position(Topic.CALLBACKS, episode["callback_partition"], episode["callback_offset"])


def callback_of(config: Config, episode: Mapping[str, Any]) -> Callback:
    [record] = on_the_log(config, lambda log: log.fetch([callback_place(episode)]))
    return callback_in(record)

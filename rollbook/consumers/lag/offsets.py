"""Lag in offsets. On Kafka a transaction's marker takes one too, so it can be up to twice the records."""

import asyncio
from pathlib import Path

from rollbook.consumers.ledger.manifest import Manifest
from rollbook.consumers.ledger.writer import TOPICS
from rollbook.infra.log.base import Log, Offsets
from rollbook.schemas.topics import Partition, Topic

INPUTS = {"scheduler": Topic.TASKS, "engine": Topic.RELEASES, "validator": Topic.CALLBACKS}  # a role names its group


async def group_lag(log: Log, role: str) -> dict[Partition, int]:
    partitions = log.partitions(INPUTS[role])
    progress = await log.progress(role, partitions)
    return _behind(await log.ends(partitions), {at: place.offset for at, place in progress.items()})


async def ledger_lag(log: Log, folder: Path) -> dict[Partition, int]:
    manifest = await asyncio.to_thread(Manifest.read, folder)
    return _behind(await log.ends(log.partitions(*TOPICS)), manifest.offsets if manifest.log == log.identity else {})


def _behind(ends: Offsets, reached: Offsets) -> dict[Partition, int]:
    return {at: max(end - reached.get(at, 0), 0) for at, end in ends.items()}

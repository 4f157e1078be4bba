"""Gives a ledger from an earlier release the rows that a rebuilt one would have. It only adds, so it loses nothing."""

import pyarrow as pa

from rollbook.consumers.ledger.segments import Segments
from rollbook.consumers.ledger.tables import TABLES, rows_of
from rollbook.infra.log.base import Log
from rollbook.infra.log.events import event_or_none
from rollbook.schemas.events import TrainerSubscribed


async def mend(log: Log, segments: Segments) -> None:
    """A row that the ledger has already comes a second time, and its view drops the repeat."""
    if segments.has_subscriptions:
        return
    starts, rows = log.beginning(TrainerSubscribed.topic), []
    async for record in log.scan(starts, starts | dict(segments.offsets)):
        if isinstance(event := event_or_none(record), TrainerSubscribed):
            _, partition, offset = record.position
            place = {"at": record.timestamp_ms, "log_partition": partition, "log_offset": offset}
            rows += [row | place for _, row in rows_of(event)]
    segments.add_subscriptions(pa.Table.from_pylist(rows, TABLES["subscriptions"]))

"""Gives a ledger from an earlier release the rows that a rebuilt one would have. It only adds, so it loses nothing."""

from rollbook.consumers.ledger.segments import Segments
from rollbook.infra.log.base import Log
from rollbook.infra.log.events import event_or_none
from rollbook.schemas.events import TrainerSubscribed


async def mend(log: Log, segments: Segments) -> None:
    """A row that the ledger has already comes a second time, and its view drops the repeat."""
    if segments.has_subscriptions:
        return
    from rollbook.consumers.ledger.pending import one_by_one

    starts = log.beginning(TrainerSubscribed.topic)
    scanned = log.scan(starts, starts | dict(segments.offsets))
    records = [record async for record in scanned if isinstance(event_or_none(record), TrainerSubscribed)]
    segments.add_subscriptions(one_by_one(records).tables)

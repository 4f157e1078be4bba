"""Reading events rather than bytes, and setting aside the records that are none."""

import logging
from collections.abc import AsyncIterator
from typing import TypeVar

from rollbook.infra.log.base import Entry, Log, Offsets, Record
from rollbook.schemas import codec
from rollbook.schemas.errors import UnreadableRecord
from rollbook.schemas.events import Callback, DeadLetter, Event, Pointer, RunEvent
from rollbook.schemas.rows.records import task_from_record
from rollbook.schemas.topics import Position, Topic

logger = logging.getLogger(__name__)

E = TypeVar("E", bound=Event)


def event_in(record: Record) -> Event:
    """Raises UnreadableRecord."""
    if record.position.topic == Topic.TASKS:
        return task_from_record(record.value, record.position)
    return codec.decode(record.position.topic, record.value)


def callback_in(record: Record) -> Callback:
    """For a record of `callbacks`. Raises UnreadableRecord."""
    callback = event_in(record)
    assert isinstance(callback, Callback)
    return callback


def event_or_none(record: Record, run: str | None = None) -> Event | None:
    """For readers that leave dead-lettering to the topic's owner. With `run`, only that run's events."""
    keyed_by_run = record.position.topic != Topic.TASKS  # a foreign producer chooses its own keys
    if run is not None and (record.key != run.encode() if keyed_by_run else codec.is_of_another_run(record.value, run)):
        return None
    try:
        event = event_in(record)
    except UnreadableRecord:
        return None
    return event if run is None or (isinstance(event, RunEvent) and event.run == run) else None


async def scan_events(
    log: Log, kind: type[E], starts: Offsets, *, run: str | None = None, ends: Offsets | None = None
) -> AsyncIterator[E]:
    async for record in log.scan(starts, ends):
        if isinstance(event := event_or_none(record, run), kind):
            yield event


def dead_letter(record: Record, cause: Exception, run: str | None = None) -> Entry:
    letter = DeadLetter(
        run=run,
        source_topic=record.position.topic,
        source=Pointer.to(record.position),
        source_key=record.key,
        value=record.value,
        cause=str(cause).encode(errors="backslashreplace").decode(),
    )
    logger.warning("The record at %s goes to dead-letters: %s", record.position, letter.cause)
    return Entry.of(letter)


async def dead_lettered(log: Log) -> set[Position]:
    letters = scan_events(log, DeadLetter, log.beginning(Topic.DEAD_LETTERS))
    return {letter.source.on(letter.source_topic) async for letter in letters}

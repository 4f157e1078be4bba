"""Keeps every process off a log that an import has begun and not finished.

The note is the first record of `overflow`, the one topic whose offsets an import need not keep. It says from where on
`control` will have the `LogImported` that ends the import.
"""

from typing import Literal

from pydantic import BaseModel, ValidationError

from rollbook.infra.log.base import Entry, Log
from rollbook.infra.log.events import event_or_none
from rollbook.infra.log.kafka.overflow import OVERFLOW
from rollbook.schemas.errors import ConfigurationError, NewerFormat, NoSuchRecord
from rollbook.schemas.events import LogImported
from rollbook.schemas.topics import Partition, Position, Topic

NOTE_KEY = b"\0import"
_OVERFLOW, _CONTROL = Partition(OVERFLOW, 0), Partition(Topic.CONTROL, 0)


class ImportNote(BaseModel):
    format: Literal[1] = 1
    source: str  # the embedded log's identity
    control_end: int  # the source's, when the import first began

    def entry(self) -> Entry:
        return Entry(_OVERFLOW, NOTE_KEY, self.model_dump_json().encode())


async def import_note(log: Log) -> ImportNote | None:
    if not (await log.ends([_OVERFLOW]))[_OVERFLOW]:
        return None
    try:
        [first] = await log.fetch([Position(*_OVERFLOW, 0)])
        return ImportNote.model_validate_json(first.value) if first.key == NOTE_KEY else None
    except NoSuchRecord:  # only a log in use is pruned
        return None
    except ValidationError:
        raise NewerFormat("these topics were imported by a newer Rollbook. Upgrade to use them") from None


async def where_it_ended(log: Log, note: ImportNote) -> int | None:
    """The offset of `LogImported`. It is the first one tried, unless the source grew between two tries."""
    for offset in range(note.control_end, (await log.ends([_CONTROL]))[_CONTROL]):
        try:
            [record] = await log.fetch([Position(*_CONTROL, offset)])
        except NoSuchRecord:
            continue
        if isinstance(event_or_none(record), LogImported):
            return offset
    return None


async def refuse_if_half_imported(log: Log) -> None:
    if (note := await import_note(log)) is not None and await where_it_ended(log, note) is None:
        raise ConfigurationError(
            "these Kafka topics hold part of an embedded log, and its import has not finished."
            " `rollbook kafka import` goes on with it"
        )

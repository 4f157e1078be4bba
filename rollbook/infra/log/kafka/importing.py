"""Copies an embedded log into empty topics. Events point at each other by offset, so every record keeps its own."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing

from rollbook.infra.async_tools import Deadline
from rollbook.infra.log.base import FILLER_KEY, Entry, Offsets, Record
from rollbook.infra.log.embedded import EmbeddedLog
from rollbook.infra.log.kafka.import_note import ImportNote, import_note, where_it_ended
from rollbook.infra.log.kafka.log import KafkaLog
from rollbook.schemas.errors import InputError, LogError
from rollbook.schemas.events import LogImported
from rollbook.schemas.topics import EPISODE_TOPICS, Partition, Topic

_CONTROL = Partition(Topic.CONTROL, 0)
_RECORDS_PER_APPEND, _BYTES_PER_APPEND = 2000, 4 * 2**20
_OFFSETS_SECONDS = 30.0
_START_AFRESH = "Choose another `kafka.prefix`, or delete these topics, and import again"


class Import:
    """`begin`, `copy`, `verify` and `finish`, in that order. After a kill, the same steps go on from where it was."""

    def __init__(self, source: EmbeddedLog, target: KafkaLog) -> None:
        self._source = source
        self._target = target
        self.ends: Offsets = {}

    async def is_done(self) -> bool:
        if (note := await self._note()) is None or (ended_at := await where_it_ended(self._target, note)) is None:
            return False
        if ended_at != (await self._source.ends([_CONTROL]))[_CONTROL]:
            raise InputError("the embedded log was imported, and has changed since. Those changes are not in Kafka")
        return True

    async def _note(self) -> ImportNote | None:
        if (note := await import_note(self._target)) is not None and note.source != self._source.identity:
            raise InputError("these topics hold the import of another embedded log. Choose another `kafka.prefix`")
        return note

    async def begin(self) -> None:
        self.ends = await self._source.ends(self._source.partitions(*Topic))
        if await self._note() is None:
            await self._refuse_unfit_topics()
            note = ImportNote(source=self._source.identity, control_end=self.ends[_CONTROL])
            await self._target.append([note.entry()])

    async def _refuse_unfit_topics(self) -> None:
        target = self._target
        ends = await target.ends(target.partitions(*target.partition_counts))
        if used := sorted({at.topic for at, end in ends.items() if end}):
            raise InputError(
                f"an import needs empty topics, but {', '.join(used)} had records. Choose another `kafka.prefix`"
            )
        theirs, ours = (log.partition_counts[EPISODE_TOPICS[0]] for log in (target, self._source))
        if theirs != ours:
            raise InputError(f"the topics have {theirs} partitions, but the embedded log has {ours}. {_START_AFRESH}")
        if fault := target.replaced_timestamps():
            raise InputError(f"{fault.detail}. Nothing was copied. To mend it:\n{fault.fix}")

    async def copy(self, on_copied: Callable[[int], object]) -> None:
        """`on_copied` is told of offsets, with those that an earlier try had copied."""
        for partition, start in (await self._target.ends(self.ends)).items():
            on_copied(start)
            async for entries in _in_appends(self._entries(partition, start)):
                positions = await self._target.append(entries)
                if [position.offset for position in positions] != [*range(start, start + len(entries))]:
                    raise LogError(
                        f"something else has written to {partition.topic}, or a record came twice. {_START_AFRESH}"
                    )
                start += len(entries)
                on_copied(len(entries))
        for group in await self._source.groups():
            async with self._target.claim(group) as writer:
                await writer.commit([], await self._source.progress(group, [*self.ends]))

    async def _entries(self, partition: Partition, start: int) -> AsyncIterator[Entry]:
        """One for every offset, also where records have been pruned."""
        filler = Entry(partition, FILLER_KEY, b"")
        async for record in self._source.scan({partition: start}, self.ends):
            for _ in range(start, record.position.offset):
                yield filler
            yield Entry(partition, record.key, record.value, record.timestamp_ms)
            start = record.position.offset + 1
        for _ in range(start, self.ends[partition]):
            yield filler

    async def verify(self, on_verified: Callable[[int], object]) -> int:
        """Reads both logs again, side by side. Gives the number of records."""
        count = 0
        for partition, end in self.ends.items():
            if end:
                count += await self._verify_partition(partition, on_verified)
        for group in await self._source.groups():
            wanted, deadline = await self._source.progress(group, [*self.ends]), Deadline(_OFFSETS_SECONDS)
            while await self._target.progress(group, [*wanted]) != wanted:  # Kafka shows a commit late
                if deadline.has_passed:
                    raise LogError(f"Kafka does not show the offsets of {group!r}. The same command tries again")
                await asyncio.sleep(0.05)
        return count

    async def _verify_partition(self, partition: Partition, on_verified: Callable[[int], object]) -> int:
        count, starts = 0, {partition: 0}
        async with aclosing(self._target.scan(starts)) as copies:
            async for record in self._source.scan(starts, self.ends):
                if (copy := await anext(copies, None)) != record:
                    raise LogError(
                        f"the copy of the record at {record.position} {_fault(record, copy)}. {_START_AFRESH}"
                    )
                count += 1
                on_verified(1)
            if (stray := await anext(copies, None)) is not None:
                raise LogError(f"the embedded log has no record at {stray.position}, but Kafka has. {_START_AFRESH}")
        return count

    async def finish(self) -> None:
        """From here on, other processes may open the topics."""
        if await self._source.ends(self.ends) != self.ends:
            raise InputError("something has written to the embedded log meanwhile. Stop it, and run this again")
        if await self._target.ends(self.ends) != self.ends:
            raise LogError(f"something else has written to these topics meanwhile. {_START_AFRESH}")
        await self._target.append([Entry.of(LogImported(source=self._source.identity))])


def _fault(record: Record, copy: Record | None) -> str:
    if copy is None or copy.position != record.position:
        return "is not in its place"
    if copy._replace(timestamp_ms=record.timestamp_ms) == record:
        return "has another timestamp; the topics need message.timestamp.type=CreateTime"
    return "differs from it"


async def _in_appends(entries: AsyncIterator[Entry]) -> AsyncIterator[list[Entry]]:
    together, size = [], 0
    async for entry in entries:
        together.append(entry)
        size += len(entry.value)
        if len(together) >= _RECORDS_PER_APPEND or size >= _BYTES_PER_APPEND:
            yield together
            together, size = [], 0
    if together:
        yield together

"""Deletes pruned runs' records, as far as each kind of log allows, and says how far that was."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import aclosing
from dataclasses import dataclass

from pydantic import ByteSize

from rollbook.consumers.pruning import live_roles, run_of
from rollbook.infra.log.base import Log, Record
from rollbook.infra.log.embedded import EmbeddedLog
from rollbook.infra.log.events import dead_lettered, event_or_none
from rollbook.infra.log.kafka.import_note import NOTE_KEY
from rollbook.infra.log.kafka.log import KafkaLog
from rollbook.infra.log.kafka.overflow import OVERFLOW, SMALLEST_VALUE
from rollbook.schemas.events import RunPruned, offsets_on
from rollbook.schemas.phrases import counted
from rollbook.schemas.topics import Partition, Position, Topic

# In the order of the flow, so that no role meets an input whose output is gone.
_TOPICS = tuple(topic for topic in Topic if topic != Topic.CONTROL)
_RECORDS_PER_REMOVAL = 1000

Prunings = Mapping[str, RunPruned]


def _size(count: int) -> str:
    return ByteSize(count).human_readable(decimal=True, separator=" ")


def _is_void(record: Record, prunings: Prunings) -> bool:
    return (run := run_of(record)) is not None and run in prunings and prunings[run].covers(record.position)


async def remove_records(log: Log, prunings: Prunings, run: str) -> list[str]:
    if isinstance(log, EmbeddedLog):
        return await _from_the_file(log, prunings)
    assert isinstance(log, KafkaLog)
    return await _from_kafka(log, prunings, run)


async def _from_the_file(log: EmbeddedLog, prunings: Prunings) -> list[str]:
    before, count, void = await log.size(), 0, list[Position]()
    for topic in _TOPICS:
        async for record in log.scan(log.beginning(topic)):
            if _is_void(record, prunings):
                void.append(record.position)
                count += 1
            if len(void) >= _RECORDS_PER_REMOVAL:
                await log.remove(void)
                void = []
    await log.remove(void)
    removed = f"Removed {counted(count, 'record')}"
    if await log.shrink(may_block=not await live_roles(log)):
        return [f"{removed}. The log went from {_size(before)} to {_size(await log.size())}"]
    return [
        f"{removed}, whose room new records will take",
        "The file is from an earlier release, and shrinks only if this command is run again with no server up",
    ]


@dataclass
class _Cut:
    """What may be deleted from the start of a partition."""

    offset: int
    records: int = 0
    bytes: int = 0
    holder: str | None = None  # the run of the first record that stays


async def _cut_of(log: KafkaLog, at: Partition, may_go: Callable[[Record], bool]) -> _Cut:
    starts, ends = await log.starts([at]), await log.ends([at])
    cut = _Cut(ends[at])
    async with aclosing(log.scan(starts, ends)) as records:
        async for record in records:
            if not may_go(record):
                cut.offset, cut.holder = record.position.offset, run_of(record)
                break
            cut.records += 1
            cut.bytes += len(record.value)
    if cut.offset > starts[at]:
        await log.delete_before({at: cut.offset})
    return cut


async def _from_kafka(log: KafkaLog, prunings: Prunings, run: str) -> list[str]:
    set_aside = await dead_lettered(log)

    def may_go(record: Record) -> bool:
        """Garbage, and a task for a run that was pruned, are whole in their dead letters."""
        if record.position in set_aside:
            return run_of(record) in prunings or event_or_none(record) is None
        return _is_void(record, prunings)

    cuts = {at: await _cut_of(log, at, may_go) for at in log.partitions(*_TOPICS)}

    def left_of(pruned: RunPruned) -> list[Partition]:
        ends = {at: end for topic in _TOPICS for at, end in offsets_on(topic, pruned.ends.get(topic, [])).items()}
        return [at for at, end in ends.items() if cuts[at].offset < end]

    # A large record's parts must stay for as long as its stub does.
    gone = {NOTE_KEY, *(name.encode() for name, pruned in prunings.items() if not left_of(pruned))}
    needed = await _first_parts_of_what_stays(log, gone)
    parts = await _cut_of(
        log, Partition(OVERFLOW, 0), lambda part: part.key in gone and part.position.offset not in needed
    )
    count, size = sum(cut.records for cut in cuts.values()), sum(cut.bytes for cut in cuts.values())
    deleted = f"Deleted {counted(count, 'record')}, {_size(size)} before compression"
    lines = [f"{deleted}. Kafka frees its disks a segment at a time"]
    held = defaultdict(list)
    for at in left_of(prunings[run]):
        held[cuts[at].holder].append(at.topic)
    if (parts.holder or run) != run and await _has_parts(log, parts.offset, run):
        held[parts.holder].append(OVERFLOW)
    for holder, topics in held.items():
        whose = "records of no run" if holder is None else f"records of run {holder!r}"
        lines.append(f"More stays behind {whose}, in {', '.join(dict.fromkeys(topics))}")
    if held:
        lines.append("Kafka deletes only from a partition's start. Each later prune deletes what has come free")
    return lines


async def _first_parts_of_what_stays(log: KafkaLog, keys: set[bytes]) -> set[int | None]:
    """A pruned run keeps its records on `control`, and may get dead letters later."""
    records = log.scan(log.beginning(Topic.CONTROL, Topic.DEAD_LETTERS))
    large = [each.position async for each in records if each.key in keys and len(each.value) > SMALLEST_VALUE]
    return {await log.first_part(position) for position in large}


async def _has_parts(log: Log, start: int, run: str) -> bool:
    async with aclosing(log.scan({Partition(OVERFLOW, 0): start})) as parts:
        async for part in parts:
            if part.key == run.encode():
                return True
    return False

"""The log's interface. One contract test suite holds both implementations to what these docstrings say."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import NamedTuple, Protocol

from rollbook.schemas import codec
from rollbook.schemas.events import Event
from rollbook.schemas.topics import Partition, Position

Offsets = Mapping[Partition, int]

# Raised with any event's version. It tells a newer release's records from garbage, so that older processes stop.
FORMAT_VERSION = 9

# A record with this key only takes up the offset of one that was pruned. Readers pass over it.
FILLER_KEY = b"\0filler"


class Entry(NamedTuple):
    """A record to be written."""

    partition: Partition
    key: bytes | None
    value: bytes
    timestamp_ms: int | None = None  # for a copy of an older record

    @classmethod
    def of(cls, event: Event, partition: int = 0) -> "Entry":
        return cls(Partition(event.topic, partition), event.key, codec.encode(event))


class Record(NamedTuple):
    position: Position
    key: bytes | None
    value: bytes
    timestamp_ms: int

    @property
    def partition(self) -> Partition:
        return Partition(self.position.topic, self.position.partition)


class Stretch(NamedTuple):
    """Records of one partition, in order and as columns, which spares a reader of millions an object for each."""

    partition: Partition
    offsets: Sequence[int]
    keys: Sequence[bytes | None]
    values: Sequence[bytes]
    timestamps_ms: Sequence[int]

    def record(self, index: int) -> Record:
        position = Position(self.partition.topic, self.partition.number, self.offsets[index])
        return Record(position, self.keys[index], self.values[index], self.timestamps_ms[index])


class Progress(NamedTuple):
    """Where a group goes on reading a partition, with a short note for whoever takes it over."""

    offset: int
    note: str = ""


class Reader(ABC):
    offsets: Offsets  # where the next poll goes on. Offsets are not dense, so only this tells that an end is reached

    @abstractmethod
    async def poll_stretches(self, timeout: float = 1.0) -> list[Stretch]:
        """As `poll`. No stretch is empty."""

    async def poll(self, timeout: float = 1.0) -> list[Record]:
        """The next committed records, in order within each partition. It may be empty, also before the time is up."""
        stretches = await self.poll_stretches(timeout)
        return [stretch.record(index) for stretch in stretches for index in range(len(stretch.offsets))]


class Writer(Protocol):
    async def commit(
        self, entries: Sequence[Entry], progress: Mapping[Partition, Progress] | None = None
    ) -> list[Position]:
        """Append the entries and move the group's progress: both or neither. One call at a time.

        Raises Fenced, having written nothing, once the writer's place has been claimed again.
        """


class Membership(Protocol):
    async def changed(self) -> frozenset[int]:
        """Wait until this member's share of the partitions differs from the one last returned."""


class Log(ABC):
    """Topics of ordered partitions. Methods raise LogError when the storage fails."""

    identity: str  # tells this log from one that was made later in the same place
    partition_counts: Mapping[str, int]

    def partitions(self, *topics: str) -> list[Partition]:
        return [Partition(topic, number) for topic in topics for number in range(self.partition_counts[topic])]

    def beginning(self, *topics: str) -> dict[Partition, int]:
        return dict.fromkeys(self.partitions(*topics), 0)

    @abstractmethod
    async def append(self, entries: Sequence[Entry]) -> list[Position]:
        """Durable on return, and in order within a partition. Neither atomic nor fenced. Any size is accepted."""

    @abstractmethod
    async def fetch(self, positions: Sequence[Position]) -> list[Record]:
        """The records at these positions, in the same order. Raises NoSuchRecord."""

    @abstractmethod
    async def ends(self, partitions: Iterable[Partition]) -> dict[Partition, int]:
        """For each partition, an offset past everything written so far."""

    @abstractmethod
    def read(self, starts: Offsets) -> AbstractAsyncContextManager[Reader]: ...

    @abstractmethod
    def claim(self, group: str, place: int = 0) -> AbstractAsyncContextManager[Writer]:
        """Become the one writer at a place in a group. Read state only afterwards: it fences the former writer."""

    @abstractmethod
    async def progress(self, group: str, partitions: Sequence[Partition]) -> dict[Partition, Progress]:
        """What the group has committed. Its latest commit is sure to show only once that place is claimed again.

        Kafka forgets an idle group, so absence does not prove that it did nothing.
        """

    @abstractmethod
    def join(self, group: str, topic: str, name: str = "") -> AbstractAsyncContextManager[Membership]:
        """Share a topic's partitions with the group's other live members. Shares can overlap briefly; claims cannot."""

    @abstractmethod
    async def members(self, group: str) -> set[str]:
        """The names under which its live members have joined. A name is letters and digits."""

    async def has_members(self, group: str) -> bool:
        return bool(await self.members(group))

    @abstractmethod
    async def close(self) -> None: ...

    async def scan(self, starts: Offsets, ends: Offsets | None = None) -> AsyncGenerator[Record, None]:
        """Every record from `starts` to `ends`, by default to the present ends."""
        limits = await self.ends(starts) if ends is None else ends
        unread = {partition: start for partition, start in starts.items() if start < limits[partition]}
        if not unread:
            return
        async with self.read(unread) as reader:
            while not reached(reader.offsets, limits):
                for record in await reader.poll():
                    if record.position.offset < limits[record.partition]:
                        yield record


def reached(offsets: Offsets, ends: Offsets) -> bool:
    """Whether every partition that both name has been read to its end."""
    return all(offset >= ends[partition] for partition, offset in offsets.items() if partition in ends)

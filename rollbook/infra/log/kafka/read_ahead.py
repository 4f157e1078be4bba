"""Keeps the model calls that a fetch of steps passes over, until they are asked for. No I/O.

Those of episodes that run together are interleaved in the same batches. Without this, each episode's verdict would
fetch and unpack all those batches again.
"""

from collections import OrderedDict
from collections.abc import Collection, Iterable

from aiokafka import ConsumerRecord

from rollbook.schemas.codec import is_a_model_call
from rollbook.schemas.topics import Partition, Position, Topic

_MOST_BYTES = 96 * 2**20  # 2,000 episodes of eight turns in flight take half of it
_RECORD_BYTES = 600  # of Python's objects
_LONGEST_LEAP = 32_768  # offsets


class ReadAhead:
    def __init__(self) -> None:
        self._kept: OrderedDict[Position, ConsumerRecord] = OrderedDict()
        self._bytes = 0
        self._read_up_to: dict[int, int] = {}  # by partition

    def take(self, wanted: Iterable[Position]) -> dict[Position, ConsumerRecord]:
        taken = {position: self._kept.pop(position) for position in {*wanted} if position in self._kept}
        self._bytes -= sum(map(_size, taken.values()))
        return taken

    def on_the_way_to(self, partition: Partition, wanted: Collection[int]) -> range:
        """The offsets between those that were read last and these, which must lie before the partition's end."""
        if partition.topic != Topic.STEPS or not wanted:
            return range(0)
        start, last = self._read_up_to.get(partition.number, min(wanted)), max(wanted)
        self._read_up_to[partition.number] = max(start, last + 1)
        return range(start, last) if last - start < _LONGEST_LEAP else range(0)

    def keep(self, steps: Iterable[ConsumerRecord]) -> None:
        for record in steps:
            position = Position(Topic.STEPS, record.partition, record.offset)
            if position not in self._kept and is_a_model_call(record.value or b""):
                self._kept[position] = record
                self._bytes += _size(record)
        while self._bytes > _MOST_BYTES:
            self._bytes -= _size(self._kept.popitem(last=False)[1])


def _size(record: ConsumerRecord) -> int:
    return len(record.value or b"") + _RECORD_BYTES

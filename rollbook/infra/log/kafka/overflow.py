"""Records above the broker's limit.

The value goes to the overflow topic in parts, and a stub that lists them takes its place. So the record still has one
offset, and appears or not together with its transaction.
"""

import struct
from collections.abc import Sequence

from rollbook.infra.log.base import Entry
from rollbook.schemas.topics import Partition, Position

OVERFLOW = "overflow"
HEADER = ("rollbook-overflow", b"1")  # the value is the stub's format version

_FRAMING_BYTES = 4096


def largest_value(message_limit: int) -> int:
    """Leaves room for the key, the batch's header, and what compression adds to data that does not shrink."""
    return max(1024, message_limit - message_limit // 64 - _FRAMING_BYTES)


def parts_of(entry: Entry, size: int) -> list[Entry]:
    starts = range(0, len(entry.value), size)
    return [Entry(Partition(OVERFLOW, 0), entry.key, entry.value[start : start + size]) for start in starts]


def stub_for(parts: Sequence[Position]) -> bytes:
    """The parts' offsets, as little-endian 64-bit integers."""
    return struct.pack(f"<{len(parts)}q", *(part.offset for part in parts))


def parts_in(stub: bytes) -> list[Position]:
    """Empty if this is not a stub of ours."""
    offsets = [offset for (offset,) in struct.iter_unpack("<q", stub)] if len(stub) % 8 == 0 else []
    return [Position(OVERFLOW, 0, offset) for offset in offsets] if offsets == sorted(set(offsets)) else []

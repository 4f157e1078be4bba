"""Records above the broker's limit.

The value goes to the overflow topic in parts, and a stub that lists them takes its place. So the record still has one
offset, and appears or not together with its transaction. A stub that is too large itself is treated in the same way.
"""

import struct
from collections.abc import Sequence

from rollbook.schemas.topics import Partition, Position

OVERFLOW = "overflow"
PARTITION = Partition(OVERFLOW, 0)
SMALLEST_VALUE = 512
SMALLEST_LIMIT = 2048  # which takes that value with any run's name as its key

_HEADER = "rollbook-overflow"
_DEPTHS = {b"%d" % depth: depth for depth in range(1, 10)}
_FRAMING_BYTES = 4096


def largest_value(message_limit: int) -> int:
    """Leaves room for the key, the batch's header, and what compression adds to data that does not shrink."""
    return max(SMALLEST_VALUE, message_limit - message_limit // 64 - _FRAMING_BYTES)


def header(depth: int) -> tuple[str, bytes]:
    """`depth` is how many times parts must be joined to get the value."""
    return _HEADER, b"%d" % depth


def depth_in(headers: Sequence[tuple[str, bytes]]) -> int:
    return _DEPTHS.get(dict(headers).get(_HEADER, b""), 0)


def stub_for(offsets: Sequence[int]) -> bytes:
    """The parts' offsets, as little-endian 64-bit integers."""
    return struct.pack(f"<{len(offsets)}q", *offsets)


def parts_in(stub: bytes) -> list[Position]:
    """Empty if this is not a stub of ours."""
    offsets = [offset for (offset,) in struct.iter_unpack("<q", stub)] if len(stub) % 8 == 0 else []
    return [Position(*PARTITION, offset) for offset in offsets] if offsets == sorted(set(offsets)) else []

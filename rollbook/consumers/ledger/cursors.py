"""Avro's primitive values, read from many records at once with numpy. No bytes can make it fail."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.int64]
Flags = NDArray[np.bool_]

_LONG_BYTES, _DOUBLE_BYTES = 10, 8


def _at_every_byte(data: NDArray[np.uint8], kind: str) -> NDArray[Any]:
    """A view of the value that would start there."""
    return np.ndarray(len(data) - np.dtype(kind).itemsize + 1, kind, data, strides=(1,))


@dataclass
class Cursors:
    """A place in each record. Those that are `present` read a value and move on; the rest stay, and give 0."""

    data: NDArray[np.uint8]
    at: Integers  # is moved in place, and never past `end`
    end: Integers
    present: Flags
    doubted: Flags  # what was read from these records means nothing

    @classmethod
    def on(cls, records: list[bytes], header: bytes) -> Self:
        """After the header. A record that has another is doubted."""
        sizes = np.fromiter(map(len, records), np.int64, len(records))
        data = np.frombuffer(b"".join([*records, bytes(_LONG_BYTES + len(header))]), np.uint8)  # reads may overrun
        end = np.cumsum(sizes)
        is_ours = _at_every_byte(data, f"V{len(header)}")[end - sizes] == np.void(header)
        cursors = cls(data, end - sizes, end, present=is_ours, doubted=~is_ours)
        cursors.skip(len(header))
        return cursors

    def where(self, present: Flags) -> Self:
        """The same cursors, of which fewer are present."""
        return replace(self, present=present)

    def copy_of(self, chosen: NDArray[np.intp]) -> Self:
        at, end = self.at[chosen], self.end[chosen]
        return type(self)(self.data, at, end, np.ones(len(chosen), bool), np.zeros(len(chosen), bool))

    def doubt(self, faulty: NDArray[Any]) -> None:
        self.doubted |= faulty & self.present

    def skip(self, sizes: Integers | int) -> None:
        self.at += sizes * self.present
        self.doubted |= self.at > self.end
        np.minimum(self.at, self.end, out=self.at)

    def either(self, true: int) -> Flags:
        """A byte that is `true` or 0."""
        byte = self.data[self.at]
        is_true: Flags = (byte == true) & self.present
        self.doubt((byte != 0) & ~is_true)
        self.skip(1)
        return is_true

    def long(self) -> Integers:
        byte = self.data[self.at] * self.present
        zigzag, sizes = (byte & 0x7F).astype(np.uint64), np.ones(len(byte), np.int64)
        longer = np.flatnonzero(byte > 0x7F)
        for index in range(1, _LONG_BYTES):
            if not len(longer):
                break
            byte = self.data[self.at[longer] + index]
            zigzag[longer] |= (byte & 0x7F).astype(np.uint64) << np.uint64(7 * index)
            sizes[longer] = index + 1
            if index == _LONG_BYTES - 1:
                self.doubted[longer[byte > 1]] = True  # it has more than 64 bits
            longer = longer[byte > 0x7F]
        self.skip(sizes)
        return (zigzag >> np.uint64(1)).view(np.int64) ^ -(zigzag & np.uint64(1)).view(np.int64)

    def count(self) -> Integers:
        """Of bytes or items that follow. An item takes at least a byte."""
        count = self.long()
        fits = (count >= 0) & (count <= self.end - self.at)
        self.doubt(~fits)
        return count * fits

    def double(self) -> NDArray[np.float64]:
        values = np.where(self.present, _at_every_byte(self.data, "<f8")[self.at], 0.0)
        self.skip(_DOUBLE_BYTES)
        return values

    def span(self) -> tuple[Integers, Integers]:
        """Where a string or bytes start, and their size."""
        sizes = self.count()
        starts = self.at.copy()
        self.at += sizes
        return starts, sizes

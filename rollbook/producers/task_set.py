"""Checked tasks, in their source's order. They wait in a temporary file, so that a million take little memory."""

import hashlib
import weakref
from array import array
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, islice
from tempfile import SpooledTemporaryFile

import msgspec

from rollbook.producers.routing import Placement
from rollbook.schemas.events import Task, TaskKey
from rollbook.schemas.rows.native import Row, task_of

_BLOCK_BYTES = 2**20

_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(Row).decode


@dataclass(frozen=True)
class Origin:
    name: str
    unit: str  # what its rows' numbers count: "line" or "row"
    format: str
    agent_map: dict[str, str]


class TaskSet:
    def __init__(self, run: str, origin: Origin) -> None:
        self.run = run
        self.origin = origin
        self.skipped: Sequence[tuple[int, str]] = ()  # each row's number and cause
        self.indexes: dict[str | TaskKey, int] = {}  # by id, with the epoch for rows that give one
        self.has_epochs = False
        self.placements: list[Placement] = []
        # For each task:
        self.numbers = array("q")
        self.placed = array("q")  # its index in `placements`
        self.samples = array("q")  # 0 leaves it to the run
        self._starts = array("q", [0])
        self._lines = SpooledTemporaryFile(8 * _BLOCK_BYTES)  # noqa: SIM115
        weakref.finalize(self, self._lines.close)

    def __len__(self) -> int:
        return len(self.numbers)

    def __iter__(self) -> Iterator[Task]:
        return map(self.task, range(len(self)))

    def store(self, rows: list[Row]) -> None:
        """The rows of the tasks that were last numbered."""
        spaced = msgspec.json.format
        lines = [spaced(_encode(row), indent=0) + b"\n" for row in rows]
        self._lines.seek(self._starts[-1])
        self._lines.write(b"".join(lines))
        self._starts.extend(islice(accumulate(map(len, lines), initial=self._starts[-1]), 1, None))
        self.samples.extend([row.samples or 0 for row in rows])

    def place(self, index: int) -> str:
        return f"{self.origin.name}, {self.origin.unit} {self.numbers[index]}"

    def line(self, index: int) -> bytes:
        """The routed row, as a line of JSON."""
        return self._read(self._starts[index], self._starts[index + 1])

    def blocks(self) -> Iterator[bytes]:
        """All the lines, many at a time."""
        start = 0
        while start < self._starts[-1]:
            end = self._starts[bisect_left(self._starts, min(start + _BLOCK_BYTES, self._starts[-1]))]
            yield self._read(start, end)
            start = end

    def task(self, index: int, epoch: int = 0) -> Task:
        row, placement = _decode(self.line(index)), self.placements[self.placed[index]]
        row.epoch = epoch or row.epoch
        return task_of(
            row, self.run, snapshot=placement.snapshot, asked_agent=placement.asked_agent, routed_by=placement.routed_by
        )

    def digest(self) -> str:
        digest = hashlib.sha256(repr(self.skipped).encode())
        for block in self.blocks():
            digest.update(block)
        return digest.hexdigest()

    def _read(self, start: int, end: int) -> bytes:
        self._lines.seek(start)
        return self._lines.read(end - start)

"""The places of a run's waiting tasks, first in and first out, in 24 bytes each."""

from array import array

from rollbook.schemas.topics import Position, Topic


class TaskLine:
    def __init__(self) -> None:
        self._numbers = array("q")  # partition, offset and samples, for each task in turn
        self._head = 0

    def __bool__(self) -> bool:
        return self._head < len(self._numbers)

    def append(self, position: Position, samples: int) -> None:
        self._numbers.extend((position.partition, position.offset, samples))

    def take(self) -> tuple[Position, int]:
        partition, offset, samples = self._numbers[self._head : self._head + 3]
        self._head += 3
        if 2 * self._head >= len(self._numbers):  # seldom enough that moving the rest stays linear
            del self._numbers[: self._head]
            self._head = 0
        return Position(Topic.TASKS, partition, offset), samples

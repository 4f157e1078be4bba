"""Keeps one trainer group within its staleness bound, without sampling what it would have to throw away. Pure.

Everything follows from the trainer's asking for a batch, since only then has it published all that it is going to.
"""

from collections import deque
from collections.abc import Iterable

from rollbook.schemas.events import TasksWanted


class Pace:
    def __init__(self, groups_per_batch: int) -> None:
        self.version = 0  # in service
        self.asked_for = -1  # a batch
        self.asked_under = 0  # a version
        self._size = groups_per_batch
        self._highest_version = 0
        self._stride = 1  # by how much the version rises from one batch to the next
        self._releases: deque[TasksWanted] = deque()

    def serve(self, version: int) -> None:
        self.version, self._highest_version = version, max(version, self._highest_version)

    def ask(self, batch: int) -> None:
        if 0 <= self.asked_for < batch and self.asked_under < self.version:
            self._stride = -((self.asked_under - self.version) // (batch - self.asked_for))
        self.asked_for, self.asked_under = batch, self.version

    @property
    def has_gone_back(self) -> bool:
        """A restored trainer has yet to catch up with where it had asked."""
        return self.version < self.asked_under

    def is_stale(self, oldest_version: int | None, bound: int) -> bool:
        """So are weights that the trainer has gone back on. A version beyond those is one that is not heard of yet."""
        if oldest_version is None:
            return False
        return oldest_version < self.version - bound or self.version < oldest_version <= self._highest_version

    def groups_wanted(self, batches_cut: int, bound: int) -> int:
        """How many may be under way or ready, beyond those in batches."""
        return (self.asked_for + 1 + bound // self._stride - batches_cut) * self._size

    def wanted(self, event: TasksWanted) -> None:
        self._releases.append(event)

    def forget_before(self, task_index: int) -> None:
        while self._releases and self._releases[0].tasks <= task_index:
            self._releases.popleft()

    def can_wait(self, task_indexes: Iterable[int], bound: int) -> bool:
        """Whether these unfinished tasks, taken in order, would fit into the later batches for which they are fresh."""
        for place, index in enumerate(task_indexes):
            oldest = next((each.version for each in self._releases if index < each.tasks), self.version)
            if oldest + bound < self.version + self._stride * (1 + place // self._size):
                return False
        return True

"""Which of a run's tasks may go to the engine workers now. A pure state machine that holds positions, not tasks.

Each run has a window of its own, so no run ever waits for another.
"""

import hashlib
from dataclasses import dataclass

from rollbook.consumers.task_line import TaskLine
from rollbook.schemas.errors import InputError
from rollbook.schemas.events import Pointer, Release, RunOpened, Task, TaskKey, Verdict
from rollbook.schemas.topics import Position


@dataclass(slots=True)
class _Group:
    unjudged: int  # a bit for each sample
    trainable: bool = False


def _digest(key: TaskKey) -> int:
    """It stands for the key, in the same few bytes however long the id is."""
    task_id, epoch = key
    return int.from_bytes(hashlib.blake2b(f"{epoch} {task_id}".encode(), digest_size=15).digest())


def lies_before(position: Position, ends: list[Pointer]) -> bool:
    return any(end.partition == position.partition and position.offset < end.offset for end in ends)


class RunQueue:
    def __init__(self, opened: RunOpened, window: int) -> None:
        """`window` is the number of episodes that may be released and not yet judged."""
        self.opened = opened
        self.sealed_at: list[Pointer] | None = None
        self.released_tasks = 0
        self.released_episodes = 0
        self._window = window
        self._waiting = TaskLine()
        self._admitted: set[int] = set()
        self._released_earlier: set[int] = set()
        self._groups: dict[int, _Group] = {}
        self._outstanding = 0
        self._trained = 0
        self._untrainable: set[int] = set()
        self._largest_batch = 0

    @property
    def is_empty(self) -> bool:
        return not self._waiting

    def recall(self, release: Release) -> None:
        """Take in a release that an earlier scheduler made."""
        self._released_earlier.add(key := _digest(release.task.task_key))
        self._count(key, release.samples)

    def was_released(self, task: Task) -> bool:
        """True once, for the record behind a recalled release."""
        if not self._released_earlier or (key := _digest(task.task_key)) not in self._released_earlier:
            return False
        self._released_earlier.remove(key)
        self._admitted.add(key)
        return True

    def admit(self, task: Task, position: Position) -> None:
        if self.sealed_at is not None and not lies_before(position, self.sealed_at):
            raise InputError(f"run {task.run!r} is sealed")
        if (key := _digest(task.task_key)) in self._admitted:
            epoch = f" in epoch {task.epoch}" if task.epoch else ""
            raise InputError(f"id: run {task.run!r} already has a task {task.task_id!r}{epoch}")
        self._admitted.add(key)
        self._waiting.append(position, task.samples or self.opened.samples)

    def take_due(self) -> list[Position]:
        if self._outstanding > self._window * 3 // 4:  # refilling in bulk keeps reads and transactions few
            return []
        room, due = self._window - self._outstanding, list[Position]()
        while self._waiting and room > 0 and not self._is_too_far_ahead(self.released_tasks + len(due)):
            position, samples = self._waiting.take()
            due.append(position)
            room -= samples
        return due

    def _is_too_far_ahead(self, released: int) -> bool:
        if self.opened.max_ahead is None:
            return False
        # A trainer needs one whole batch to move, and never sees the groups that have nothing to train on.
        return released - self._trained - len(self._untrainable) >= max(self.opened.max_ahead, self._largest_batch)

    def release(self, task: Task) -> Release:
        task = task.model_copy(update={"samples": task.samples or self.opened.samples})
        of_the_run = self.opened.model_dump(include={"run", "seed", "config_json", "policy"})
        release = Release(task=task, task_index=self.released_tasks, **of_the_run)
        self._count(_digest(task.task_key), release.samples)
        return release

    def _count(self, key: int, samples: int) -> None:
        self._groups[key] = _Group((1 << samples) - 1)
        self._outstanding += samples
        self.released_tasks += 1
        self.released_episodes += samples

    def judged(self, verdict: Verdict) -> None:
        key, sample = _digest(verdict.outcome.task_key), verdict.outcome.sample
        group = self._groups.get(key)
        if verdict.revision and verdict.trainable:  # rescued, so the trainer will count its group after all
            self._untrainable.discard(key)
            if group is not None:
                group.trainable = True
        if group is None or sample < 0 or not group.unjudged >> sample & 1:
            return
        group.unjudged ^= 1 << sample
        group.trainable |= verdict.trainable
        self._outstanding -= 1
        if not group.unjudged:
            del self._groups[key]
            if not group.trainable:
                self._untrainable.add(key)

    def subscribed(self, groups_per_batch: int) -> None:
        self._largest_batch = max(self._largest_batch, groups_per_batch)

    def trained(self, groups_so_far: int) -> None:
        self._trained = max(self._trained, groups_so_far)

"""Which of a run's tasks may go to the engine workers now. A pure state machine that holds positions, not tasks.

Each run has a window of its own, so no run ever waits for another.
"""

import hashlib
from collections import Counter
from dataclasses import dataclass

from rollbook.consumers.batching.groups import replacement_for
from rollbook.consumers.run_standing import RunStanding
from rollbook.consumers.scheduling.task_line import TaskLine
from rollbook.schemas.errors import InputError
from rollbook.schemas.events import Pointer, Release, RunOpened, Task, TaskKey, TasksWanted, Verdict
from rollbook.schemas.topics import Position


@dataclass(slots=True)
class _Group:
    released: int  # a bit for each sample
    unjudged: int
    trainable: bool = False
    partition: int | None = None  # once it is dealt
    place: Position | None = None  # of its first release, where it may need replacements


def _digest(key: TaskKey) -> int:
    """It stands for the key, in the same few bytes however long the id is."""
    task_id, epoch = key
    return int.from_bytes(hashlib.blake2b(f"{epoch} {task_id}".encode(), digest_size=15).digest())


def lies_before(position: Position, ends: list[Pointer]) -> bool:
    return any(end.partition == position.partition and position.offset < end.offset for end in ends)


class RunQueue:
    def __init__(self, opened: RunOpened, window: int, standing: RunStanding) -> None:
        """`window` is the number of episodes that may be released and not yet judged."""
        self.opened = opened
        self.sealed_at: list[Pointer] | None = None
        self.released_tasks = 0
        self.unjudged_in = Counter[int]()  # episodes, by partition
        self._counted_episodes = 0  # with the replacements that are due
        self._window = window
        self._standing = standing
        self._waiting = TaskLine()
        self._admitted: set[int] = set()
        self._released_earlier: set[int] = set()
        self._groups: dict[int, _Group] = {}
        self._outstanding = 0
        self._replacements: list[tuple[_Group, int]] = []
        self._trained = Counter[str]()  # groups, by trainer group
        self._passed_over = Counter[str]()
        self._tasks_wanted = 0
        self._untrainable: set[int] = set()

    @property
    def is_empty(self) -> bool:
        """Whether nothing more will be released of the tasks that it has."""
        return not self._waiting and not (self.opened.max_replacements and self._groups)

    @property
    def is_cancelled(self) -> bool:
        return self._standing.is_cancelled

    @property
    def released_episodes(self) -> int:
        return self._counted_episodes - len(self._replacements)

    @property
    def _is_stopped(self) -> bool:
        return self.is_cancelled or self._standing.halt is not None

    def recall(self, release: Release) -> None:
        """Take in a release that an earlier scheduler made. A copy of one changes nothing."""
        key = _digest(release.task.task_key)
        if release.replacement is None:
            if key not in self._released_earlier:
                self._released_earlier.add(key)
                self._count(key, release.samples)
        elif key in self._groups and not self._groups[key].released >> release.replacement & 1:
            self._count_replacement(self._groups[key], release.replacement)

    def dealt(self, release: Release, partition: int) -> None:
        """Its replacements go to the same partition."""
        if (group := self._groups.get(_digest(release.task.task_key))) and group.partition is None:
            group.partition = partition
            self.unjudged_in[partition] += group.unjudged.bit_count()

    def placed(self, release: Release, position: Position) -> None:
        if self.opened.max_replacements and release.replacement is None:
            self._groups[_digest(release.task.task_key)].place = position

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
            if self.opened.collects:  # ranks that share a key may each publish it
                return
            epoch = f" in epoch {task.epoch}" if task.epoch else ""
            raise InputError(f"id: run {task.run!r} already has a task {task.task_id!r}{epoch}")
        self._admitted.add(key)
        self._waiting.append(position, task.samples or self.opened.samples)

    def take_due(self) -> list[Position]:
        is_busy = self._outstanding > self._window * 3 // 4  # refilling in bulk keeps reads and transactions few
        if is_busy or self._is_stopped:
            return []
        room, due = self._window - self._outstanding, list[Position]()
        while self._waiting and room > 0 and not self._is_too_far_ahead(self.released_tasks + len(due)):
            position, samples = self._waiting.take()
            due.append(position)
            room -= samples
        return due

    def take_replacements(self) -> list[tuple[Position, int]]:
        """The place of each one's first release, and its sample."""
        if self._is_stopped:
            return []
        due, self._replacements = self._replacements, []
        return [(group.place, sample) for group, sample in due if group.place is not None]

    def _is_too_far_ahead(self, released: int) -> bool:
        if self._standing.is_paced and released >= self._tasks_wanted:
            return True
        if self.opened.max_ahead is None:
            return False
        # A trainer needs one whole batch to move, and never sees the groups that have nothing to train on.
        unseen = len(self._untrainable)
        trainers = self._trained.keys() | self._passed_over.keys()
        done = max((self._trained[each] + max(unseen, self._passed_over[each]) for each in trainers), default=unseen)
        return released - done >= max(self.opened.max_ahead, self._standing.largest_batch)

    def release(self, task: Task) -> Release:
        task = task.model_copy(update={"samples": task.samples or self.opened.samples})
        of_the_run = self.opened.model_dump(include={"run", "seed", "config_json", "policy"})
        release = Release(task=task, task_index=self.released_tasks, **of_the_run)
        self._count(_digest(task.task_key), release.samples)
        return release

    def _count(self, key: int, samples: int) -> None:
        self._groups[key] = _Group(released=(1 << samples) - 1, unjudged=(1 << samples) - 1)
        self._outstanding += samples
        self.released_tasks += 1
        self._counted_episodes += samples

    def _count_replacement(self, group: _Group, sample: int) -> None:
        group.released |= 1 << sample
        group.unjudged |= 1 << sample
        self._count_unjudged(group, 1)
        self._counted_episodes += 1

    def _count_unjudged(self, group: _Group, change: int) -> None:
        self._outstanding += change
        if group.partition is not None:
            self.unjudged_in[group.partition] += change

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
        self._count_unjudged(group, -1)
        replacement = replacement_for(verdict, self.opened.max_replacements)
        if replacement is not None and not group.released >> replacement & 1:
            self._count_replacement(group, replacement)
            self._replacements.append((group, replacement))
        if not group.unjudged:
            del self._groups[key]
            if not group.trainable:
                self._untrainable.add(key)

    def trained(self, trainer_group: str, groups_so_far: int) -> None:
        self._trained[trainer_group] = max(self._trained[trainer_group], groups_so_far)

    def wanted(self, event: TasksWanted) -> None:
        if self._standing.reopenings or event.passed_over >= self._passed_over[event.group]:  # only a rescue lowers it
            self._passed_over[event.group] = event.passed_over
        self._tasks_wanted = max(self._tasks_wanted, event.tasks)

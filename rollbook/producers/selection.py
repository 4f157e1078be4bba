"""Which of a set's tasks a run gets, in what order, and how often."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from rollbook.producers.task_set import TaskSet
from rollbook.schemas.errors import InputError
from rollbook.schemas.events import Task, TaskKey
from rollbook.schemas.identity import checked_number, short_hash
from rollbook.schemas.rows.native import MAX_EPOCHS
from rollbook.schemas.rows.shapes import split_named

Indexes = NDArray[np.intp]


class Slot(NamedTuple):
    task: int  # its index in the set
    epoch: int


@dataclass(frozen=True)
class Choice:
    limit: int | None = None
    split: str | None = None
    epochs: int = 1
    shuffle: bool = False
    data_seed: int | None = None  # None is the run's own, or else 0 for a shuffle

    def checked(self) -> Self:
        split = split_named(self.split) if isinstance(self.split, str) else None
        if self.split is not None and split is None:
            raise InputError(f"the split must be 'train' or 'eval', not {self.split!r:.60}")
        if not isinstance(self.shuffle, bool):
            raise InputError(f"shuffle must be True or False, not {self.shuffle!r:.60}. Its seed is `data_seed`")
        return replace(
            self,
            limit=None if self.limit is None else checked_number("the limit", self.limit, 1),
            split=split,
            epochs=checked_number("the number of epochs", self.epochs, 1, MAX_EPOCHS),
            data_seed=None if self.data_seed is None else checked_number("the data seed", self.data_seed, 0),
        )

    def seed_in(self, runs_own: int | None) -> int | None:
        """None keeps the source's order."""
        seeds = (self.data_seed, runs_own, 0 if self.shuffle else None)
        return next((seed for seed in seeds if seed is not None), None)


class Selection:
    """The split is taken first, then shuffled, then cut to the limit. Every epoch has those tasks, shuffled anew."""

    def __init__(self, tasks: TaskSet, choice: Choice, data_seed: int | None) -> None:
        self.tasks, self.choice, self.data_seed = tasks, choice, data_seed
        if tasks.has_epochs and choice.epochs > 1:
            raise InputError(f"{tasks.origin.name}: its rows give their own `epoch`, so --epochs cannot repeat them")
        wanted = np.array([choice.split in (None, placement.split) for placement in tasks.placements])
        self.chosen = self._ordered(np.flatnonzero(wanted[np.asarray(tasks.placed)]), 0)[: choice.limit]
        if not len(self.chosen):
            raise InputError(f"{tasks.origin.name}: none of its {len(tasks):,} tasks is in the {choice.split} split")
        self.ranks = np.full(len(tasks), -1)  # each task's place in `chosen`
        self.ranks[self.chosen] = np.arange(len(self.chosen))
        used = np.flatnonzero(np.bincount(np.asarray(tasks.placed)[self.chosen]))
        self.placements = [tasks.placements[each] for each in used]

    def __len__(self) -> int:
        return len(self.chosen) * self.choice.epochs

    def __iter__(self) -> Iterator[Task]:
        return (self.tasks.task(index, epoch) for index, epoch in self.slots())

    def slots(self) -> Iterator[Slot]:
        for epoch in range(self.choice.epochs):
            for index in self._ordered(self.chosen, epoch):
                yield Slot(int(index), epoch)

    def slot_of(self, key: TaskKey) -> Slot | None:
        task_id, epoch = key
        if self.tasks.has_epochs:
            index, epoch = self.tasks.indexes.get(key if epoch else task_id), 0
        else:
            index = self.tasks.indexes.get(task_id)
        is_chosen = index is not None and self.ranks[index] >= 0 and epoch < self.choice.epochs
        return Slot(index or 0, epoch) if is_chosen else None

    def episodes(self, default_samples: int) -> int:
        samples = np.asarray(self.tasks.samples)[self.chosen]
        return int(np.where(samples, samples, default_samples).sum()) * self.choice.epochs

    def lines(self) -> Iterator[bytes]:
        """The routed rows as JSON lines, in pieces."""
        if self.data_seed is None and len(self) == len(self.chosen) == len(self.tasks):
            yield from self.tasks.blocks()
            return
        for index, epoch in self.slots():
            line = self.tasks.line(index)
            yield b'%b, "epoch": %d}\n' % (line[:-2], epoch) if epoch else line

    def _ordered(self, indexes: Indexes, epoch: int) -> Indexes:
        if self.data_seed is None:
            return indexes
        return indexes[np.argsort(_mixed(indexes, int(short_hash("shuffle", self.data_seed, epoch), 16)))]


def _mixed(indexes: Indexes, start: int) -> NDArray[np.uint64]:
    """SplitMix64, which gives no two indexes one value. A library's shuffle may change with its version."""
    values: NDArray[np.uint64] = indexes.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(start)
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    values ^= values >> np.uint64(31)
    return values

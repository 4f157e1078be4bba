"""Which partition of `releases` a task goes to. Pure.

Workers have equally many slots, but need not have equally many partitions, nor be equally fast. Dealt in turn, a run's
window would gather at the slowest, and the rest would stand idle.
"""

from collections import Counter
from collections.abc import Mapping


class Dealer:
    def __init__(self, partitions: int) -> None:
        # A partition that has had no owner yet counts as a worker of its own.
        self._owners: dict[int, str | int] = {partition: partition for partition in range(partitions)}

    def owned(self, partition: int, worker: str) -> None:
        if partition in self._owners:
            self._owners[partition] = worker

    def partition_for(self, task_index: int, unjudged: Mapping[int, int]) -> int:
        """Of the worker with the fewest of the run's `unjudged` episodes, the one with the fewest. Ties go in turn."""
        owners, of_worker = self._owners, Counter[str | int]()
        for partition, owner in owners.items():
            of_worker[owner] += unjudged.get(partition, 0)
        return min(owners, key=lambda at: (of_worker[owners[at]], unjudged.get(at, 0), (at - task_index) % len(owners)))

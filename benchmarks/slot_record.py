"""How many of a model server's slots were at work at each moment, and what follows from that. No I/O."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

DIP = 0.9  # of the slots


class Occupancy(NamedTuple):
    seconds: float
    reloads_counted: float  # as time in which every slot is empty
    reloads_left_out: float
    longest_dip: float  # seconds in a row with less than `DIP` at work, other than those of reloading


@dataclass
class SlotRecord:
    slots: int
    changes: list[tuple[float, int]] = field(default_factory=list)  # from then on, so many. None works in a pause
    reloads: list[tuple[float, float]] = field(default_factory=list)  # the loading itself, not the pause around it
    finishes: list[float] = field(default_factory=list)  # of episodes, in order

    def window(self, episodes: int) -> tuple[float, float]:
        """From the first request until fewer episodes are unfinished than there are slots, released or not."""
        return self.changes[0][0], self.finishes[episodes - self.slots]

    def occupancy(self, episodes: int) -> Occupancy:
        start, end = self.window(episodes)
        worked = dip = longest_dip = 0.0
        for since, until, busy in self._stretches(start, end):
            worked += busy * (until - since) / self.slots
            dip = dip + until - since - self._reloading(since, until) if busy < DIP * self.slots else 0
            longest_dip = max(longest_dip, dip)
        seconds = end - start
        return Occupancy(seconds, worked / seconds, worked / (seconds - self._reloading(start, end)), longest_dip)

    def series(self, step: float = 0.25) -> list[tuple[float, float]]:
        """The mean of the busy slots in each step, from the first request to the last reply."""
        start, end = self.changes[0][0], self.changes[-1][0]
        sums = [0.0] * (int((end - start) / step) + 1)
        for since, until, busy in self._stretches(start, end):
            since, until = (since - start) / step, (until - start) / step
            for index in range(int(since), int(until) + 1):
                sums[index] += busy * (min(until, index + 1) - max(since, index))
        return [(round(index * step, 3), round(mean, 1)) for index, mean in enumerate(sums)]

    def _stretches(self, start: float, end: float) -> Iterator[tuple[float, float, int]]:
        for (since, busy), (until, _) in pairwise([*self.changes, (end, 0)]):
            if max(since, start) < min(until, end):
                yield max(since, start), min(until, end), busy

    def _reloading(self, start: float, end: float) -> float:
        return sum(max(0.0, min(end, until) - max(start, since)) for since, until in self.reloads)

"""The occupancy that a case's settings allow: the same episodes and the real batch plan, in time that is computed.

Nothing takes time but the model, the tools, the update and the reload. What a measurement lacks of this is Rollbook's.
"""

import heapq
import itertools
from collections import deque
from collections.abc import Callable
from functools import partial

from benchmarks.occupancy_cases import NO_TRAINER, SLOTS, Case
from benchmarks.simulated_episodes import SAMPLES
from benchmarks.slot_record import Occupancy, SlotRecord
from rollbook.consumers.batching.plan import BatchPlan
from rollbook.schemas.config import Config
from rollbook.schemas.events import Batch, BatchWanted, RunOpened, TasksWanted, TrainerSubscribed
from tests.support.events import verdict


def ceiling(case: Case) -> Occupancy:
    return _Play(case).record().occupancy(case.episodes)


class _Play:
    def __init__(self, case: Case) -> None:
        self._case = case
        self._record = SlotRecord(SLOTS)
        self._now = self._reloaded_for = 0.0  # the first stands still in a reload, as all work does
        self._agenda: list[tuple[float, int, Callable[[], None]]] = []
        self._order = itertools.count()
        self._version = self._released = self._in_flight = self._busy = 0
        self._episodes = deque[tuple[int, int]]()  # released, and not begun
        self._requests = deque[tuple[float, Callable[[], None]]]()
        subscription = TrainerSubscribed(run="run", group="g", groups_per_batch=case.groups_per_batch)
        self._plan = BatchPlan(subscription)
        self._plan.note(RunOpened.of("run", Config(), samples=SAMPLES, max_staleness=case.max_staleness))
        self._plan.note(subscription)

    def record(self) -> SlotRecord:
        if self._case.trainer == NO_TRAINER:
            self._release(self._case.tasks)
        else:
            self._ask()
        while len(self._record.finishes) <= self._case.episodes - SLOTS:
            self._fill()
            self._now, _, happen = heapq.heappop(self._agenda)
            happen()
        return self._record

    @property
    def _time(self) -> float:
        return self._now + self._reloaded_for

    def _after(self, seconds: float, happen: Callable[[], None]) -> None:
        heapq.heappush(self._agenda, (self._now + seconds, next(self._order), happen))

    def _release(self, tasks: int) -> None:
        for task in range(self._released, min(tasks, self._case.tasks)):
            self._episodes.extend((task, sample) for sample in range(SAMPLES))
            self._released += 1

    def _fill(self) -> None:
        while self._episodes and self._in_flight < self._case.concurrency:
            task, sample = self._episodes.popleft()
            self._in_flight += 1
            finish = partial(self._finish, task, sample, self._version)
            self._request(self._case.lengths.call_seconds(task, sample), finish)
        while self._requests and self._busy < SLOTS:
            self._busy += 1
            self._after(*self._requests.popleft())
        self._record.changes.append((self._time, self._busy))

    def _request(self, calls: list[float], finish: Callable[[], None]) -> None:
        def answered() -> None:
            self._busy -= 1
            if calls[1:]:
                self._after(self._case.tool_seconds, partial(self._request, calls[1:], finish))
            else:
                finish()

        self._requests.append((calls[0], answered))

    def _finish(self, task: int, sample: int, version: int) -> None:
        self._in_flight -= 1
        self._record.finishes.append(self._time)
        if self._case.trainer != NO_TRAINER:
            self._plan.add(verdict(task, sample, samples=SAMPLES, policy_version=version))
            self._cut()

    def _cut(self) -> None:
        for event in self._plan.cut():
            if isinstance(event, TasksWanted):
                self._release(event.tasks)
            elif isinstance(event, Batch):
                self._after(self._case.update_seconds, self._publish)

    def _publish(self) -> None:
        if self._case.reloads:
            self._record.changes.append((began := self._time, 0))
            self._reloaded_for += self._case.reload_seconds
            self._record.reloads.append((began, self._time))
        self._version += 1
        self._plan.pace.serve(self._version)
        self._ask()

    def _ask(self) -> None:
        self._plan.note(BatchWanted(run="run", group="g", batch=self._version))
        self._cut()

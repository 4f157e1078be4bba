"""Cuts one run's verdicts into batches of whole groups, for one trainer group. A pure state machine.

A group is ready when all of its episodes are judged. It keeps its accepted training episodes; every other episode is
recorded as left out. The last batch may be short. Until a group is in a batch, later revisions of its verdicts count,
even after the data has ended.
"""

from collections import defaultdict
from typing import NamedTuple

from rollbook.pins.fingerprints import batch_fingerprint
from rollbook.schemas.events import (
    Batch,
    DataEnded,
    Event,
    Group,
    LeftOut,
    Member,
    RunReleased,
    RunRevalidated,
    TaskKey,
    TrainerSubscribed,
    Verdict,
)


class _Judged(NamedTuple):
    revision: int
    role: Member | LeftOut


class _Ready(NamedTuple):
    task_index: int
    group: Group
    left_out: list[LeftOut]


class BatchPlan:
    def __init__(self, subscription: TrainerSubscribed) -> None:
        self._subscription = subscription
        self._unbatched: dict[TaskKey, dict[int, _Judged]] = defaultdict(dict)  # by task, and then by sample
        self._batched: set[TaskKey] = set()
        self._complete: set[TaskKey] = set()
        self._ready: dict[TaskKey, _Ready] = {}
        self._passed_over: dict[TaskKey, list[LeftOut]] = {}  # with nothing to train on, until that is recorded
        self._recorded_reasons: dict[str, str] = {}  # by episode
        self._batches = 0
        self._groups_so_far = 0
        self._revalidations = 0
        self._last_end: DataEnded | None = None
        self.total_tasks: int | None = None

    @property
    def ended(self) -> bool:
        return self._last_end is not None and self._last_end.revalidations >= self._revalidations

    def recall(self, event: Batch | DataEnded) -> None:
        """Take in what an earlier batcher recorded."""
        self._recorded_reasons.update((episode.episode_id, episode.reason) for episode in event.left_out)
        if isinstance(event, DataEnded):
            self._last_end = event
            return
        for group in event.groups:
            self._batched.add(group.task_key)
            self._complete.add(group.task_key)
            self._unbatched.pop(group.task_key, None)
        self._batches, self._groups_so_far = event.batch + 1, event.groups_so_far

    def note(self, event: Event | None) -> None:
        """Take in one of the run's control events, once."""
        if isinstance(event, RunReleased):
            self.total_tasks = event.tasks
        self._revalidations += isinstance(event, RunRevalidated)

    def add(self, verdict: Verdict) -> None:
        outcome, task = verdict.outcome, verdict.outcome.task_key
        if task in self._batched:
            return
        samples = self._unbatched[task]
        earlier = samples.get(outcome.sample)
        if earlier.revision >= verdict.revision if earlier else task in self._complete:
            return
        samples[outcome.sample] = _Judged(verdict.revision, _role(verdict))
        if len(samples) >= outcome.samples:
            self._complete.add(task)
            self._sort_out(task, outcome.task_index, [samples[sample].role for sample in sorted(samples)])

    def _sort_out(self, task: TaskKey, task_index: int, roles: list[Member | LeftOut]) -> None:
        left_out = [
            role
            for role in roles
            if isinstance(role, LeftOut) and self._recorded_reasons.get(role.episode_id) != role.reason
        ]
        self._ready.pop(task, None)
        self._passed_over.pop(task, None)
        if members := [role for role in roles if isinstance(role, Member)]:
            task_id, epoch = task
            self._ready[task] = _Ready(task_index, Group(task_id=task_id, epoch=epoch, members=members), left_out)
        else:
            self._passed_over[task] = left_out

    def cut(self) -> list[Batch | DataEnded]:
        """Of the groups that are ready, earlier tasks go first."""
        size = self._subscription.groups_per_batch
        at_end = self.total_tasks is not None and len(self._complete) >= self.total_tasks
        count = len(self._ready) if at_end else len(self._ready) // size * size
        taken = sorted(self._ready.values(), key=lambda ready: ready.task_index)[:count]
        events: list[Batch | DataEnded] = [self._batch(taken[start : start + size]) for start in range(0, count, size)]
        if at_end and not self.ended:
            end = DataEnded(
                run=self._subscription.run,
                group=self._subscription.group,
                batches=self._batches,
                left_out=self._take_passed_over(),
                revalidations=self._revalidations,
            )
            self.recall(end)
            events.append(end)
        return events

    def _batch(self, taken: list[_Ready]) -> Batch:
        batch = Batch(
            run=self._subscription.run,
            group=self._subscription.group,
            batch=self._batches,
            groups=[ready.group for ready in taken],
            groups_so_far=self._groups_so_far + len(taken),
            left_out=self._take_passed_over() + [episode for ready in taken for episode in ready.left_out],
            fingerprint=batch_fingerprint(member.fingerprint for ready in taken for member in ready.group.members),
        )
        for ready in taken:
            del self._ready[ready.group.task_key]
        self.recall(batch)
        return batch

    def _take_passed_over(self) -> list[LeftOut]:
        tasks, self._passed_over = self._passed_over, {}
        return [episode for episodes in tasks.values() for episode in episodes]


def _role(verdict: Verdict) -> Member | LeftOut:
    task_id, episode_id = verdict.outcome.task_id, verdict.outcome.episode_id
    if verdict.trainable:
        return Member(episode_id=episode_id, callback=verdict.callback, fingerprint=verdict.fingerprint)
    return LeftOut(task_id=task_id, episode_id=episode_id, reason="eval" if verdict.accepted else "quarantined")

"""Cuts one run's verdicts into batches of whole groups, for one trainer group. A pure state machine.

A group is ready when all of its episodes are judged. It keeps its accepted training episodes; every other episode is
recorded as left out. The last batch may be short.
"""

from collections import defaultdict
from typing import NamedTuple

from rollbook.pins.fingerprints import batch_fingerprint
from rollbook.schemas.events import Batch, DataEnded, Group, LeftOut, Member, TrainerSubscribed, Verdict


class _Ready(NamedTuple):
    task_index: int
    group: Group
    left_out: list[LeftOut]


class BatchPlan:
    def __init__(self, subscription: TrainerSubscribed) -> None:
        self._subscription = subscription
        self._partial: dict[str, dict[int, Verdict]] = defaultdict(dict)
        self._complete: set[str] = set()
        self._ready: list[_Ready] = []
        self._left_out: list[LeftOut] = []
        self._batches = 0
        self._groups_so_far = 0
        self.total_tasks: int | None = None
        self.ended = False

    def recall(self, event: Batch | DataEnded) -> None:
        """Take in what an earlier batcher recorded."""
        if isinstance(event, DataEnded):
            self.ended = True
            return
        self._complete.update(group.task_id for group in event.groups)
        self._complete.update(episode.task_id for episode in event.left_out)
        self._batches, self._groups_so_far = event.batch + 1, event.groups_so_far

    def add(self, verdict: Verdict) -> None:
        outcome = verdict.outcome
        if outcome.task_id in self._complete:
            return
        verdicts = self._partial[outcome.task_id]
        verdicts.setdefault(outcome.sample, verdict)
        if len(verdicts) < outcome.samples:
            return
        del self._partial[outcome.task_id]
        self._complete.add(outcome.task_id)
        ordered = [verdicts[sample] for sample in sorted(verdicts)]
        members = [_member(each) for each in ordered if each.trainable]
        left_out = [_left_out(each) for each in ordered if not each.trainable]
        if members:
            self._ready.append(_Ready(outcome.task_index, Group(task_id=outcome.task_id, members=members), left_out))
        else:
            self._left_out += left_out

    def cut(self) -> list[Batch | DataEnded]:
        """Of the groups that are ready, earlier tasks go first."""
        size = self._subscription.groups_per_batch
        at_end = self.total_tasks is not None and len(self._complete) >= self.total_tasks
        count = len(self._ready) if at_end else len(self._ready) // size * size
        self._ready.sort(key=lambda ready: ready.task_index)
        taken, self._ready = self._ready[:count], self._ready[count:]
        events: list[Batch | DataEnded] = [self._batch(taken[start : start + size]) for start in range(0, count, size)]
        if at_end and not self.ended:
            self.ended = True
            run, group = self._subscription.run, self._subscription.group
            events.append(DataEnded(run=run, group=group, batches=self._batches, left_out=self._left_out))
        return events

    def _batch(self, taken: list[_Ready]) -> Batch:
        batch = Batch(
            run=self._subscription.run,
            group=self._subscription.group,
            batch=self._batches,
            groups=[ready.group for ready in taken],
            groups_so_far=self._groups_so_far + len(taken),
            left_out=self._left_out + [episode for ready in taken for episode in ready.left_out],
            fingerprint=batch_fingerprint(member.fingerprint for ready in taken for member in ready.group.members),
        )
        self._left_out = []
        self.recall(batch)
        return batch


def _member(verdict: Verdict) -> Member:
    return Member(episode_id=verdict.outcome.episode_id, callback=verdict.callback, fingerprint=verdict.fingerprint)


def _left_out(verdict: Verdict) -> LeftOut:
    reason = "eval" if verdict.accepted else "quarantined"
    return LeftOut(task_id=verdict.outcome.task_id, episode_id=verdict.outcome.episode_id, reason=reason)

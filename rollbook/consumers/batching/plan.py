"""Cuts one run's verdicts into batches of whole groups, for one trainer group. A pure state machine.

A group is ready when all of its episodes are judged and some are to be served. Every other episode is recorded as left
out. The last batch may be short. Until a group is in a batch, later revisions of its verdicts count, even after the
data has ended. A cancelled run's data ends with the groups that are ready, so it needs no server to end.
"""

from rollbook.consumers.batching.failures import FailureCount
from rollbook.consumers.batching.groups import Sorted, TaskVerdicts
from rollbook.consumers.batching.pace import Pace
from rollbook.consumers.run_standing import RunStanding
from rollbook.pins.fingerprints import batch_fingerprint
from rollbook.schemas.events import (
    Batch,
    BatchWanted,
    DataEnded,
    Event,
    LeftOut,
    Resumed,
    RunReleased,
    RunRevalidated,
    TaskKey,
    TasksWanted,
    TrainerSubscribed,
    Verdict,
)

Planned = Batch | DataEnded | TasksWanted


class _Complete:
    """A set of task indexes, which takes room only for those that came out of turn."""

    def __init__(self) -> None:
        self.first_missing = 0
        self._later: set[int] = set()

    def __len__(self) -> int:
        return self.first_missing + len(self._later)

    def __contains__(self, index: int) -> bool:
        return index < self.first_missing or index in self._later

    def add(self, index: int) -> None:
        if index not in self:
            self._later.add(index)
        while self.first_missing in self._later:
            self._later.remove(self.first_missing)
            self.first_missing += 1


class BatchPlan:
    def __init__(self, subscription: TrainerSubscribed) -> None:
        self.standing = RunStanding()
        self.pace = Pace(subscription.groups_per_batch)
        self.total_tasks: int | None = None
        self._subscription = subscription
        self._names = {"run": subscription.run, "group": subscription.group}
        self._failures = FailureCount()
        self._failures_are_excused = False
        self._complete = _Complete()
        # By task index:
        self._open: dict[int, TaskVerdicts] = {}  # until nothing more can come of it
        self._ready: dict[int, Sorted] = {}
        self._passed_over: dict[int, Sorted] = {}  # with nothing to train on, until that is recorded
        # What is recorded:
        self._batched_earlier: set[TaskKey] = set()
        self._reasons: dict[str, str] = {}  # by episode, where its task may be sorted again
        self._batches = self._groups_so_far = 0
        self._last_end: DataEnded | None = None
        self._last_wanted = TasksWanted(**self._names, passed_over=0, tasks=0, version=0)

    @property
    def ended(self) -> bool:
        if self.standing.pruned is not None:
            return True
        return self._last_end is not None and self._last_end.revalidations >= self.standing.reopenings

    @property
    def _bound(self) -> int | None:
        return self.standing.staleness_bound(self._subscription)

    def recall(self, event: Planned) -> None:
        """Take in what an earlier batcher recorded."""
        if self._is_a_copy(event):
            return
        if isinstance(event, Batch):
            self._batched_earlier.update(group.task_key for group in event.groups)
        if not isinstance(event, TasksWanted):
            self._reasons.update((episode.episode_id, episode.reason) for episode in event.left_out)
        self._recorded(event)

    def _is_a_copy(self, event: Planned) -> bool:
        """Of an older record. Those of one kind never go back."""
        if isinstance(event, Batch):
            return event.batch < self._batches
        if isinstance(event, DataEnded):
            return self._last_end is not None and event.revalidations <= self._last_end.revalidations
        return event.tasks < self._last_wanted.tasks

    def _recorded(self, event: Planned) -> Planned:
        if isinstance(event, Batch):
            self._batches, self._groups_so_far = event.batch + 1, event.groups_so_far
        elif isinstance(event, DataEnded):
            self._last_end = event
        else:
            self._last_wanted = event
            self.pace.wanted(event)
        self.pace.forget_before(self._complete.first_missing)
        return event

    def note(self, event: Event | None) -> None:
        """Take in one of the run's control events, once."""
        self.standing.note(event)
        if isinstance(event, RunReleased):
            self.total_tasks = event.tasks
        elif isinstance(event, BatchWanted) and event.group == self._subscription.group:
            self.pace.ask(event.batch)
        elif isinstance(event, RunRevalidated):
            self._failures_are_excused |= event.accepted > 0
        elif isinstance(event, Resumed) and self.total_tasks is not None:
            self._failures_are_excused = True

    def add(self, verdict: Verdict) -> None:
        index, opened = verdict.outcome.task_index, self.standing.opened
        self._failures.add(verdict, self.standing.is_paced)
        if verdict.outcome.task_key in self._batched_earlier:
            return self._complete.add(index)
        if index not in self._open and index not in self._complete:
            self._open[index] = TaskVerdicts(verdict, opened.max_replacements if opened else 0)
        if (task := self._open.get(index)) is not None and task.add(verdict) and task.is_complete:
            self._complete.add(index)
            result = task.sorted_for(self._subscription)
            was_stale = any(self._reasons.get(member.episode_id) == "stale" for member in result.members)
            self._file(index, result.dropped("stale") if was_stale else result)

    def _file(self, index: int, result: Sorted) -> None:
        self._ready.pop(index, None)
        self._passed_over.pop(index, None)
        news = [(each, reason) for each, reason in result.left_out if self._reasons.get(each.episode_id) != reason]
        (self._ready if result.members else self._passed_over)[index] = result._replace(left_out=news)

    def cut_settled(self) -> list[Planned]:
        """The batches that no verdict still to be read can change, for one who is behind on the log."""
        return [] if self._bound is not None else self._cut_batches(in_task_order=True, is_last=self._is_all_judged)

    def cut(self) -> list[Planned]:
        if self.ended:
            return []
        if self.standing.is_cancelled:
            events = self._cut_batches(in_task_order=False, is_last=True)
            return events if self._ready else [*events, self._end(None)]
        events = self._cut_batches(in_task_order=self._subscription.order == "task", is_last=self._is_all_judged)
        events += self._tasks_wanted()
        if self._is_all_judged and not self._ready:
            rate = self.standing.opened.max_failure_rate if self.standing.opened else 1
            events.append(self._end(None if self._failures_are_excused else self._failures.cause(rate)))
        elif self.standing.halt is not None and not self._is_all_judged and self._is_awaited:
            events.append(self._end(self.standing.halt))
        return events

    @property
    def _is_all_judged(self) -> bool:
        return self.total_tasks is not None and len(self._complete) >= self.total_tasks

    @property
    def _is_awaited(self) -> bool:
        """Whether the next batch may be cut as soon as it is ready."""
        return self._bound is None or self.pace.asked_for >= self._batches

    def _cut_batches(self, in_task_order: bool, is_last: bool) -> list[Planned]:
        """`is_last` if no more groups will become ready."""
        size, bound, pace, batches = self._subscription.groups_per_batch, self._bound, self.pace, list[Planned]()
        if bound is not None:
            if pace.has_gone_back or not self._is_awaited:
                return []
            for index, result in [*self._ready.items()]:
                if any(pace.is_stale(member.version, bound) for member in result.members):
                    self._file(index, result.dropped("stale"))
        if len(self._ready) < size and not is_last:
            return []
        line = sorted(index for index in self._ready if not in_task_order or index < self._complete.first_missing)
        for start in range(0, len(line), size):
            taken = line[start : start + size]
            if not self._may_take(taken, is_last):
                break
            batches.append(self._batch(taken, in_task_order))
        return batches

    def _may_take(self, taken: list[int], is_last: bool) -> bool:
        """A slow group is waited for rather than left to go stale, which would favour short episodes."""
        if len(taken) < self._subscription.groups_per_batch and not is_last:
            return False
        if (bound := self._bound) is None:
            return True
        overtaken = (index for index in range(self._complete.first_missing, taken[-1]) if index not in self._complete)
        return self._is_awaited and (is_last or self.pace.can_wait(overtaken, bound))

    def _batch(self, taken: list[int], in_task_order: bool) -> Planned:
        passed = sorted(index for index in self._passed_over if not in_task_order or index < taken[-1])
        groups = [self._open[index].as_group(self._ready[index]) for index in taken]
        results = [*map(self._passed_over.__getitem__, passed), *map(self._ready.__getitem__, taken)]
        sound = [each for result in results for each in (*result.members, *(each for each, _ in result.left_out))]
        rewards = [each.reward for each in sound if each.flaw is None and each.reward is not None]
        batch = Batch(
            **self._names,
            batch=self._batches,
            groups=groups,
            groups_so_far=self._groups_so_far + len(taken),
            left_out=self._close([*passed, *taken]),
            fingerprint=batch_fingerprint(member.fingerprint for group in groups for member in group.members),
            policy_version=None if self._bound is None else self.pace.version,
            mean_reward=sum(rewards) / len(rewards) if rewards else None,  # fmean raises on overflow
        )
        return self._recorded(batch)

    def _close(self, indexes: list[int]) -> list[LeftOut]:
        """Gives what they leave out, to be recorded."""
        left_out = []
        for index in indexes:
            task, is_served = self._open[index], index in self._ready
            left_out += (own := task.as_left_out((self._ready if is_served else self._passed_over).pop(index)))
            if is_served or not task.may_be_rescued:
                del self._open[index]
            else:
                self._reasons.update((episode.episode_id, episode.reason) for episode in own)
        return left_out

    def _end(self, failure: str | None) -> Planned:
        left_out, revalidations = self._close(sorted(self._passed_over)), self.standing.reopenings
        return self._recorded(
            DataEnded(
                **self._names, batches=self._batches, left_out=left_out, revalidations=revalidations, failure=failure
            )
        )

    def _tasks_wanted(self) -> list[Planned]:
        bound, opened, last = self._bound, self.standing.opened, self._last_wanted
        if opened is None or self.total_tasks is not None or (bound is None and opened.max_ahead is None):
            return []
        done_with, tasks = len(self._complete) - len(self._ready), last.tasks
        if bound is not None and self.pace.asked_for >= 0 and not self.pace.has_gone_back:
            tasks = max(tasks, done_with + self.pace.groups_wanted(self._batches, bound))
        if (tasks, passed_over := done_with - self._groups_so_far) == (last.tasks, last.passed_over):
            return []
        wanted = TasksWanted(**self._names, passed_over=passed_over, tasks=tasks, version=self.pace.asked_under)
        return [self._recorded(wanted)]

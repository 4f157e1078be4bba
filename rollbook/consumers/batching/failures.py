"""When a run's episodes count as mostly failing. Pure.

An episode has failed if it did not complete, or if its tokens or logprobs are unsound. What pins or a user's gate
quarantine may be rescued, so it counts only under a staleness bound, where it would be too old by then.
"""

from collections import Counter
from itertools import accumulate
from typing import NamedTuple

from rollbook.pins.findings import code_of, is_unsound
from rollbook.schemas.events import CANCELLED, Verdict

# Stretches are in task order, and what is not judged yet counts as sound. Failures often come much sooner than answers,
# so the latest verdicts would make a few bad rows look like an outage.
MOSTLY_FAILING_TASKS = 64
WHOLLY_FAILING_TASKS = 16
FEWEST_AT_THE_END = 8

_TASKS_KEPT = 2048
_CAUSE_LENGTH = 500
_ROUNDING = 1e-9


class _Failure(NamedTuple):
    kind: str
    text: str


def _counts(verdict: Verdict) -> bool:
    outcome = verdict.outcome
    return verdict.revision == 0 and outcome.sample < outcome.samples and outcome.end_reason != CANCELLED


def _failure_in(verdict: Verdict, is_paced: bool) -> _Failure | None:
    if (finding := next((each for each in verdict.findings if is_paced or is_unsound(each)), None)) is None:
        return None
    outcome = verdict.outcome
    if outcome.status == "COMPLETED":
        return _Failure(code_of(finding), finding[:_CAUSE_LENGTH])
    return _Failure(outcome.end_reason, ": ".join(filter(None, (outcome.end_reason, outcome.error)))[:_CAUSE_LENGTH])


class _Causes:
    def __init__(self) -> None:
        self.kinds = Counter[str]()
        self._examples: dict[str, str] = {}

    def add(self, failure: _Failure) -> None:
        self.kinds[failure.kind] += 1
        self._examples[failure.kind] = failure.text

    def commonest(self) -> str:
        return self._examples[self.kinds.most_common(1)[0][0]]


class FailureWatch:
    """For a run that is under way."""

    def __init__(self, rate: float) -> None:
        self._rate = rate
        self._shares: dict[int, float] = {}  # by task index: the part of its episodes that has failed
        self._failures: dict[int, _Failure] = {}
        self._samples = Counter[int]()  # a bit for each that has failed

    def forget(self) -> None:
        self._shares, self._failures, self._samples = {}, {}, Counter()

    def add(self, verdict: Verdict, is_paced: bool = False) -> str | None:
        """The cause for which the run must now halt."""
        if self._rate >= 1 or not _counts(verdict) or (failure := _failure_in(verdict, is_paced)) is None:
            return None
        index = verdict.outcome.task_index
        self._samples[index] |= 1 << max(verdict.outcome.sample, 0)
        self._shares[index] = self._samples[index].bit_count() / verdict.outcome.samples
        self._failures[index] = failure
        if len(self._shares) > _TASKS_KEPT:
            oldest = next(iter(self._shares))
            del self._shares[oldest], self._failures[oldest], self._samples[oldest]
        share, tasks = self._worst(index, WHOLLY_FAILING_TASKS)
        if share < 1 - _ROUNDING:
            share, tasks = self._worst(index, MOSTLY_FAILING_TASKS)
            if share <= self._rate + _ROUNDING:
                return None
        causes, failing = _Causes(), [task for task in tasks if task in self._failures]
        for task in failing:
            causes.add(self._failures[task])
        span = failing[-1] - failing[0] + 1
        share *= len(tasks) / span
        amount = "all" if share > 1 - _ROUNDING else f"{share:.0%} of"
        return f"{amount} the episodes of {span} tasks in a row failed, mostly with {causes.commonest()}"

    def _worst(self, index: int, length: int) -> tuple[float, range]:
        """Of the stretches of tasks that hold this one."""
        around = range(index - length + 1, index + length)
        sums = [*accumulate((self._shares.get(task, 0) for task in around), initial=0.0)]
        failed, start = max((sums[start + length] - sums[start], start) for start in range(length))
        return failed / length, around[start : start + length]


class FailureCount:
    """For a run that ends before a watch could halt it."""

    def __init__(self) -> None:
        self._episodes = self._made_good = 0
        self._causes = _Causes()
        self._failed: set[int] = set()  # hashes of their ids, so that a verdict's copy is no second failure

    def add(self, verdict: Verdict, is_paced: bool) -> None:
        if verdict.revision == 0 and hash(verdict.outcome.episode_id) in self._failed:
            return
        if _counts(verdict):
            self._episodes += 1
            if failure := _failure_in(verdict, is_paced):
                self._failed.add(hash(verdict.outcome.episode_id))
                self._causes.add(failure)
        elif verdict.revision == 0:
            self._made_good += verdict.accepted

    def cause(self, rate: float) -> str | None:
        failed = self._causes.kinds.total() - self._made_good
        if failed < FEWEST_AT_THE_END or failed <= rate * self._episodes:
            return None
        return f"{failed} of its {self._episodes} episodes failed, mostly with {self._causes.commonest()}"

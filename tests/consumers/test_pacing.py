"""A scheduler's queue, a batcher's plan and a trainer, played against each other with random timing."""

import random
import tracemalloc
from collections import Counter

import pytest

from rollbook.consumers.batching.failures import FailureWatch
from rollbook.consumers.batching.plan import BatchPlan
from rollbook.consumers.peeking import is_plainly_a_first_verdict
from rollbook.consumers.run_standing import RunStanding
from rollbook.consumers.scheduling.run_queue import RunQueue
from rollbook.schemas import codec
from rollbook.schemas.config import Config
from rollbook.schemas.events import (
    Batch,
    BatchWanted,
    DataEnded,
    RunOpened,
    RunReleased,
    TasksWanted,
    TrainerSubscribed,
    Verdict,
)
from rollbook.schemas.topics import Position
from tests.support.events import task, verdict

TASKS, SAMPLES = 30, 2
FAILED = {"findings": ["ADM1:status_not_completed"], "status": "ERROR", "end_reason": "model_error", "reward": None}


class Play:
    """`data` decides how episodes turn out, and `timing` when they do and when the batcher starts afresh."""

    def __init__(self, data, timing, opened, subscription):
        self._data, self._timing, self._subscription = data, timing, subscription
        self._plan, standing = BatchPlan(subscription), RunStanding()
        self._queue = RunQueue(opened, timing.choice([2, 16, 1000]), standing)
        self._running, self._heard, self.recorded, self.version = [], [], [], 0
        for index in range(TASKS):
            self._queue.admit(task(f"t{index}"), Position("tasks", 0, index))
        for event in (opened, subscription):
            standing.note(event)
            self._hear(event)

    def _hear(self, event):
        self._heard.append(event)
        self._tell(event)

    def _tell(self, event):
        if isinstance(event, int):
            self._plan.pace.serve(event)
        else:
            (self._plan.add if isinstance(event, Verdict) else self._plan.note)(event)

    def _restart_batcher(self):
        self._plan = BatchPlan(self._subscription)
        for event in self.recorded:
            self._plan.recall(event)
        for event in sorted(self._heard, key=lambda event: isinstance(event, Verdict)):
            self._tell(event)

    def step(self):
        """Whether anything happened."""
        if self._timing.random() < 0.03:
            self._restart_batcher()
        self.recorded += (cut := self._plan.cut())
        for event in cut:
            if isinstance(event, TasksWanted):
                self._queue.wanted(event)
        for position in self._queue.take_due():
            self._queue.placed(self._queue.release(task(f"t{position.offset}")), position)
            self._running += [(position.offset, sample, self.version) for sample in range(SAMPLES)]
        self._running += [(at.offset, sample, self.version) for at, sample in self._queue.take_replacements()]
        if self._queue.is_empty and self._plan.total_tasks is None:
            self._hear(RunReleased(run="run", tasks=TASKS, episodes=self._queue.released_episodes, task_ends=[]))
            return True
        if not self._running:
            return bool(cut)
        index, sample, version = self._running.pop(self._timing.choice([-1, -1, len(self._running) // 2]))
        luck = random.Random(f"{self._data} {index} {sample}")
        outcome = FAILED if luck.random() < 0.2 else {"reward": luck.randrange(3)}
        judged = verdict(index, sample, samples=SAMPLES, policy_version=version, **outcome)
        self._queue.judged(judged)
        self._hear(judged)
        return True

    def batches(self, stride):
        for index in range(TASKS + 1):
            self._hear(BatchWanted(run="run", group="g", batch=index))
            while len(served := [each for each in self.recorded if isinstance(each, Batch | DataEnded)]) <= index:
                assert self.step(), "deadlock"
            if isinstance(served[index], DataEnded):
                return
            yield served[index]
            for _ in range(self._timing.choice([0, 3, 50])):
                self.step()
            self._queue.trained("g", served[index].groups_so_far)
            self.version += stride
            self._hear(self.version)

    @property
    def verdicts(self):
        return {each.outcome.episode_id: each.outcome for each in self._heard if isinstance(each, Verdict)}


def settings(rng, **fixed):
    bounds = {"max_staleness": rng.choice([None, 0, 1, 3]), "max_ahead": rng.choice([None, None, 1, 7])}
    opened = RunOpened.of("run", Config(), samples=SAMPLES, max_replacements=rng.randrange(3), **bounds)
    rules = {"order": rng.choice(["task", "completion"]), "on_failure": rng.choice(["keep", "drop"])}
    rules |= {"drop_zero_variance": rng.random() < 0.5, "groups_per_batch": rng.randint(1, 4)}
    return opened, TrainerSubscribed(run="run", group="g", **rules | fixed)


@pytest.mark.parametrize("seed", range(120))
def test_no_setting_deadlocks_and_nothing_is_stale_sampled_in_vain_or_unaccounted_for(seed):
    rng = random.Random(seed)
    opened, subscription = settings(rng)
    play, stride, served, sizes = Play(seed, rng, opened, subscription), rng.choice([0, 1, 1, 1, 2]), [], []
    for batch in play.batches(stride):
        sizes.append(len(batch.groups))
        served += (members := [member.episode_id for group in batch.groups for member in group.members])
        if opened.max_staleness is not None:
            assert play.version - min(play.verdicts[each].policy_version for each in members) <= opened.max_staleness
    left_out = [each for event in play.recorded if not isinstance(event, TasksWanted) for each in event.left_out]
    assert sorted(served + [each.episode_id for each in left_out]) == sorted(play.verdicts)
    assert {*sizes[:-1]} == {subscription.groups_per_batch}
    stale = [play.verdicts[each.episode_id].policy_version for each in left_out if each.reason == "stale"]
    assert {*stale} <= ({0} if stride > 1 else set())  # a larger stride is known only from the second batch on
    sizes = Counter(outcome.task_id for outcome in play.verdicts.values())
    assert len(sizes) == TASKS and max(sizes.values()) <= SAMPLES * (1 + opened.max_replacements)


@pytest.mark.parametrize("seed", range(30))
def test_task_order_gives_the_same_batches_whatever_the_timing(seed):
    def batches(timing, order):
        play = Play(seed, random.Random(timing), *settings(random.Random(seed), order=order))
        return [(batch.fingerprint, batch.left_out, batch.mean_reward) for batch in play.batches(stride=1)]

    assert batches(1, "task") == batches(2, "task") == batches(3, "task")


def test_a_long_backlog_is_cut_as_it_is_read_in_memory_that_does_not_grow():
    plan, held = BatchPlan(TrainerSubscribed(run="run", group="g", groups_per_batch=4, drop_zero_variance=True)), []
    tracemalloc.start()
    try:
        for index in range(4000):
            for sample in range(2):
                plan.add(verdict(index ^ 1, sample, samples=2, reward=sample * (index % 3)))
            plan.cut_settled()
            held += [tracemalloc.get_traced_memory()[0]] if index in (999, 3999) else []
    finally:
        tracemalloc.stop()
    assert held[1] - held[0] < 30_000


@pytest.mark.parametrize("revision", [0, 1, 64, 128, 2**14])
@pytest.mark.parametrize("skipped", [[], ["G6"]])
def test_no_revision_passes_for_a_first_verdict_undecoded(revision, skipped):
    encoded = codec.encode(verdict().model_copy(update={"revision": revision, "skipped": skipped}))
    assert is_plainly_a_first_verdict(encoded) == (not revision and not skipped)


def test_no_reward_is_too_large_to_be_batched():
    plan = BatchPlan(TrainerSubscribed(run="run", group="g", groups_per_batch=1, drop_zero_variance=True))
    for sample, reward in enumerate([1e308, 1e308, -1e308]):
        plan.add(verdict(0, sample, samples=3, reward=reward))
    assert [len(batch.groups[0].members) for batch in plan.cut()] == [3]


def halts(indexes, samples=1, rate=0.5, **outcome):
    watch = FailureWatch(rate)
    failures = (verdict(index, n, samples=samples, **FAILED | outcome) for index in indexes for n in range(samples))
    return next(filter(None, map(watch.add, failures)), None)


def test_a_run_halts_on_a_stretch_of_failures_and_not_on_scattered_or_rescuable_ones():
    assert halts(range(15), samples=64) is None
    assert "all the episodes of 16 tasks" in halts([*range(100, 108), *range(115, 107, -1)], samples=3)
    assert halts(range(0, 5000, 2)) is None
    assert "62% of the episodes of 53 tasks" in halts([index for index in range(100) if index % 5 < 3])
    assert halts(range(100), rate=1) is None
    assert halts(range(100), findings=["G2:system_prompt_hash_not_approved"], status="COMPLETED") is None

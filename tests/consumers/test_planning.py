"""The pure parts of the consumers."""

import asyncio
import random
import tracemalloc

import pytest

from rollbook.consumers.attempts.slots import FairSlots
from rollbook.consumers.attempts.watermark import Watermark, bookmark_in
from rollbook.consumers.batching.plan import BatchPlan
from rollbook.consumers.run_standing import RunStanding
from rollbook.consumers.scheduling.run_queue import RunQueue
from rollbook.infra.log.base import Progress
from rollbook.schemas.config import Config
from rollbook.schemas.errors import InputError
from rollbook.schemas.events import Batch, DataEnded, Pointer, RunOpened, RunRevalidated, TrainerSubscribed
from rollbook.schemas.topics import Position
from tests.support.events import task, verdict


def queue_of(tasks, window=100, standing=None, **settings):
    queue = RunQueue(RunOpened.of("run", Config(), **settings), window, standing or RunStanding())
    for number in range(tasks):
        queue.admit(task(f"t{number}"), Position("tasks", 0, number))
    return queue


def release(queue):
    return [queue.release(task(f"t{position.offset}")).task_index for position in queue.take_due()]


def test_a_run_is_released_in_order_a_window_at_a_time():
    queue = queue_of(10, window=8, samples=2)
    assert (release(queue), release(queue)) == ([0, 1, 2, 3], [])
    for sample in (0, 0, 0):
        queue.judged(verdict(0, sample))
    assert release(queue) == []
    queue.judged(verdict(0, 1))
    assert release(queue) == [4]


def test_a_task_larger_than_the_window_is_still_released():
    assert release(queue_of(2, window=2, samples=50)) == [0]


def test_max_ahead_waits_for_the_trainer_but_never_deadlocks_it():
    queue = queue_of(20, standing=(standing := RunStanding()), max_ahead=2)
    assert release(queue) == [0, 1]
    queue.judged(verdict(0))
    assert release(queue) == []
    standing.note(TrainerSubscribed(run="run", group="g", groups_per_batch=3))
    assert release(queue) == [2]
    queue.judged(verdict(1, findings=["ADM4:no_traces"]))
    queue.judged(verdict(2, split="eval"))
    assert release(queue) == [3, 4]
    queue.trained("g", groups_so_far=3)
    assert release(queue) == [5, 6, 7]


def rescued(*place, **changes):
    return verdict(*place, **changes).model_copy(update={"revision": 1})


def test_a_rescued_group_counts_against_max_ahead_once():
    queue = queue_of(20, max_ahead=2, samples=2)
    assert release(queue) == [0, 1]
    for place in [(0, 0), (0, 1), (1, 0)]:
        queue.judged(verdict(*place, findings=["X:y"]))
    assert release(queue) == [2]
    for each in [rescued(0, 0), rescued(0, 1), rescued(1, 0), verdict(1, 1, findings=["X:y"])]:
        queue.judged(each)
    assert release(queue) == []
    queue.trained("g", groups_so_far=2)
    assert release(queue) == [3]


def test_repeated_ids_and_tasks_after_the_seal_are_refused():
    queue = queue_of(1)
    queue.sealed_at = [Pointer(partition=0, offset=3)]
    with pytest.raises(InputError, match="already has a task 't0'"):
        queue.admit(task("t0"), Position("tasks", 0, 1))
    queue.admit(task("in time"), Position("tasks", 0, 2))
    with pytest.raises(InputError, match="is sealed"):
        queue.admit(task("late"), Position("tasks", 0, 3))


def test_an_id_comes_once_in_each_epoch_also_for_a_scheduler_that_takes_over():
    first, second, third = (task("t0").model_copy(update={"epoch": epoch}) for epoch in range(3))
    earlier, queue = queue_of(0), queue_of(0, window=2)
    for released in (first, second):
        queue.recall(earlier.release(released))
    assert [*map(queue.was_released, (third, second, first, second))] == [False, True, True, False]
    with pytest.raises(InputError, match="already has a task 't0' in epoch 1"):
        queue.admit(second, Position("tasks", 0, 2))
    queue.admit(third, Position("tasks", 0, 3))
    queue.judged(verdict(0, epoch=2))
    assert queue.take_due() == []
    queue.judged(verdict(0, epoch=1))
    assert queue.take_due() == [Position("tasks", 0, 3)]


def test_a_waiting_task_costs_little_memory_however_long_its_id_and_prompt():
    queue, long = queue_of(0), task(prompt="?" * 10_000)
    tracemalloc.start()
    try:
        for number in range(2000):
            queue.admit(long.model_copy(update={"task_id": f"{number:0900}"}), Position("tasks", 0, number))
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held < 2000 * 200


@pytest.mark.parametrize("seed", range(30))
def test_every_episode_is_batched_or_left_out_once_whatever_the_order_and_the_restarts(seed):
    rng = random.Random(seed)
    subscription = TrainerSubscribed(run="run", group="g", groups_per_batch=rng.randint(1, 4))
    tasks = rng.randint(0, 12)
    verdicts = [
        verdict(
            index, sample, findings=rng.choice([[], [], ["X:y"]]), samples=3, split="train" if index % 5 else "eval"
        )
        for index in range(tasks)
        for sample in range(3)
    ]
    arriving = rng.sample(verdicts * 2, len(verdicts) * 2)
    recorded, plan = [], BatchPlan(subscription)
    for count, arrived in enumerate(arriving):
        if rng.random() < 0.1:
            plan = BatchPlan(subscription)
            for event in recorded:
                plan.recall(event)
            for earlier in arriving[:count]:
                plan.add(earlier)
        plan.add(arrived)
        recorded += plan.cut()
    plan.total_tasks = tasks
    *batches, end = recorded + plan.cut() + plan.cut()

    assert isinstance(end, DataEnded) and all(isinstance(batch, Batch) for batch in batches)
    assert [batch.batch for batch in batches] == list(range(len(batches)))
    assert all(len(batch.groups) == subscription.groups_per_batch for batch in batches[:-1])
    groups = [group for batch in batches for group in batch.groups]
    assert len({group.task_id for group in groups}) == len(groups)
    served = [member.episode_id for group in groups for member in group.members]
    left_out = [episode.episode_id for event in [*batches, end] for episode in event.left_out]
    sound = [each.outcome.episode_id for each in verdicts if not each.findings and each.outcome.split == "train"]
    assert sorted(served) == sorted(sound)
    assert sorted(served + left_out) == sorted(each.outcome.episode_id for each in verdicts)


@pytest.mark.parametrize("seed", range(30))
def test_a_rescued_group_is_batched_once_whenever_it_is_rescued_and_whatever_the_restarts(seed):
    rng = random.Random(seed)
    subscription = TrainerSubscribed(run="run", group="g", groups_per_batch=rng.randint(1, 3))
    sound = {(task, sample): rng.random() < 0.3 for task in range(8) for sample in range(2)}
    unjudged, quarantined = rng.sample(sorted(sound), len(sound)), set()
    history, recorded, expected, plan = [], [], {}, None
    while unjudged or quarantined:
        if unjudged and (not quarantined or rng.random() < 0.85):
            place = unjudged.pop()
            news = [verdict(*place, findings=[] if sound[place] else ["X:y"], samples=2)]
            quarantined |= set() if sound[place] else {place}
        else:
            task = rng.choice(sorted(quarantined))[0]
            places = sorted(place for place in quarantined if place[0] == task)
            news = [*(rescued(*place, samples=2) for place in places), RunRevalidated(run="run", accepted=len(places))]
            quarantined -= set(places)
        history += news
        if plan is None or rng.random() < 0.3:
            plan, news = BatchPlan(subscription), history
            plan.total_tasks = 8
            for event in recorded:
                plan.recall(event)
        for event in news:
            (plan.note if isinstance(event, RunRevalidated) else plan.add)(event)
        recorded += (cut := plan.cut())
        assert plan.ended == (not unjudged) and plan.cut() == []
        for group in (group for event in cut if isinstance(event, Batch) for group in event.groups):
            task = int(group.task_id[1:])
            assert task not in expected
            expected[task] = [verdict(task, n).outcome.episode_id for n in range(2) if (task, n) not in quarantined]
            assert [member.episode_id for member in group.members] == expected[task]

    assert sorted(expected) == list(range(8))
    assert [event.batch for event in recorded if isinstance(event, Batch)] == list(range(recorded[-1].batches))
    left_out = [episode.episode_id for event in recorded for episode in event.left_out]
    assert len(left_out) == len(set(left_out)) and len({*left_out}.union(*expected.values())) == 16


@pytest.mark.parametrize("seed", range(30))
def test_an_owner_always_finds_the_callbacks_of_the_releases_that_it_reads_again(seed):
    rng = random.Random(seed)
    callbacks, progress, releases = [], Progress(0), 0
    for _ in range(8):
        ends = {"attempts": 0, "callbacks": len(callbacks)}
        watermark, known = Watermark(progress, releases, ends), set(callbacks[bookmark_in(progress)["callbacks"] :])
        running = []
        assert set(range(progress.offset)) <= set(callbacks)
        for _ in range(rng.randint(0, 25)):
            if running and rng.random() < 0.45:
                offset = running.pop(rng.randrange(len(running)))
                if offset not in known:
                    callbacks.append(offset)
                    watermark.wrote([Position("callbacks", 0, len(callbacks) - 1)])
                watermark.finished(offset)
                progress = watermark.progress()
            else:
                running.append(watermark.read_up_to)
                watermark.started(watermark.read_up_to)
                watermark.read_up_to += 1
                releases = max(releases, watermark.read_up_to)
    assert len(callbacks) == len(set(callbacks))


def test_the_bookmark_moves_on_once_inherited_work_is_done():
    watermark = Watermark(Progress(0, "someone else's note"), 1, {"attempts": 5, "callbacks": 9})
    assert bookmark_in(watermark.progress()) == {"attempts": 0, "callbacks": 0}
    watermark.read_up_to = 1
    assert bookmark_in(watermark.progress()) == {"attempts": 5, "callbacks": 9}


async def test_runs_take_turns_at_the_slots_and_a_cancelled_waiter_costs_none():
    slots, order, go = FairSlots(1), [], asyncio.Event()

    async def episode(run, rank):
        async with slots.taken(run, rank):
            order.append(f"{run}{rank}")
            await go.wait()

    asked = [("big", 0), ("big", 3), ("big", 2), ("big", 1), ("gone", 0), ("small", 0), ("small", 1)]
    tasks = [asyncio.create_task(episode(*each)) for each in asked]
    await asyncio.sleep(0)
    tasks.pop(4).cancel()
    go.set()
    await asyncio.gather(*tasks)
    assert order == ["big0", "small0", "big1", "small1", "big2", "big3"]

"""`cancel`. Roles run in this process, so that each test chooses which of them are up."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing

import pytest

import rollbook
from rollbook.consumers.batching.failures import FailureCount, FailureWatch
from rollbook.consumers.batching.plan import BatchPlan
from rollbook.consumers.policies.state import PolicyState
from rollbook.infra.log.base import Entry
from rollbook.producers.receiver.desk import Desk
from rollbook.producers.receiver.roll import Conflict
from rollbook.producers.steering import cancel
from rollbook.schemas.config import Config
from rollbook.schemas.events import (
    Batch,
    BatchWanted,
    Callback,
    Collecting,
    DataEnded,
    DeadLetter,
    Halted,
    PolicyWanted,
    Release,
    RunCancelled,
    RunOpened,
    RunReleased,
    TrainerSubscribed,
    Verdict,
)
from rollbook.schemas.topics import Partition, Topic
from tests.consumers.policies.test_state import published
from tests.producers.receiver.test_desk import delivery, on_log
from tests.support import events
from tests.support.deliveries import result
from tests.support.project import wait_until
from tests.support.records import append
from tests.support.roles import logged, running
from tests.support.training import rows, task_ids, task_of

STANDING = "SELECT state, tasks, released, episodes, accepted, quarantined FROM runs WHERE run = 'run'"


def cut_short(*place, **changes):
    ending = {"status": "ERROR", "end_reason": "cancelled", "reward": None}
    return events.verdict(*place, findings=["failed"], **ending, **changes)


def test_with_no_server_it_is_cancelled_at_once_and_a_later_scheduler_releases_nothing(project, caplog):
    with rollbook.connect(project.file) as book:
        book.submit(rows(5), run="run", keep_open=True)
        assert "there is no run 'rum' (did you mean 'run'?)" in project.cli("cancel", "rum", status=2).err
        assert [project.cli("cancel", "run").out for _ in range(2)] == ["run: cancelled\n"] * 2
        assert [*project.sql(STANDING)[0].values()] == ["cancelled", 5, 0, 0, 0, 0]
        assert [*book.subscribe("run", timeout=60)] == []
        assert "Run 'run' was cancelled, so its data ends here" in caplog.text
        for refused in (lambda: book.submit(rows(6), run="run"), lambda: book.resume("run")):
            with pytest.raises(rollbook.InputError, match="was cancelled"):
                refused()
        for other in ("first", "second"):
            append(project, Entry(Partition(Topic.TASKS, 0), None, b'{"run": "run", "prompt": "Late?"}'))
            book.submit(rows(1), run=other)
            with running(project, "scheduler"):
                wait_until(lambda: logged(project, RunReleased, other))  # noqa: B023
    assert [(each.tasks, each.episodes) for each in logged(project, RunReleased, "run")] == [(0, 0)]
    assert len(logged(project, RunCancelled)) == 1
    assert logged(project, Release, "run") == project.sql("FROM dead_letters") == []


def test_a_finished_run_stays_finished(project, gym):
    project.cli("run", project.tasks(rows(2)), "--run", "run")
    assert "had finished" in project.cli("cancel", "run").out
    assert project.value("SELECT state FROM runs") == "finished"


def test_a_halted_run_ends_cleanly_and_its_due_replacements_are_never_released(project):
    with rollbook.connect(project.file) as book:
        book.submit(rows(2), run="run", max_replacements=1)
        with running(project, "scheduler"):
            wait_until(lambda: logged(project, Release))
        append(project, Entry.of(Halted(run="run", cause="all failed")), Entry.of(events.verdict(0, findings=["x"])))
        with pytest.raises(rollbook.RunHalted):
            next(book.subscribe("run", timeout=60))
        book.cancel("run")
        assert [*book.subscribe("run", timeout=60)] == []
        with running(project, "scheduler"):
            [total] = wait_until(lambda: logged(project, RunReleased))
    assert total.episodes == len(logged(project, Release)) == 2
    assert project.sql("SELECT state, halt FROM runs") == [{"state": "cancelled", "halt": None}]


def test_a_waiting_collect_raises_and_so_does_the_next(project):
    with rollbook.connect(project.file) as book, ThreadPoolExecutor(1) as thread:
        waiting = thread.submit(book.collect, rows(2), run="run", timeout=60)
        wait_until(lambda: logged(project, Collecting))
        project.cli("cancel", "run")
        for call in (waiting.result, lambda: book.collect(rows(1), run="run", timeout=60)):
            with pytest.raises(rollbook.RunCancelledError, match="run 'run' was cancelled"):
                call()


def test_a_paced_trainer_gets_the_whole_groups_that_were_ready_when_it_asks_and_no_part_of_a_group():
    plan = BatchPlan(TrainerSubscribed(run="run", group="g", groups_per_batch=2, order="task", max_staleness=0))
    plan.note(RunOpened.of("run", Config(), max_replacements=2))
    plan.add(cut_short(1, 1, samples=2))
    for place in [(0, 0), (1, 0), *((task, sample) for task in (2, 3, 4) for sample in (0, 1))]:
        plan.add(events.verdict(*place, samples=2))
    plan.note(RunCancelled(run="run"))
    assert plan.cut() == []
    plan.note(BatchWanted(run="run", group="g", batch=0))
    [first] = plan.cut()
    plan.note(BatchWanted(run="run", group="g", batch=1))
    last, end = plan.cut()
    assert (type(last), type(end), end.failure, plan.ended) == (Batch, DataEnded, None, True)
    assert [[group.task_id for group in batch.groups] for batch in (first, last)] == [["t2", "t3"], ["t4"]]
    assert [(each.task_id, each.reason) for each in first.left_out] == [("t1", "cancelled")] * 2


def test_cancelled_episodes_are_no_failures():
    watch, count = FailureWatch(0.5), FailureCount()
    for verdict in map(cut_short, range(100)):
        count.add(verdict, is_paced=True)
        assert watch.add(verdict, is_paced=True) is None
    assert count.cause(0.5) is None


def test_its_policy_no_longer_holds_the_model_server():
    state, wanted = PolicyState(), PolicyWanted(policy="other", label="w")
    for event in (RunOpened.of("run", Config(), collects=True, policy="a"), published("a1")):
        state.apply(event)
    call = Collecting(run="run", call="a", digest="", episodes=1, task_starts=[], verdict_starts=[])
    state.apply(call)
    assert "holds the model server" in state.refusal(wanted)
    for event in (RunCancelled(run="run"), call.model_copy(update={"call": "b"})):
        state.apply(event)
        assert state.refusal(wanted) is None


async def test_a_live_receiver_refuses_a_cancelled_polar_run(log, log_config):
    async with aclosing(Desk(log, "run")) as desk:
        await desk.deliver(delivery(result("a")))
        assert await asyncio.wait_for(cancel(log, log_config, "run"), 60)
        with pytest.raises(Conflict, match="is cancelled"):
            await desk.deliver(delivery(result("b")))
    assert [each.outcome.end_reason for each in await on_log(log, Callback)][1:] == ["cancelled"]
    assert [each.episodes for each in await on_log(log, RunReleased)] == [2]


def test_running_episodes_end_at_once_and_the_trainer_keeps_what_had_finished(project, model, gym):
    project.configure(concurrency=4)
    model.holds = lambda request: task_of(request) != "t0"
    with running(project), rollbook.connect(project.file) as book:
        book.submit(rows(1), run="run", samples=2, max_replacements=1, keep_open=True)
        wait_until(lambda: len(logged(project, Verdict)) == 2)
        book.submit(rows(39, first=1), run="run")
        batches = book.subscribe("run", groups_per_batch=2, timeout=60)
        wait_until(lambda: model.held)
        book.cancel("run")
        assert [*map(task_ids, batches)] == [["t0"]]
        [total] = wait_until(lambda: logged(project, RunReleased))
        wait_until(lambda: len(logged(project, Verdict)) == total.episodes)
    assert 1 < total.tasks < 40
    assert [*project.sql(STANDING)[0].values()] == [
        "cancelled",
        40,
        total.tasks,
        2 * total.tasks,
        2,
        total.episodes - 2,
    ]
    assert project.sql("SELECT reason FROM left_out") == [{"reason": "cancelled"}] * (total.episodes - 2)
    assert logged(project, Halted) == logged(project, DeadLetter) == []


def test_the_run_command_says_so_and_exits_1(project, model, gym):
    model.holds = lambda request: True
    process = project.start("run", project.tasks(rows(2)), "--run", "run")
    wait_until(lambda: model.held)
    project.cli("cancel", "run")
    err = process.communicate(timeout=120)[1]
    assert process.returncode == 1 and "error: run 'run' was cancelled. Its 0 finished episodes are kept" in err, err

"""A run that keeps step with its trainer."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import rollbook
from tests.support.logs import kafka_only
from tests.support.project import wait_until
from tests.support.training import mark_of, rows, task_ids, task_of


def released(project):
    return project.value("SELECT released FROM runs WHERE run = 'run'")


@pytest.mark.parametrize("commits_first", [True, False])
@kafka_only
def test_at_staleness_0_every_batch_is_sampled_from_the_weights_that_train_on_it(either, model, gym, commits_first):
    either.serve()
    with rollbook.connect(either.file) as book:
        book.submit(rows(7), run="run", samples=2, max_staleness=0)
        batches, marks = book.subscribe("run", groups_per_batch=2, timeout=90), []
        for update, batch in enumerate(batches):
            marks.append({batch.policy_version, *map(mark_of, batch.episodes)})
            if commits_first:
                batches.commit(batch)
            assert released(either) == min(2 * update + 2, 7)
            gym.publish(book, update + 1)
            if not commits_first:
                batches.commit(batch)
    assert marks == [{0}, {1}, {2}, {3}] and len(model.exchanges) == 14


def test_staleness_0_needs_neither_commits_nor_versions_to_go_on(project, gym):
    project.serve()
    with rollbook.connect(project.file) as book:
        book.submit(rows(3), run="run", max_staleness=0)
        assert [*map(task_ids, book.subscribe("run", timeout=90))] == [["t0"], ["t1"], ["t2"]]


def test_the_engine_runs_as_far_ahead_as_the_bound_and_a_slow_group_is_waited_for(either, model, gym):
    model.holds = lambda request: task_of(request) == "t0"
    either.serve()
    with rollbook.connect(either.file) as book:
        book.submit(rows(10), run="run", max_staleness=1)
        batches = book.subscribe("run", groups_per_batch=2, timeout=90)
        served = [next(batches)]
        assert "t0" not in task_ids(served[0]) and released(either) == 4
        wait_until(lambda: len(model.exchanges) == 3)
        batches.commit(served[0])
        gym.publish(book, 1)
        with pytest.raises(rollbook.WaitTimeout):
            next(book.subscribe("run", groups_per_batch=2, timeout=0))
        wait_until(lambda: either.value("SELECT count(*) FROM episodes") == 5)
        assert either.value("SELECT count(*) FROM batches") == 1 and released(either) == 6
        model.released.set()
        for batch in batches:
            served.append(batch)
            gym.publish(book, batch.index + 1)
    assert "t0" in task_ids(served[1]) and len(model.exchanges) == 10
    assert max(batch.index - each.policy_version for batch in served for each in batch.episodes) == 1
    assert either.sql("FROM left_out") == []


def test_what_went_stale_all_the_same_is_recorded_and_made_up_for(project, model, gym):
    project.serve()
    with rollbook.connect(project.file) as book:
        book.submit(rows(6), run="run", max_staleness=2)
        batches, served = book.subscribe("run", order="task", timeout=90), []
        for batch in batches:
            served.append((task_ids(batch), batch.episodes[0].policy_version))
            wait_until(lambda: project.value("SELECT count(*) FROM episodes") == released(project))
            gym.publish(book, 10 * len(served))
    assert served == [(["t0"], 0), (["t3"], 10), (["t4"], 20), (["t5"], 30)]
    assert project.sql("SELECT task_id, reason FROM left_out ORDER BY ALL") == [
        {"task_id": task, "reason": "stale"} for task in ("t1", "t2")
    ]


def test_a_second_reader_does_not_pull_the_run_ahead_and_no_other_run_waits(project, gym):
    project.serve()
    with rollbook.connect(project.file) as book:
        book.submit(rows(6), run="run", max_staleness=0)
        next(book.subscribe("run", timeout=90))
        assert task_ids(next(book.subscribe("run", group="reader", timeout=90))) == ["t0"]
        book.submit(rows(3), run="other")
        assert len([*book.subscribe("other", timeout=90)]) == 3
        with pytest.raises(rollbook.WaitTimeout, match="keeps step with group 'trainer'"):
            list(book.subscribe("run", group="reader", timeout=0.2))
        assert released(project) == 1
        assert len([*book.subscribe("run", group="successor", max_staleness=0, timeout=90)]) == 6
    assert project.sql("SELECT trainer_group, max_staleness FROM subscriptions WHERE run = 'run' ORDER BY \"at\"") == [
        {"trainer_group": group, "max_staleness": bound}
        for group, bound in [("trainer", 0), ("reader", None), ("successor", 0)]
    ]


def test_a_bound_that_only_the_subscription_gives_paces_the_run_from_then_on(project, gym, caplog):
    project.serve()
    with rollbook.connect(project.file) as book:
        batches = book.subscribe("run", max_staleness=0, timeout=90)
        book.submit(rows(3), run="run")
        for batch in batches:
            assert [*map(mark_of, batch.episodes)] == [batch.index] and released(project) == batch.index + 1
            gym.publish(book, batch.index + 1)
        assert batch.index == 2 and not caplog.records
        book.submit(rows(1), run="late", policy="run")
        book.subscribe("late", max_staleness=0)
        book.subscribe("watched", group="dashboard")
        book.subscribe("watched", max_staleness=0)
    assert "'late' has been sampled freely so far" in caplog.text and "'watched' is sampled freely" in caplog.text


def test_a_wait_in_another_thread_survives_its_trainers_going_back(project, model, gym):
    model.holds = lambda request: True
    project.serve()
    with rollbook.connect(project.file) as book, rollbook.connect(project.file) as other, ThreadPoolExecutor() as pool:
        book.submit(rows(1), run="run", max_staleness=0)
        gym.publish(book, 3)
        waiting = pool.submit(next, book.subscribe("run", timeout=90))
        wait_until(lambda: model.held)
        gym.publish(other, 2)
        with pytest.raises(rollbook.WaitTimeout, match="gone back to version 2, so it waits for 3"):
            next(other.subscribe("run", rank=1, world_size=2, timeout=0))
        gym.publish(book, 1)
        model.released.set()
        assert [*map(mark_of, waiting.result().episodes)] == [1]


def test_a_wrong_gate_halts_a_bounded_run_before_it_uses_up_the_data(project, model, gym):
    (project.folder / "my_wrong_gate.py").write_text("def gate(episode):\n    return 'MINE:no'\n")
    project.configure(gates={"custom": ["my_wrong_gate:gate"]})
    project.serve()
    with rollbook.connect(project.file) as book:
        book.submit(rows(80), run="run", max_staleness=0)
        with pytest.raises(rollbook.RunHalted, match="MINE:no"):
            next(book.subscribe("run", groups_per_batch=4, timeout=90))
    assert len(model.exchanges) < 30


def test_batches_that_are_ready_come_before_a_halt(project, gym):
    gym.says = lambda task, sample: None if task in ("t0", "t1", "t2") else "error"
    project.serve()
    with rollbook.connect(project.file) as book:
        book.submit(rows(80), run="run", max_staleness=5)
        batches = book.subscribe("run", order="task", timeout=90)
        next(batches)
        wait_until(lambda: project.value("SELECT state FROM runs") == "halted")
        assert [task_ids(next(batches)) for _ in range(2)] == [["t1"], ["t2"]]
        with pytest.raises(rollbook.RunHalted):
            next(batches)


def test_a_time_out_says_what_is_missing(project):
    with rollbook.connect(project.file) as book:
        with pytest.raises(rollbook.WaitTimeout, match="No run of that name"):
            next(book.subscribe("run", timeout=0))
        book.submit(rows(1), run="run", max_staleness=0)
        with pytest.raises(rollbook.WaitTimeout, match=r"rank 0 to ask for it\. No engine worker is running"):
            next(book.subscribe("run", rank=1, world_size=2, timeout=0))

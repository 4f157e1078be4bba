"""What becomes of groups with slow, failed or useless members, and of a run that has little else."""

import json
from contextlib import suppress

import pytest

import rollbook
from rollbook.infra.log.base import Entry
from rollbook.schemas.topics import Partition, Topic
from tests.support import events
from tests.support.logs import embedded_only
from tests.support.project import wait_until
from tests.support.records import append
from tests.support.training import rows, sample_of, task_ids, task_of


def left_out(project, group="trainer"):
    query = f"""SELECT l.task_id, sample, reason FROM left_out l JOIN episodes USING (episode_id)
        WHERE trainer_group = '{group}' ORDER BY ALL"""
    return [tuple(row.values()) for row in project.sql(query)]


def samples(batches):
    return {group[0].task_id: [each.sample for each in group] for batch in batches for group in batch.groups}


@embedded_only
def test_a_deadline_ends_a_member_that_sleeps_for_ever_and_its_attempts_survive_a_restart(either, model, gym):
    gym.configure(timeout=5)
    model.holds = lambda request: (task_of(request), sample_of(request)) == ("t0", 3)
    with rollbook.connect(either.file) as book:
        book.submit(rows(4), run="run", samples=4)
        batches = book.subscribe("run", order="task", timeout=90)
        worker = either.serve()
        wait_until(lambda: model.held)
        worker.kill()
        either.serve()
        assert [*samples(batches).items()] == [("t0", [0, 1, 2]), *((f"t{n}", [0, 1, 2, 3]) for n in (1, 2, 3))]
    assert either.sql("SELECT attempt, end_reason, reward FROM episodes WHERE NOT accepted") == [
        {"attempt": 2, "end_reason": "timeout", "reward": None}
    ]
    assert left_out(either) == [("t0", 3, "quarantined")]


def test_in_completion_order_healthy_groups_pass_a_slow_one_and_in_task_order_they_wait(either, model, gym):
    model.holds = lambda request: task_of(request) == "t0"
    either.serve()
    with rollbook.connect(either.file) as book:
        book.submit(rows(5), run="run", samples=2)
        quick = book.subscribe("run", group="quick", groups_per_batch=2, timeout=90)
        assert sorted(task_ids(next(quick)) + task_ids(next(quick))) == ["t1", "t2", "t3", "t4"]
        with pytest.raises(rollbook.WaitTimeout, match="It needs the next 2 finished groups"):
            next(book.subscribe("run", groups_per_batch=2, order="task", timeout=0.2))
        model.released.set()
        orderly = book.subscribe("run", groups_per_batch=2, order="task", timeout=90)
        assert [*map(task_ids, orderly)] == [["t0", "t1"], ["t2", "t3"], ["t4"]]
        assert [*map(task_ids, quick)] == [["t0"]]


def test_a_group_with_an_invalid_member_is_kept_or_dropped_and_the_data_ends_within_a_batch(either, gym):
    gym.says = lambda task, sample: "garbage" if (task, sample) == ("t1", 1) else None
    either.cli("run", either.tasks(rows(4)), "--run", "run", "-n", 2)
    with rollbook.connect(either.file) as book:
        kept = [*book.subscribe("run", group="keep", groups_per_batch=3)]
        dropped = [*book.subscribe("run", group="drop", groups_per_batch=2, on_failure="drop")]
    assert [*map(task_ids, kept)] == [["t0", "t1", "t2"], ["t3"]] and samples(kept)["t1"] == [0]
    assert [*map(task_ids, dropped)] == [["t0", "t2"], ["t3"]]
    assert left_out(either, "keep") == [("t1", 1, "quarantined")]
    assert left_out(either, "drop") == [("t1", 0, "incomplete_group"), ("t1", 1, "quarantined")]


def test_failed_members_are_replaced_a_bounded_number_of_times_also_across_a_kill(either, model, gym):
    failing = {("t0", 1): "garbage", ("t0", 3): "crash", ("t1", 0): "error", ("t1", 2): "error", ("t1", 4): "error"}
    gym.says = lambda *place: failing.get(place)
    model.holds = lambda request: sample_of(request) == 3
    command = "run", either.tasks(rows(3)), "--run", "run", "-n", 2, "--max-replacements", 2
    first = either.start(*command)
    wait_until(lambda: model.held)
    first.kill()
    first.wait()
    model.released.set()
    assert "10 episodes, 5 accepted, 5 quarantined" in either.cli(*command).out
    with rollbook.connect(either.file) as book:
        assert samples(book.subscribe("run")) == {"t0": [0, 5], "t1": [1], "t2": [0, 1]}
        assert samples(book.subscribe("run", group="whole", on_failure="drop")) == {"t0": [0, 5], "t2": [0, 1]}
    assert left_out(either) == [(*place, "quarantined") for place in failing]
    assert either.sql("SELECT state, tasks, episodes FROM runs") == [{"state": "finished", "tasks": 3, "episodes": 10}]
    assert either.value("SELECT count(*) FROM stored.replacements") == 4


@embedded_only
def test_a_crashed_grader_is_no_zero_and_mass_failure_halts_the_run_until_it_is_resumed(either, model, gym):
    either.configure(concurrency=4)
    gym.says = lambda task, sample: [1, 1, 0, "crash"][sample] if task == "t0" else "error"
    either.serve()
    with rollbook.connect(either.file) as book:
        book.submit(rows(60), run="run", samples=4)
        batches = book.subscribe("run", timeout=90)
        tensors = next(batches).to_numpy()
        assert (tensors["rewards"] - tensors["advantages"]).tolist() == pytest.approx([2 / 3] * 3)
        for reader in (batches, batches, book.subscribe("run", rank=1, world_size=2, timeout=90)):
            with pytest.raises(rollbook.RunHalted, match=r"16 tasks in a row .* model_error: .*out of order"):
                list(reader)
        [halted] = json.loads(either.cli("status", "--json").out)["halted"]
        assert "out of order" in halted["cause"] and either.value("SELECT released < 30 FROM runs")
        gym.says = lambda task, sample: None
        either.cli("resume", "run")
        while True:  # failures that were under way may halt it once more
            with suppress(rollbook.RunHalted):
                assert "t59" in samples(batches)
                break
            book.resume("run")
    assert either.sql("SELECT state, accepted + quarantined AS n FROM runs") == [{"state": "finished", "n": 240}]


def test_run_stops_with_the_cause_of_mass_failure_and_the_same_command_goes_on(project, model, gym):
    project.configure(concurrency=2)
    gym.says = lambda task, sample: "crash"
    command = "run", project.tasks(rows(80)), "--run", "run"
    assert "has halted after" in (printed := project.cli(*command, status=1).err) and "grader_error" in printed
    failed = len(model.exchanges)
    gym.says = lambda task, sample: 1
    assert failed < 40 and f"{80 - failed} accepted" in project.cli(*command).out
    gym.says = lambda task, sample: "crash"
    assert "80 quarantined" in project.cli(*command[:-1], "heedless", "--max-failure-rate", 1).out


def test_a_halt_that_every_episode_outran_is_shown_until_it_is_lifted(project, model, gym):
    gym.says = lambda task, sample: "error" if int(task[1:]) < 16 else None
    model.holds = lambda request: int(task_of(request)[1:]) >= 16
    command = "run", project.tasks(rows(40)), "--run", "run"
    project.serve()
    with rollbook.connect(project.file) as book:
        project.cli("submit", *command[1:])
        batches = book.subscribe("run", timeout=90)
        with pytest.raises(rollbook.RunHalted):
            next(batches)
        model.released.set()
        assert "out of order" in project.cli("status").out.partition("Halted")[2]
        assert "24 accepted" in project.cli(*command).out
        assert len([*batches]) == 24 and "Halted" not in project.cli("status").out


def test_a_run_whose_failures_were_all_replaced_ends_as_any_other(project, gym):
    gym.says = lambda task, sample: "error" if sample < 3 else None
    project.cli("run", project.tasks(rows(4)), "--run", "run", "-n", 4, "--max-replacements", 1)
    with rollbook.connect(project.file) as book:
        assert [len(batch.episodes) for batch in book.subscribe("run")] == [4] * 4


def test_a_short_run_that_mostly_failed_does_not_end_quietly(project, gym):
    gym.says = lambda task, sample: None if task == "t0" else "garbage"
    project.cli("run", project.tasks(rows(3)), "--run", "run", "-n", 4)
    with rollbook.connect(project.file) as book:
        batches = book.subscribe("run", groups_per_batch=2)
        assert task_ids(next(batches)) == ["t0"]
        with pytest.raises(rollbook.RunHalted, match="8 of its 12 episodes failed, mostly with LP3"):
            next(batches)
        book.resume("run")
        assert list(batches) == []
        with pytest.raises(rollbook.InputError, match="did you mean 'run'"):
            book.resume("rum")


def test_groups_without_variance_are_dropped_and_recorded_and_still_count_in_the_reward(either, gym):
    rewards = {"t0": [0.5] * 4, "t1": [1, 1, 1, 1 + 1e-9], "t2": [0, 0.95, 0.95, 0.95]}
    gym.says = lambda task, sample: rewards[task][sample]
    either.cli("run", either.tasks(rows(3)), "--run", "run", "-n", 4)
    with rollbook.connect(either.file) as book:
        [batch] = book.subscribe("run", drop_zero_variance=True)
        assert len([*book.subscribe("run", group="unfiltered")]) == 3
    assert task_ids(batch) == ["t2"] and [each.reason for each in batch.left_out] == ["zero_variance"] * 8
    assert left_out(either) == [(task, sample, "zero_variance") for task in ("t0", "t1") for sample in range(4)]
    mean = pytest.approx((2 + 4 + 2.85) / 12)
    assert batch.mean_reward == mean and either.value("SELECT mean_reward FROM runs") == mean
    assert either.value("SELECT mean_reward FROM batches WHERE trainer_group = 'trainer'") == mean


@pytest.mark.parametrize("bound", [{"max_ahead": 1}, {"max_staleness": 0}, {"max_ahead": 1, "max_staleness": 2}])
def test_a_paced_run_makes_up_for_the_groups_that_are_left_out(project, gym, bound):
    gym.says = lambda task, sample: sample if task in ("t3", "t7", "t8") else "error" if task == "t5" else 1
    project.serve()
    with rollbook.connect(project.file) as book:
        batches = book.subscribe("run", groups_per_batch=2, order="task", drop_zero_variance=True, timeout=90)
        book.submit(rows(12), run="run", samples=2, **bound)
        assert [(task_ids(batch), batches.commit(batch))[0] for batch in batches] == [["t3", "t7"], ["t8"]]


def test_no_name_for_its_split_gets_an_eval_case_into_a_batch(project):
    words, case = ["eval", "test", "Validation", "val", "dev", "held-out"], {"case_id": "held-out", "timestep": 1}
    plain = {"prompt": "?", "agent": "reader"}
    sent = [{**plain, **case, "run": "run", "split": word} for word in (*words, "train", "Training", "other", "", None)]
    append(project, *(Entry(Partition(Topic.TASKS, 0), None, json.dumps(row).encode()) for row in sent))
    as_routed = [{"routed": True, "split": split, "task_id": f"as {split}"} for split in ("train", None, "test")]
    append(project, *(Entry.of(events.task(**case).model_copy(update=changes)) for changes in as_routed))
    project.serve()
    with rollbook.connect(project.file) as book:
        named = [{"question": "?", "id": word, "split": word} for word in (*words, "train")]
        book.submit(named, run="run", agent="reader")
        assert samples(book.subscribe("run", timeout=90)) == {"train": [0]}
    held_out = project.value("SELECT list(task_id) FROM left_out WHERE reason = 'eval'")
    assert {*words, "as train", "as None"} < {*held_out}
    assert len(held_out) + project.value("SELECT count(*) FROM dead_letters") == len(sent + as_routed + words)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda book: book.subscribe("run", order="tasks"), "order must be 'completion' or 'task'"),
        (lambda book: book.subscribe("run", on_failure="replace"), "max_replacements"),
        (lambda book: book.subscribe("run", drop_zero_variance="no"), "must be True or False"),
        (lambda book: book.subscribe("run", max_staleness=-1), "max_staleness must be a whole number"),
        (
            lambda book: book.subscribe("run"),
            "with order='task'. Other settings need another group name, and `max_staleness`",
        ),
        (lambda book: book.subscribe("run", order="task", max_staleness=2), "with max_staleness=1"),
        (lambda book: book.submit(rows(1), run="run", max_staleness=0), "max_staleness was 1, is now 0"),
        (lambda book: book.submit(rows(1), run="new", max_replacements=99), "from 0 to 16"),
        (lambda book: book.submit(rows(1), run="new", max_failure_rate=50), "at most 1"),
        (lambda book: book.submit(rows(1), run="new", max_failure_rate=float("nan")), "at most 1"),
    ],
)
def test_settings_that_cannot_be_used_are_refused(project, call, cause):
    with rollbook.connect(project.file) as book:
        book.submit(rows(1), run="run", max_staleness=1)
        book.subscribe("run", order="task")
        book.subscribe("run", order="task", max_staleness=1)
        with pytest.raises(rollbook.InputError, match=cause):
            call(book)

import json

import pytest

import rollbook

ROWS = [{"id": str(number), "prompt": "Who?", "split": "eval" if number % 4 == 3 else None} for number in range(8)]


def chosen(project, *options, rows=ROWS):
    printed = project.cli("submit", project.tasks(rows), "--run", "run", "--dry-run", *options).out
    return [(row["id"], row.get("epoch", 0)) for row in map(json.loads, printed.splitlines())]


def ids(tasks):
    return "".join(task_id for task_id, _ in tasks)


def published(project, run="run"):
    rows = project.sql(f"SELECT task_id, epoch FROM stored.tasks WHERE run = '{run}' ORDER BY log_offset")
    return [(row["task_id"], row["epoch"]) for row in rows]


def test_the_split_is_taken_before_the_limit(project):
    assert ids(chosen(project, "--split=train", "--limit=5")) == "01245"
    assert ids(chosen(project, "--split=test", "--limit=5")) == "37"


def test_a_data_seed_gives_one_order_in_every_release_whatever_the_sampling_seed(project):
    assert (
        ids(chosen(project, "--data-seed=7"))
        == ids(chosen(project, "--shuffle", "--data-seed=7", "--seed=3"))
        == "24563170"
    )
    assert ids(chosen(project, "--shuffle")) == ids(chosen(project, "--data-seed=0")) == "53642701"


def test_every_epoch_has_the_same_tasks_in_an_order_of_its_own(project):
    tasks = chosen(project, "--shuffle", "--limit=6", "--epochs=2")
    assert tasks[:6] == chosen(project, "--shuffle")[:6]
    assert [epoch for _, epoch in tasks] == [0] * 6 + [1] * 6
    assert ids(tasks[:6]) != ids(tasks[6:]) and sorted(ids(tasks[:6])) == sorted(ids(tasks[6:]))


def test_what_is_published_is_the_dry_run_and_either_may_be_submitted_again(project):
    options = "--data-seed=5", "--limit=3", "--epochs=2"
    command = "submit", project.tasks(ROWS), "--run", "run"
    assert project.cli(*command, *options).out == "run: 6 tasks, 6 episodes\n"
    assert published(project) == chosen(project, *options)
    (printed := project.folder / "printed.jsonl").write_text(project.cli(*command, *options, "--dry-run").out)
    assert "6 were there already" in project.cli("submit", printed, "--run", "run").out
    assert "give their own `epoch`" in project.cli("submit", printed, "--run", "run", "--epochs=2", status=2).err


def test_an_open_run_grows_by_what_is_missing_and_keeps_its_data_seed(project):
    with rollbook.connect(project.file) as book:
        steps = {"limit": 3, "data_seed": 5}, {"limit": 3}, {}, {"epochs": 2, "shuffle": True}
        done = [book.submit(ROWS, run="run", agent="reader", keep_open=True, **options) for options in steps]
        with pytest.raises(rollbook.InputError, match="data_seed was 5, is now 6"):
            book.submit(ROWS, run="run", agent="reader", data_seed=6)
    assert [each.published for each in done] == [3, 0, 5, 8]
    assert published(project) == chosen(project, "--data-seed=5", "--epochs=2")
    assert project.sql("SELECT seed, data_seed FROM runs") == [{"seed": 0, "data_seed": 5}]
    assert sorted(row["tasks"] for row in project.sql("SELECT tasks FROM submissions")) == [3, 8, 16]


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("--limit=0", "--limit must be"),
        ("--epochs=0", "--epochs must be"),
        ("--epochs=1000000000", "from 1 to 10000"),
        ("--data-seed=-1", "--data-seed must be"),
        ("--split=hard", "must be 'train' or 'eval'"),
        ("--split=eval", "none of its 2 tasks is in the eval split"),
    ],
)
def test_a_choice_that_cannot_be_met_is_refused(project, flag, cause):
    assert cause in project.cli("submit", project.tasks(ROWS[:2]), "--run", "run", flag, status=2).err


def test_a_fault_past_the_limit_is_still_found(project):
    file = project.tasks([*ROWS, {"prompt": ""}])
    assert "line 9: prompt: is empty" in project.cli("submit", file, "--run", "run", "--limit=1", status=2).err


@pytest.mark.parametrize("choice", [{"limit": 0}, {"epochs": 0}, {"epochs": 10**9}, {"data_seed": -1}])
def test_python_is_refused_the_same_numbers(project, choice):
    with rollbook.connect(project.file) as book, pytest.raises(rollbook.InputError, match="must be a whole number"):
        book.submit(project.tasks(ROWS), run="run", **choice)

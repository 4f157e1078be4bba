import pytest

import rollbook
from rollbook.infra.log.embedded import EmbeddedLog
from rollbook.producers import submit

ROWS = [{"id": name, "prompt": name, "agent": "reader"} for name in "abc"]


@pytest.fixture
def book(project):
    with rollbook.connect(project.file) as book:
        yield book


def test_a_submit_that_was_cut_off_publishes_only_the_rest(project, book, monkeypatch):
    append, calls = EmbeddedLog.append, []

    async def fail_second_task(log, entries):
        calls.extend(entry for entry in entries if entry.partition.topic == "tasks")
        if len(calls) == 2:
            raise rollbook.LogError("cut off")
        return await append(log, entries)

    monkeypatch.setattr(submit, "_TASKS_PER_APPEND", 1)
    monkeypatch.setattr(EmbeddedLog, "append", fail_second_task)
    with pytest.raises(rollbook.LogError):
        book.submit(ROWS, run="run", samples=2)
    assert [book.submit(ROWS, run="run", samples=2).published for _ in range(2)] == [2, 0]
    assert [row["task_id"] for row in project.sql("SELECT task_id FROM stored.tasks ORDER BY log_offset")] == [*"abc"]
    assert project.sql("SELECT state, episodes FROM runs") == [{"state": "sealed", "episodes": 6}]


@pytest.mark.parametrize(
    ("rows", "options", "cause"),
    [
        ([*ROWS, {**ROWS[0], "id": "d"}], {}, "is sealed, and 1 of these tasks"),
        ([{**ROWS[0], "answer": 1}], {}, "another task with the id 'a': answer_json was None, is now '1'"),
        (ROWS, {"samples": 3}, "samples was 2, is now 3"),
        (ROWS, {"seed": 0}, "seed was 7, is now 0"),
        (ROWS, {"seed": -1}, "the seed must be a whole number"),
        (ROWS, {"samples": 0}, "samples must be a whole number"),
        ([], {}, "holds no tasks"),
    ],
)
def test_a_run_cannot_be_changed_under_its_name(project, book, rows, options, cause):
    book.submit(ROWS, run="run", samples=2, seed=7)
    with pytest.raises(rollbook.InputError, match=cause):
        book.submit(rows, run="run", **options)
    assert project.value("SELECT count(*) FROM stored.tasks") == 3


def test_only_settings_that_shape_episodes_are_held_to(project):
    command = "submit", project.tasks(ROWS), "--run", "run"
    project.cli(*command)
    project.configure(concurrency=3, agents={**project.settings["agents"], "added": {}})
    project.cli(*command)
    project.configure(sampling={"temperature": 0.5})
    assert "sampling.temperature was 1.0, is now 0.5" in project.cli(*command, status=2).err


def test_a_file_without_a_model_leaves_the_settings_to_the_workers(project):
    trainers_file = project.folder / "trainer.yaml"
    trainers_file.write_text("agents: {reader: {}}")
    with rollbook.connect(trainers_file) as book:
        book.submit(ROWS, run="run")
    assert "3 accepted" in project.cli("run", project.tasks(ROWS), "--run", "run").out


def test_an_open_run_takes_more_tasks_until_it_is_sealed(project, book):
    book.submit(ROWS[:1], run="run", samples=4, keep_open=True)
    book.submit(ROWS[1:], run="run", keep_open=True)
    assert project.sql("SELECT state, episodes FROM runs") == [{"state": "open", "episodes": 12}]
    project.cli("seal", "run")
    assert project.value("SELECT state FROM runs") == "sealed"
    assert "there is no run 'other'" in project.cli("seal", "other", status=2).err

import pytest

import rollbook
from rollbook.infra.log.embedded import EmbeddedLog
from rollbook.producers import progress, submit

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


def test_the_difference_is_shown_where_it_is_in_a_long_prompt(book):
    def rows(word):
        return [ROWS[0], {**ROWS[1], "prompt": f"{'The ferry sails. ' * 50}Ask {word}."}]

    book.submit(rows("Marta"), run="run")
    with pytest.raises(
        rollbook.InputError, match=r"row 2: .*id 'b': messages_json was .*Ask Marta.*is now .*Ask Oscar"
    ):
        book.submit(rows("Oscar"), run="run")


def test_the_same_tasks_from_another_format_or_route_are_there_already(book):
    book.submit([{**ROWS[0], "metadata": {"x": 1, "y": 2}}], run="run")
    again = [{"id": "a", "y": 2, "x": 1, "question": "a", "agent_name": "theirs"}]
    assert book.submit(again, run="run", agent_map={"theirs": "reader"}).published == 0


def test_invalid_rows_are_skipped_on_request_and_recorded_once(project):
    faulty = {"prompt": ""}, {"prompt": "a", "agent": "theirs"}, {"prompt": "a", "case_id": "ferry", "timestep": 9}
    file = project.tasks([ROWS[0], *faulty, {**ROWS[1], "tools": ["fly"]}, ROWS[1], ROWS[0]])
    file.write_text(file.read_text() + "{\n")
    project.cli("submit", file, "--run", "run", status=2)
    for _ in range(2):
        printed = project.cli("submit", file, "--run", "run", "--skip-invalid")
    assert "6 rows skipped" in printed.out and "Skipping 6 of 8 rows" in printed.err
    assert project.sql("SELECT task_id FROM tasks ORDER BY ALL") == [{"task_id": "a"}, {"task_id": "b"}]
    skipped = project.sql("SELECT number, cause FROM skipped_rows ORDER BY number")
    assert [(row["number"], row["cause"].split(":")[0]) for row in skipped] == [
        *((2, "prompt"), (3, "agent"), (4, "timestep"), (5, "tools"), (7, "id"), (8, "not JSON"))
    ]
    recorded = project.sql("SELECT source, format, rows, skipped, tasks FROM submissions")
    assert recorded == [{"source": "tasks.jsonl", "format": "JSON lines", "rows": 8, "skipped": 6, "tasks": 2}]


def test_a_file_of_invalid_rows_opens_no_run_even_when_skipping(project):
    said = project.cli("submit", project.tasks([{"prompt": ""}]), "--run", "run", "--skip-invalid", status=2).err
    assert "every row is invalid" in said and "line 1: prompt: is empty" in said
    assert project.sql("SELECT * FROM runs") == []


def test_a_long_submission_shows_progress_and_a_short_one_none(project, monkeypatch):
    project.configure(agents={"reader": {"reward": None}})  # which needs no case and no answer
    command = "submit", project.tasks(ROWS), "--run"
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN", 3600)
    assert project.cli(*command, "short").err == ""
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN", 0)
    said = project.cli(*command, "long").err
    assert "Checked 3 rows" in said and "Published 3 tasks (100%)" in said

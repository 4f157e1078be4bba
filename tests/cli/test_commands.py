import json
import os
import subprocess
import sys
import termios

import pyarrow.parquet as pq
import pytest

from rollbook.cli.main import main
from rollbook.infra.local_kafka import free_port
from tests.support.scripted import call, script

RUN = 'it\'s a "run"; {0} %s /../é'
ROWS = [
    {"id": "a", "prompt": script(call("search_case", query="fog"), "\x1b[2JOscar"), "case_id": "ferry", "timestep": 3},
    {"id": "b", "prompt": script("4"), "answer": 4},
]


@pytest.fixture
def finished(project):
    printed = project.cli("run", project.tasks(ROWS), "--run", RUN, "-n", 2)
    assert printed.out == f"{RUN}: 4 episodes, 4 accepted, 0 quarantined, mean reward 1.000 over 2 graded\n"
    return project


def test_a_finished_run_is_not_run_again_and_needs_no_model(finished, model):
    model.close()
    assert "4 accepted" in finished.cli("run", finished.folder / "tasks.jsonl", "--run", RUN, "-n", 2).out


def test_status(finished):
    [run] = json.loads(finished.cli("status", "--json").out)["runs"]
    assert (run["run"], run["state"], run["pending"], run["accepted"]) == (RUN, "finished", 0, 4)
    assert f"{RUN}  finished" in finished.cli("status").out


def test_show_prints_a_transcript_that_cannot_act_on_the_terminal(finished):
    episode = finished.value("SELECT episode_id FROM episodes WHERE task_id = 'a' AND sample = 0")
    shown = finished.cli("show", episode[:8]).out
    parts = [
        "case ferry at timestep 3",
        "[prompt: user]",
        '[tool search_case {"query": "fog"}]',
        "Fog closed",
        "\\x1b[2JOscar",
    ]
    assert sorted(parts, key=shown.index) == parts and "\x1b" not in shown
    assert "no episode 'x'" in finished.cli("show", "x", status=2).err
    assert "several" in finished.cli("show", "", status=2).err


def test_exports_agree_between_formats_and_with_the_episodes_view(finished):
    lines, parquet = finished.folder / "out.jsonl", finished.folder / "out.parquet"
    for path in (lines, parquet):
        finished.cli("export", "--run", RUN, "-o", path)
    rows = [json.loads(line) for line in lines.read_text().splitlines()]
    assert rows == pq.read_table(parquet).to_pylist()
    columns = [key for key in rows[0] if key not in ("traces", "format")]
    viewed = finished.sql(f"SELECT {', '.join(columns)} FROM episodes ORDER BY task_index, sample")
    assert viewed == [{key: row[key] for key in columns} for row in rows]
    assert [row["reward"] for row in rows] == [None, None, 1, 1]
    assert "no run 'other'" in finished.cli("export", "--run", "other", "-o", lines, status=2).err
    assert len(lines.read_text().splitlines()) == 4
    assert (
        "no/out: cannot be written"
        in finished.cli("export", "--run", RUN, "-o", finished.folder / "no/out", status=2).err
    )


def test_sql_gives_strict_json_for_any_type(project):
    query = "SELECT 'nan'::DOUBLE a, 1.5 b, sum(1) c, DATE '2026-01-02' d, 'x'::BLOB e, {'k': [1]} f, 2 a, now() g"
    [row] = project.sql(query)
    assert row.pop("g").endswith("+00:00")
    assert row == {"a": None, "b": 1.5, "c": 1, "d": "2026-01-02", "e": "eA==", "f": {"k": [1]}, "a_1": 2}
    assert project.sql("FROM episodes") == []


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("SELEC 1", "syntax error"),
        ("FROM nowhere", "nowhere"),
        ("SELECT error('late') FROM range(3)", "late"),
        ("DROP VIEW runs", "read-only"),
        ("COPY runs TO 'x.csv'", "read-only"),
        ("EXPLAIN ANALYZE COPY runs TO 'x.csv'", "read-only"),
        ("SELECT 1; SELECT 2", "one SELECT"),
        ("", "one SELECT"),
        ("SELECT '\udcff'", "not UTF-8"),
    ],
)
def test_a_bad_query_exits_2(project, query, cause):
    assert cause in project.cli("sql", query, status=2).err


@pytest.mark.parametrize("command", ["submit", "run"])
@pytest.mark.parametrize("fault", ["row", "key", "corpus", "agent", "file"])
def test_bad_input_exits_2_and_publishes_nothing(project, model, command, fault):
    path, sound = project.tasks([*ROWS, {"prompt": ""}] if fault == "row" else ROWS), project.file.read_text()
    project.file.write_text(
        {"key": sound + "smapling: {}\n", "corpus": sound.replace(": corpus", ": x")}.get(fault, sound)
    )
    extra = ["--agent", "x"] if fault == "agent" else []
    printed = project.cli(command, path.with_name("x") if fault == "file" else path, "--run", "r", *extra, status=2)
    cause = {
        "row": "tasks.jsonl, line 3: prompt: is empty",
        "key": "smapling: unknown key",
        "corpus": "rollbook.yaml: corpus: ",
        "agent": "rollbook.yaml has no agent 'x'",
        "file": "x: cannot be read",
    }
    assert cause[fault] in printed.err and printed.out == ""
    project.file.write_text(sound)
    assert project.sql("FROM runs") == project.sql("FROM tasks") == model.exchanges == []


def test_a_model_that_cannot_be_used_publishes_nothing(project):
    project.configure(model={**project.settings["model"], "name": "other"})
    assert "does not serve 'other'" in project.cli("run", project.tasks(ROWS), "--run", "r", status=2).err
    assert project.sql("FROM runs") == []


def test_a_broker_that_is_not_there_is_named(project):
    project.configure(kafka={"bootstrap": (address := f"127.0.0.1:{free_port()}")})
    for command in (["submit", project.tasks(ROWS), "--run", "r"], ["status"]):
        assert f"no Kafka broker answers at {address}" in project.cli(*command, status=2).err


def test_init_writes_a_project_that_is_sound_and_overwrites_nothing(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["init"]) == 0
    capsys.readouterr()
    assert main(["submit", "tasks.jsonl", "--run", "r", "--dry-run"]) == 0
    answers = {}
    for row in map(json.loads, capsys.readouterr().out.splitlines()):
        answers.setdefault(row["prompt"], set()).add(row["answer"])
    assert answers and all(len(over_time) > 1 for over_time in answers.values())
    (tmp_path / "rollbook.yaml").write_text("home: mine")
    assert main(["init"]) == 2
    assert (tmp_path / "rollbook.yaml").read_text() == "home: mine"


def test_a_terminal_gets_a_progress_bar_and_a_pipe_does_not(project):

    command = [sys.executable, "-m", "rollbook", "run", project.tasks(ROWS), "--run"]
    screen, terminal = os.openpty()
    termios.tcsetwinsize(terminal, (24, 100))
    subprocess.run([*command, "a"], cwd=project.folder, stderr=terminal, check=True)
    assert b"100%" in os.read(screen, 2**16)
    os.close(screen), os.close(terminal)
    assert b"%" not in subprocess.run([*command, "b"], cwd=project.folder, capture_output=True, check=True).stderr

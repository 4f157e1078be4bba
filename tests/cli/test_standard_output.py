"""Standard output has the result and nothing else, and its reader may leave early."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from rollbook.cli.parsers.tree import build_parser, command_parsers
from rollbook.infra.local_kafka import LocalKafka
from tests.support.grading import forgetting_modules, write_module  # noqa: F401
from tests.support.scripted import script

ROWS = [{"id": name, "prompt": script("4"), "answer": 4} for name in "ab"]
NOISY = """
print("imported")

def grade(submission):
    print("graded")
    os.system("echo from a program")
    return 1
"""
# They need Kafka, a model or a robot, and are held to --json beside their other tests.
ELSEWHERE = {"kafka import", "audit fidelity", "policy export", "policy check"}


@pytest.fixture
def noisy(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    write_module(project, NOISY)
    project.configure(agents={"reader": {"reward": "grading:grade"}})
    project.tasks(ROWS)
    return project


def test_every_command_prints_one_json_document_whatever_users_code_prints(noisy, monkeypatch):
    used, names = set(), command_parsers(build_parser())

    def document(line, status=0):
        words = line.split()
        used.add(words[0] if words[0] in names else " ".join(words[:2]))
        sys.modules.pop("grading", None)
        return json.loads(noisy.cli(*words, "--json", status=status).out)

    assert document("init new")["folder"].endswith("new")
    assert "agents" in document("schema")["properties"]
    assert document("doctor")["ok"]
    assert [row["id"] for row in document("submit tasks.jsonl --run r --dry-run")] == ["a", "b"]
    assert [row["id"] for row in document("submit tasks.jsonl --run r --dry-run --epochs 2")] == [*"abab"]
    counts = {"episodes": 4, "accepted": 4, "quarantined": 0, "graded": 4, "mean_reward": 1}
    assert document("run tasks.jsonl --run r -n 2") == {"run": "r", **counts}
    submitted = {"run": "open", "tasks": 2, "episodes": 2, "published": 2, "skipped": 0}
    assert document("submit tasks.jsonl --run open --keep-open") == submitted
    assert document("seal open") == {"run": "open", "sealed": True}
    assert document("resume open") == {"run": "open", "resumed": True}
    assert [document(f"cancel {run}")["cancelled"] for run in ("open", "r")] == [True, False]
    assert document("sampling pause") == {"paused": True}
    assert [document("sampling resume") for _ in range(2)] == [{"resumed": True}, {"resumed": False}]
    assert document("sampling release r") == {"policy": "r", "released": True}

    assert [run["run"] for run in document("status")["runs"]] == ["r", "open"]
    episode = document("sql FROM/**/episodes")[0]["episode_id"]
    shown = document(f"show {episode[:9]}")
    assert (shown["episode_id"], shown["episode"]["reward"], shown["polar"]) == (episode, 1, None)
    assert [step["text"] for step in shown["steps"]] == ["4"] and len(shown["verdicts"]) == 1
    exported = {"run": "r", "output": "out.json", "format": "polar", "episodes": 4}
    assert document("export r -o out.json --format polar") == exported
    assert document("report r") == {"output": "report.html", "ok": True, "tags": []}

    assert [each["findings"] for each in document("check out.json")] == [[]] * 4
    assert document("revalidate r")["accepted"] == document("regrade r")["changed"] == 0
    approved = document("pins approve")
    assert approved["added"] and approved["withdrawn"] == []
    same = {"ok": True, "pins": approved["pins"], "pins_hash": approved["pins_hash"], "differences": []}
    assert document("pins diff") == same
    assert document("freeze")["identity"] == json.loads(Path("agent.json").read_text())["identity"]
    noisy.configure(agents={"reader": {"system_prompt": "Another"}})
    assert "system_prompt_hash" in [each["key"] for each in document("pins diff", status=1)["differences"]]

    Path("batches.txt").write_text("aaaaaaaa\nbbbbbbbb\n")
    Path("seeds.csv").write_text("method,seed,value\na,1,1\nb,1,2\n")
    Path("verl.log").write_text("step:1 - actor/pg_clipfrac:0.1\nstep:2 - actor/pg_clipfrac:0.1\n")
    for line in ("runs r", "batches batches.txt", "paired seeds.csv a b", "verl verl.log"):
        assert document(f"audit {line}")["ok"]

    Path("pages.csv").write_text("case,date,text\nbridge,2020-01-01,It opened\n")
    assert document("corpus import pages.csv")["imported"] == ["bridge"]
    assert document("corpus build")["corpus_sha256"] == document("corpus validate")["corpus_sha256"]
    assert document("corpus verify")["ok"]
    assert "Fog" in document("corpus search ferry 2 fog")[0]["text"]
    assert {case["case_id"] for case in document("corpus push --to host")["cases"]} == {"bridge", "ferry", "held-out"}
    assert document("mcp token ferry 1")["token"].count(".") == 2

    monkeypatch.setattr(LocalKafka, "up", lambda self, port: f"127.0.0.1:{port}")
    assert document("kafka up --port 9") == {"bootstrap": "127.0.0.1:9"}
    assert document("kafka down") == {"stopped": False}
    assert document("prune r -o archive")["archive"] == str(noisy.folder / "archive")

    assert {name for name, parser in names.items() if "--json" in parser._option_string_actions} - used == ELSEWHERE


@pytest.mark.parametrize("command", ["export", "report"])
def test_json_and_a_file_cannot_share_standard_output(project, command):
    printed = project.cli(command, "r", "-o", "-", "--json", status=2)
    assert printed.out == "" and "--json cannot be given with `-o -`" in printed.err


def ended(project, words, stdout):
    buffered = {name: value for name, value in os.environ.items() if name != "PYTHONUNBUFFERED"}
    command = [sys.executable, "-m", "rollbook", *words]
    done = subprocess.run(command, cwd=project.folder, env=buffered, stdout=stdout, stderr=subprocess.PIPE, text=True)
    return done.returncode, done.stderr


@pytest.mark.parametrize(
    ("line", "status", "said"),
    [
        ("--help", 0, ""),
        ("schema", 0, ""),
        ("submit tasks.jsonl --run r --dry-run", 0, ""),
        ("audit batches stuck.txt", 1, "error: the audit failed: Stuck Batch\n"),
    ],
)
def test_a_closed_pipe_is_quiet_and_hides_no_failure(project, line, status, said):
    project.configure(agents={"reader": {"reward": "exact"}})
    project.tasks(ROWS)
    (project.folder / "stuck.txt").write_text("aaaaaaaa\n" * 9)
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "wb") as pipe:
        assert ended(project, line.split(), pipe) == (status, said)


def in_a_shell(project, line, stdout=subprocess.PIPE):
    command = ["sh", "-c", f'exec "$0" -m rollbook {line}', sys.executable]
    return subprocess.run(command, cwd=project.folder, stdout=stdout, stderr=subprocess.PIPE, text=True, timeout=120)


def test_a_closed_pipe_that_has_both_outputs_hides_no_failure(project):
    (project.folder / "result.json").write_text('{"session_id": "s"}')
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "wb") as pipe:
        assert in_a_shell(project, "check result.json 2>&1", pipe).returncode == 1


@pytest.mark.parametrize("closing", [">&-", "<&- >&- 2>&-"])
def test_a_command_does_its_work_with_its_outputs_closed(project, closing):
    project.configure(agents={"reader": {"reward": "exact"}})
    project.tasks(ROWS)
    done = in_a_shell(project, f"submit tasks.jsonl --run r {closing}")
    assert (done.returncode, done.stderr) == (0, "")
    assert project.cli("seal", "r").out == "r: sealed\n"


def test_what_is_written_past_a_redirection_is_set_aside_too(project, monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    code = "import sys; from rollbook.cli.output.result import users_printing_aside as aside\n"
    process = project.python("-c", code + "with aside(): sys.__stdout__.write('noise')")
    assert process.communicate() == ("", "noise")


def test_a_full_disk_is_an_error(project):
    with Path("/dev/full").open("wb") as full:
        assert ended(project, ["schema"], full) == (2, "error: a file: No space left on device\n")


def test_an_error_is_the_last_word_of_a_command_that_has_loaded_torch(project):
    assert ended(project, ["audit", "fidelity", "r"], subprocess.DEVNULL) == (2, "error: there is no run 'r'\n")

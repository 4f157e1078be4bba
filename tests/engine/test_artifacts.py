"""What an agent leaves in out/, and the rewards that read it."""

import hashlib
import sys
import textwrap
import uuid

import pytest

from rollbook.engine.artifacts import MAX_FILES
from rollbook.schemas.errors import ConfigurationError
from tests.support.logs import embedded_only
from tests.support.scripted import call, script


@pytest.fixture
def grade_with(project, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])

    def configure(source, **agent):
        module = f"grader_{uuid.uuid4().hex}"
        (project.folder / f"{module}.py").write_text(textwrap.dedent(source))
        project.configure(agents={"reader": {"tools": ["write"], "reward": f"{module}:grade", **agent}})

    return configure


@pytest.fixture
def leaving(project, play, bubblewrap):
    """Gives, by path, the content of each artifact or the reason that it was left out."""

    async def leaving(command, **sandbox):
        project.configure(agents={"reader": {"tools": ["bash"]}}, sandbox=sandbox)
        callback, _ = await play(call("bash", command=command), "done")
        assert callback.outcome.end_reason == "answered", callback.outcome.error
        home = project.config.home
        return {each.path: each.left_out or (home / each.file).read_bytes() for each in callback.outcome.artifacts}

    return leaving


@embedded_only
def test_a_grader_reads_the_artifacts_and_sql_and_show_find_them(either, grade_with):
    grade_with("""
        def grade(submission):
            assert submission.reply == "done"
            return submission.metadata["worth"] * (submission.artifacts.get("a/b.md") == submission.answer.encode())
    """)
    writes = [call("write", path="out/a/b.md", content="Märta"), call("write", path="notes", content="Märta")]
    rows = [{"prompt": script(write, "done"), "answer": "Märta", "metadata": {"worth": 3}} for write in writes]
    either.cli("run", either.tasks(rows), "--run", "r")
    assert [row["reward"] for row in either.exported("r")] == [3, 0]
    [kept] = either.sql("SELECT * FROM artifacts")
    content = (either.config.home / kept["file"]).read_bytes()
    assert (kept["path"], kept["size"], content) == ("a/b.md", 6, "Märta".encode())
    assert kept["sha256"] == hashlib.sha256(content).hexdigest()
    assert f"artifact: a/b.md, 6 bytes, at {kept['file']}" in either.cli("show", kept["episode_id"]).out


async def test_files_are_kept_whole_while_they_fit(leaving):
    made = "cd out; printf 123456 > a; printf 123456 > b; printf 1234 > c; truncate -s 1T d; : > e"
    past = "past sandbox.max_artifact_bytes"
    assert await leaving(made, max_artifact_bytes=10) == {"a": b"123456", "b": past, "c": b"1234", "d": past, "e": b""}


async def test_what_is_no_plain_readable_file_is_listed_and_left_out(leaving):
    found = await leaving(
        "cd out; ln -s ../md link; mkfifo pipe; echo > $'\\xff'; echo > shut; mkdir shut-dir; chmod 0 shut*;"
        " mkdir -p $(printf 'deep/%.0s' $(seq 900)); echo > $'-a \\n\\'b'"
    )
    assert found.pop("-a \n'b") == b"\n"
    assert found.keys() == {"link", "pipe", "\\udcff", "shut", "shut-dir", "/".join(["deep"] * 16)}
    assert all(isinstance(reason, str) for reason in found.values())


@pytest.mark.parametrize(
    ("command", "paths"),
    [
        ("rmdir out", []),
        ("rmdir out; ln -s /usr out", ["out"]),
        ("rmdir out; echo > out", ["out"]),
        ("chmod 0 .", ["out"]),
    ],
)
async def test_out_itself_may_be_spoilt(leaving, command, paths):
    found = await leaving(command)
    assert list(found) == paths and all(isinstance(reason, str) for reason in found.values())


async def test_the_number_of_files_is_bounded(leaving):
    found = list((await leaving("cd out; touch $(seq 1000)")).values())
    assert found == [b""] * MAX_FILES + [f"it and the rest are past {MAX_FILES} files"]


async def test_an_episode_that_fails_keeps_its_artifacts(project, play, model):
    model.respond = lambda request, respond=model.respond: (400, {}) if model.exchanges else respond(request)
    callback, _ = await play(call("write", path="out/a", content="so far"), "never")
    assert (callback.outcome.end_reason, [each.path for each in callback.outcome.artifacts]) == ("model_error", ["a"])


async def test_write_is_held_to_the_disk_limit_without_a_sandbox(project, use):
    project.configure(sandbox={"max_disk_bytes": 10})
    outputs = await use(*(call("write", path=path, content="123456") for path in "aab"))
    assert outputs[1:] == ["wrote 6 bytes to a", "Error: cannot write b: it would pass the limit of 10 bytes of disk"]


@pytest.mark.parametrize(
    ("source", "reward", "error"),
    [
        ("async def grade(submission): return True", 1, None),
        ("def grade(submission): return None", None, None),
        ("def grade(submission): return submission.artifacts['absent']", None, "raised KeyError('absent')"),
        ("def grade(submission): return next(iter(submission.artifacts))", None, "StopIteration"),
        ("def grade(submission): raise SystemExit(1)", None, "raised SystemExit(1)"),
        ("def grade(submission): return float('nan')", None, "returned nan"),
        ("def grade(submission): return '1'", None, "returned '1'"),
        ("import threading\ndef grade(submission): threading.Event().wait()", None, "ran past"),
    ],
)
async def test_a_graders_failure_is_not_a_zero(grade_with, play, source, reward, error):
    grade_with(source, timeout=3 if error == "ran past" else 99)
    outcome = (await play("done"))[0].outcome
    assert (outcome.reward, outcome.end_reason) == (reward, "grader_error" if error else "answered")
    assert error is None or error in outcome.error


@pytest.mark.parametrize("source", ["", "grade = 3", "def grade(a, b): ...", "import absent_module", "def"])
async def test_a_grader_that_cannot_be_used_stops_the_worker(grade_with, play, source):
    grade_with(source)
    with pytest.raises(ConfigurationError, match=r"agents\.reader\.reward: cannot use grader_"):
        await play("done")

"""A row's `workspace`, from its file to its task."""

import csv
import json
import random
import subprocess

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from rollbook.infra import shell_syntax
from rollbook.producers.checking import read_tasks
from rollbook.producers.routing import Router
from rollbook.schemas import codec
from rollbook.schemas.errors import InputError, UnreadableRecord
from rollbook.schemas.rows.native import task_fingerprint
from rollbook.schemas.rows.records import task_from_record
from rollbook.schemas.topics import Position, Topic
from tests.support.repositories import Repository

POSITION = Position(Topic.TASKS, 0, 0)
SHA = "a" * 40
WORKSPACES = [
    {"files": {"a.py": "é\r\n", "b/c": ""}, "hidden_files": {"t.py": 'print("x")'}, "test": "python3 t.py"},
    {"files": {"z.py": "007"}, "setup": "make", "setup_timeout": 90, "test": "true"},
    {"repo": "https://git.invalid/a/b.git", "commit": SHA, "test": "true"},
]


@pytest.fixture
def read(project):
    mounting = {"kind": "command", "command": "true", "mounts": ["shown"], "reward": "tests"}
    project.configure(agents={"coder": {"reward": "tests"}, "reader": {}, "mounting": mounting})

    def read(source, **options):
        return [*read_tasks(project.config, source, "run", **options)]

    return read


def row(workspace, **more):
    return {"prompt": "Fix it.", "agent": "coder", "workspace": workspace, **more}


def test_every_format_gives_the_same_tasks_and_each_workspace_its_own_id(project, read):
    rows = [*map(row, WORKSPACES)]
    tasks = read(rows)
    assert [json.loads(task.workspace_json) for task in tasks] == WORKSPACES
    assert [task.task_id for task in tasks] == [*map(task_fingerprint, tasks)]
    assert len({*map(task_fingerprint, tasks)}) == 3
    pq.write_table(table := pa.Table.from_pylist(rows), project.folder / "tasks.parquet")
    assert table.to_pylist()[0]["workspace"]["files"]["z.py"] is None
    sources = [project.folder / "tasks.parquet", table, table.to_pylist(), project.tasks(rows)]
    for spell in (json.dumps, repr):
        sources.append(project.folder / f"{spell.__name__}.csv")
        with sources[-1].open("w", newline="") as file:
            csv.writer(file).writerows(
                [["Prompt", "Agent", "Workspace"], *([*row(spell(w)).values()] for w in WORKSPACES)]
            )
    sources.append(project.folder / "printed.jsonl")
    sources[-1].write_text(project.cli("submit", project.tasks(rows), "--run", "run", "--dry-run").out)
    for source in sources:
        assert read(source) == tasks
    for given, task in zip(rows, tasks, strict=True):
        assert task_from_record(codec.encode(task), POSITION) == task
        sent = task_from_record(json.dumps({"run": "run", **given}).encode(), POSITION)
        assert Router(project.config).route(sent).workspace_json == task.workspace_json


def test_the_id_depends_on_the_files_and_not_on_their_spelling(read):
    plain = {"files": {"a": "x", "run": "#!/bin/sh"}, "test": "true"}
    spelt = {
        "test": "true",
        "setup": "",
        "files": {"./run": {"text": "#!/bin/sh", "executable": True}, "a": {"base64": "eA=="}},
    }
    other = {"files": {"a": {"text": "x", "executable": True}, "run": "#!/bin/sh"}, "test": "true"}
    first, second, third = map(task_fingerprint, read([row(plain), row(spelt), row(other)]))
    assert first == second != third


@pytest.mark.parametrize(
    "value",
    ["acme", "{oops", "{}", 7, {"id": 1}, {"repo": "a/b"}, {"files": ["a.py"]}, {"files": {"a": "b"}, "owner": "c"}],
)
def test_another_systems_workspace_stays_in_the_metadata(read, value):
    others = {"repo": "a/b", "workspace": value, "files": ["a.py"]}
    for key in ("prompt", "question"):
        rows = [{key: "Who?", **others}]
        for task in read(pa.Table.from_pylist(rows), agent="reader") + read(rows, agent="reader", prompt_column=key):
            assert (task.workspace_json, [*json.loads(task.metadata_json).items()]) == (None, [*others.items()])


def test_a_workspace_that_was_taken_for_metadata_is_explained_to_an_agent_that_needs_one(read):
    with pytest.raises(InputError, match=r"workspace.tset: unknown key \(did you mean 'test'"):
        read(pa.Table.from_pylist([row({"files": {"a": "b"}, "tset": "true"})]))
    with pytest.raises(InputError, match="workspace: is read only beside `prompt`"):
        read([{"question": "Who?", "workspace": WORKSPACES[0]}], agent="coder")


FAULTS = [
    *(({"files": {path: ""}}, "should be a path below") for path in ("../a", "/etc/a", "a/../../b", ".", "")),
    ({"hidden_files": {"a/.GIT/config": ""}}, "lies in .git"),
    ({"files": {"a\\b": ""}}, "no backslash"),
    ({"files": {"a" * 256: ""}}, "longer than"),
    ({"files": {"a/": ""}}, "names a folder"),
    ({"files": {"a": "", "./a": ""}}, "given twice"),
    ({"files": {"a": {"link": "/"}, "a/b/c": ""}}, "'a' is both a file and a folder"),
    ({"files": {"out": ""}}, "folder for artifacts"),
    ({"files": {"a": 1}}, "should be text"),
    ({"files": {"a": {"base64": "!"}}}, "not Base64"),
    ({"files": "start"}, "use `files_from`"),
    ({"files": {"a": "x" * 2**24}}, "more than 16 MiB"),
    ({"files": dict.fromkeys(map(str, range(10_001)), "")}, "more than 10,000 files"),
    ({"setup": "echo 'a"}, "workspace.setup: the shell cannot read it"),
    ({"test": "if true; then"}, "workspace.test: the shell cannot read it"),
    ({"setup_timeout": 0}, "above 0"),
    ({"test": None, "hidden_files": {"a": ""}}, "needs `test`"),
    ({"test": None}, "workspace.test: is required"),
    ({"repo": "repo"}, "needs `commit`"),
    *(({"repo": "repo", "commit": commit}, "all 40 digits") for commit in ("main", "abc1234", "--all")),
    ({"repo": "repo", "commit": SHA}, f"has no commit {SHA}"),
    ({"repo": "https://me:SECRET@git.invalid/a", "commit": SHA}, "no user name"),
    *(
        ({"repo": repo, "commit": SHA}, "should be a folder below")
        for repo in ("ext::true", "ssh://SECRET@git.invalid/a", "git@git.invalid:a", "https://", "git://-x/a")
    ),
    *(({"repo": repo, "commit": SHA}, "is not below") for repo in ("../outside", ".", "repo/deep", "file:///absent")),
    *(({"repo": repo, "commit": SHA}, "would show the agent") for repo in ("corpus/train", ".rollbook", "pages")),
    ({"repo": "--upload-pack=true", "commit": SHA}, "is not a folder"),
    ({"repo": "http://GIT.invalid:80/x/../cases/ferry.git", "commit": SHA}, "lies on `git_host`"),
]


def test_a_fault_is_refused_with_its_cause_in_a_file_and_on_the_topic(project, read):
    project.configure(git_host="https://git.invalid/cases")
    Repository(project.folder / "repo").commit({"a": ""})
    (project.folder.parent / "outside").mkdir()
    (project.folder / "repo/deep").symlink_to(project.folder.parent / "outside")
    (project.folder / "pages").symlink_to("corpus")
    router = Router(project.config)
    for fault, cause in FAULTS:
        given = row({"test": "true", **fault})
        with pytest.raises(InputError, match="row 1") as submitted:
            read([given])
        with pytest.raises((InputError, UnreadableRecord)) as sent:
            router.route(task_from_record(json.dumps({"run": "run", **given}).encode(), POSITION))
        for message in (str(submitted.value), str(sent.value)):
            assert cause in message
            assert "SECRET" not in message


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (row({"test": "true"}, agent="reader"), "would never run it. Give it `reward: tests`"),
        (row({"setup": "true"}, agent="reader"), "has no sandbox to run it in"),
        (row(None), "workspace.test: is required"),
        (row({"files": {"md/a": ""}, "test": "true"}, case_id="ferry", timestep=1), "clashes with the case"),
        (row({"files_from": "corpus", "test": "true"}), "what `corpus` holds"),
        (row({"files_from": "shown", "hidden_files_from": "shown/tests", "test": "true"}), "holds the hidden files"),
        (row({"hidden_files_from": "shown/tests", "test": "true"}, agent="mounting"), "mounts would show"),
        (row({"repo": "shown", "commit": SHA, "test": "true"}, agent="mounting"), "mounts would show"),
    ],
)
def test_a_workspace_must_fit_its_agent_and_show_it_nothing_hidden(project, read, given, cause):
    (project.folder / "shown/tests").mkdir(parents=True)
    with pytest.raises(InputError, match=cause):
        read([given])


def test_submit_reads_a_folder_into_the_task_and_the_topic_may_name_none(project, read):
    folder = project.folder.parent / "elsewhere"
    (folder / "__pycache__").mkdir(parents=True)
    for name, content in {"a": b"old", "blob": b"\xff", "run": b"true", "__pycache__/a.pyc": b""}.items():
        (folder / name).write_bytes(content)
    (folder / "run").chmod(0o755)
    (folder / "link").symlink_to("../corpus")
    (project.folder / "start").symlink_to(folder)
    given = row({"files_from": "start", "files": {"a": "new"}, "test": "true"})
    files = {
        "a": "new",
        "blob": {"base64": "/w=="},
        "link": {"link": "../corpus"},
        "run": {"text": "true", "executable": True},
    }
    assert json.loads(read([given])[0].workspace_json) == {"files": files, "test": "true"}
    with pytest.raises(InputError, match="only `submit` reads folders"):
        Router(project.config).route(task_from_record(json.dumps({"run": "run", **given}).encode(), POSITION))


def test_a_command_that_is_passed_without_a_shell_is_one_that_the_shell_reads():
    pieces = [
        "a",
        "a=b",
        "if",
        "fi",
        "time",
        "in",
        " ",
        " ",
        " ",
        "'",
        '"',
        "'x y'",
        ";",
        "&&",
        "|",
        "*",
        "@",
        "-",
        "(",
    ]
    rng = random.Random(0)
    commands = {"".join(rng.choices(pieces, k=rng.randint(1, 9))) for _ in range(30_000)}
    plain = [*filter(shell_syntax._PLAIN.fullmatch, commands)]
    assert len(plain) > 500
    assert subprocess.run(["bash", "-n"], input="\n".join(plain).encode()).returncode == 0

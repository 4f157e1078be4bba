import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from rollbook.retrieval.corpus.folder import Corpus
from rollbook.retrieval.git.source import GitHost
from rollbook.schemas.errors import ConfigurationError, InputError
from tests.retrieval.git.repositories import (
    MARKER,
    commit,
    every_object,
    git,
    heads,
    page_files,
    start,
    with_a_future,
    workspace_of,
    write_files,
)
from tests.support.project import PAGES, write_case


def test_a_marker_in_a_later_commit_a_parent_a_tag_and_the_reflog_is_in_no_object(tmp_path, host_at):
    source = with_a_future(tmp_path / "host/ferry.git", PAGES)
    assert every_object(source).count(MARKER) >= 8
    snapshot = host_at(tmp_path / "host").snapshot("ferry", 2)
    workspace = workspace_of(snapshot, tmp_path / "workspace")
    objects = every_object(workspace)
    assert PAGES[1] in objects
    assert MARKER not in objects
    assert heads(source)["main"] not in objects
    assert not any(str(tmp_path).encode() in content for content in snapshot.git_files.values())

    start(tmp_path / "plain/ferry.git", "timestep-2", {**page_files(PAGES[:2]), "AGENTS.md": "Cite pages.\n"})
    git(tmp_path / "plain/ferry.git", "gc", "-q")
    assert host_at(tmp_path / "plain").snapshot("ferry", 2) == snapshot


def test_a_workspace_is_a_clean_shallow_repository_that_takes_commits(corpus, push, host_at, tmp_path):
    push(corpus, "--to", "host")
    snapshot = host_at("host").snapshot("ferry", 2)
    workspace = workspace_of(snapshot, tmp_path / "workspace")
    assert len(snapshot.git_files) == 7
    assert git(workspace, "status", "--porcelain", "--branch") == "## timestep-2"
    assert git(workspace, "fsck", "--strict", "--unreachable") == ""
    assert git(workspace, "rev-parse", "--is-shallow-repository") == "true"
    assert git(workspace, "remote") == git(workspace, "reflog", "--all") == git(workspace, "tag") == ""
    assert git(workspace, "log", "--format=%s") == "The case at timestep 2"
    assert git(workspace, "ls-files").splitlines() == list(snapshot.content)
    commit(write_files(workspace, {"out/answer.md": "Marta"}), "Answer")
    assert git(workspace, "show", "--name-only", "--format=%an") == "Agent\n\nout/answer.md"


@pytest.mark.parametrize("seed", range(3))
def test_snapshots_and_commits_are_the_same_whether_or_not_later_pages_exist(seed, push, host_at, tmp_path):
    chance = random.Random(seed)
    words = ["ferry", "Überfahrt", "渡し船", "\n", "data 3\n", "done\n", '"']
    pages = [" ".join(chance.choices(words, k=chance.randrange(400))) for _ in range(12)]
    timesteps = sorted(chance.sample(range(1, 13), 5))
    for name, count in (("short", 3), ("long", 5)):
        write_case(tmp_path / name, "ferry", pages, timesteps[:count])
        push(name, "--to", f"{name}-host")
    assert heads(tmp_path / "short-host/ferry.git").items() < heads(tmp_path / "long-host/ferry.git").items()
    for timestep in timesteps[:3]:
        snapshot = host_at("long-host").snapshot("ferry", timestep)
        assert snapshot == host_at("short-host").snapshot("ferry", timestep)
        assert [page.text for page in snapshot.pages] == pages[:timestep]


def test_the_users_git_settings_change_nothing(corpus, push, host_at, tmp_path, monkeypatch):
    push(corpus, "--to", "before")
    before = host_at("before").snapshot("ferry", 2)
    settings = '[core]\ncompression=9\n[index]\nversion=4\n[url "/nowhere"]\ninsteadOf=/\n[push]\ngpgSign=true\n'
    home = write_files(tmp_path / "home", {".gitconfig": settings})
    variables = {
        "HOME": home,
        "TZ": "Asia/Tokyo",
        "GIT_CONFIG_SYSTEM": home / ".gitconfig",
        "GIT_CONFIG_PARAMETERS": "'index.version=4'",
        "GIT_DEFAULT_HASH": "sha256",
        "GIT_INDEX_FILE": home / "index",
        "GIT_OBJECT_DIRECTORY": home,
        "GIT_WORK_TREE": home,
        "GIT_AUTHOR_NAME": "Someone",
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, str(value))
    start(tmp_path / "around", "main", {"a": ""})
    git(tmp_path / "around", "config", "url./nowhere.insteadOf", "/")
    monkeypatch.chdir(tmp_path / "around")
    push(corpus, "--to", "../after")
    assert heads(tmp_path / "after/ferry.git") == heads(tmp_path / "before/ferry.git")
    assert host_at("../after").snapshot("ferry", 2) == before
    assert [path.name for path in home.iterdir()] == [".gitconfig"]


def test_text_reads_as_it_does_in_a_folder(push, host_at, tmp_path):
    saved = [b"\xef\xbb\xbfOne\r\n", "Zwei ü\r".encode("utf-16"), b"", b"\xef\xbb\xbf" * 2 + b"Four"]
    start(tmp_path / "foreign/ferry.git", "timestep-4", page_files(saved))
    folder = tmp_path / "corpus/train/cases/ferry/timestep-4"
    write_files(folder, {name.replace("md/", "pages/"): data for name, data in page_files(saved).items()})
    push("corpus", "--to", "pushed")
    expected = Corpus(tmp_path / "corpus").snapshot("ferry", 4)
    assert [page.text for page in expected.pages[:3]] == ["One\n", "Zwei ü\n", ""]
    for host in ("foreign", "pushed"):
        assert host_at(host).snapshot("ferry", 4).fingerprint == expected.fingerprint


def test_a_skill_with_an_odd_name_keeps_it(host_at, tmp_path):
    card = 'skills/ü "q"\n\\/SKILL.md'
    start(tmp_path / "host/ferry.git", "timestep-1", {**page_files(["One"]), card: "Card", "skills/x/other.md": "No"})
    snapshot = host_at("host").snapshot("ferry", 1)
    assert snapshot.instructions == {card: "Card"}
    assert git(workspace_of(snapshot, tmp_path / "workspace"), "status", "--porcelain") == ""


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"md/page_0001.md": "One"}, "lacks md/page_0002.md"),
        ({"md/page_0001.md": "One", "md/page_2.md": "Two"}, "lacks md/page_0002.md"),
        (page_files(PAGES), "holds md/page_0003.md, which is later"),
        (page_files(["One", b"\n\xff"]), "md/page_0002.md, line 2: not UTF-8"),
    ],
)
def test_a_faulty_branch_is_refused(files, cause, host_at, tmp_path):
    start(tmp_path / "host/ferry.git", "timestep-2", files)
    with pytest.raises(InputError, match=f"ferry.git, branch timestep-2: {cause}"):
        host_at("host").snapshot("ferry", 2)


@pytest.mark.parametrize("path", ["md", "md/page_0001.md", "AGENTS.md", "skills", "skills/a", "skills/a/SKILL.md"])
@pytest.mark.parametrize(("mode", "kind"), [("120000", "a link"), ("160000", "a submodule")])
def test_links_and_submodules_are_refused(path, mode, kind, host_at, tmp_path):
    source = start(tmp_path / "host/ferry.git", "timestep-1", page_files(["One"]))
    target = git(source, "rev-parse", "HEAD:md/page_0001.md" if kind == "a link" else "HEAD")
    git(source, "update-index", "--add", "--replace", "--cacheinfo", f"{mode},{target},{path}")
    git(source, "commit", "-q", "-m", "Odd")
    with pytest.raises(InputError, match=f"'{path}' is {kind}"):
        host_at("host").snapshot("ferry", 1)


@pytest.mark.parametrize("name", ["..", ".git"])
def test_a_skill_cannot_be_written_to_another_place(name, host_at, tmp_path):
    source = start(tmp_path / "host/ferry.git", "main", {**page_files(["One"]), "a/SKILL.md": "Card"})
    skills = git(source, "mktree", feed=f"040000 tree {git(source, 'rev-parse', 'HEAD:a')}\t{name}\n".encode())
    root = git(source, "mktree", feed=f"{git(source, 'ls-tree', 'HEAD')}\n040000 tree {skills}\tskills\n".encode())
    git(source, "branch", "timestep-1", git(source, "commit-tree", "-m", "Odd", root))
    with pytest.raises(InputError, match="not a path that a workspace can hold"):
        host_at("host").snapshot("ferry", 1)


@pytest.mark.parametrize(
    ("case_id", "timestep", "cause"),
    [
        ("ferry", 4, "has no branch timestep-4"),
        ("ferry", -1, "has no branch timestep--1"),
        ("barge", 1, "there is no repository .*barge.git"),
        ("../host/ferry", 1, "cannot be on a git host"),
    ],
)
def test_what_is_not_there_is_named(case_id, timestep, cause, corpus, push, host_at):
    push(corpus, "--to", "host")
    with pytest.raises(InputError, match=cause):
        host_at("host").snapshot(case_id, timestep)


def test_threads_share_a_host(corpus, push, host_at):
    push(corpus, "--to", "host")
    host, timesteps = host_at("host"), [1, 2, 3] * 4
    with ThreadPoolExecutor(6) as pool:
        snapshots = list(pool.map(lambda timestep: host.snapshot("ferry", timestep), timesteps))
    assert [len(snapshot.pages) for snapshot in snapshots] == timesteps
    assert snapshots == snapshots[:3] * 4


def test_check_names_a_missing_folder_and_a_missing_or_old_git(tmp_path, monkeypatch):
    host = GitHost("host", tmp_path, relative_to=tmp_path / "project")
    with pytest.raises(ConfigurationError, match="project/host is not a folder"):
        host.check()
    (tmp_path / "project/host").mkdir(parents=True)
    host.check()
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(ConfigurationError, match="needs the program git"):
        host.check()
    (write_files(tmp_path, {"git": "#!/bin/sh\necho git version 2.9.5\n"}) / "git").chmod(0o755)
    with pytest.raises(ConfigurationError, match=r"needs git 2\.32 or newer"):
        host.check()

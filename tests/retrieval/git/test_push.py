import shutil

import pytest
import yaml

from tests.retrieval.git.repositories import git, heads, page_files, with_a_future, write_files
from tests.support.project import PAGES, write_case


def test_a_branch_holds_its_timestep_and_reaches_nothing_later(corpus, push, tmp_path):
    printed = push(corpus, "--to", (tmp_path / "a host").as_uri())
    assert printed.out == "ferry: created; added timestep-1, timestep-2, timestep-3\n"
    repository = tmp_path / "a host/ferry.git"
    files = git(repository, "ls-tree", "-r", "--name-only", "timestep-2").split()
    assert files == ["AGENTS.md", "md/page_0001.md", "md/page_0002.md", "out/.gitkeep", "skills/sum/SKILL.md"]
    later = git(repository, "rev-parse", "timestep-3:md/page_0003.md")
    assert later not in git(repository, "rev-list", "--objects", "timestep-2")
    assert git(repository, "symbolic-ref", "HEAD") == "refs/heads/timestep-1"
    assert git(repository, "fsck", "--strict", "--unreachable") == ""
    # Users keep these ids, so the recipe may not drift.
    assert heads(repository)["timestep-3"] == "48def73c1021b40ec39d107a940f46f88353b0a2"


def test_pushing_again_says_what_changed(corpus, push, tmp_path):
    push(corpus, "--to", "host")
    assert push(corpus, "--to", "host").out == "ferry: up to date\n"
    shutil.rmtree(corpus / "train")
    write_case(corpus, "ferry", [*PAGES, "Four"], (1, 2, 4))
    assert push(corpus, "--to", "host").out == "ferry: added timestep-4; deleted timestep-3\n"
    (corpus / "train/cases/ferry/timestep-4/pages/page_0004.md").write_text("Vier")
    assert push(corpus, "--to", "host").out == "ferry: changed timestep-4\n"
    shutil.rmtree(corpus / "train/cases/ferry/timestep-1")
    push(corpus, "--to", "host")
    push(corpus, "--to", "fresh")
    assert heads(tmp_path / "host/ferry.git") == heads(tmp_path / "fresh/ferry.git")
    assert git(tmp_path / "host/ferry.git", "symbolic-ref", "HEAD") == "refs/heads/timestep-2"


def test_other_branches_and_tags_stay(corpus, push, tmp_path):
    source = with_a_future(tmp_path / "source", PAGES)
    git(source, "checkout", "-q", "main")
    git(source, "branch", "timestep-9-draft")
    git(tmp_path, "clone", "-q", "--bare", source, "host/ferry.git")
    repository = tmp_path / "host/ferry.git"
    kept = ("rev-parse", "HEAD", "main", "timestep-9-draft", "--tags")
    before = git(repository, *kept)
    printed = push(corpus, "--to", "host")
    assert printed.out == "ferry: added timestep-1; changed timestep-2, timestep-3; left alone main, timestep-9-draft\n"
    assert git(repository, *kept) == before


def test_a_thousand_timesteps_stored_once(push, host_at, tmp_path):
    pages = {name.replace("md/", "pages/"): text for name, text in page_files(map(str, range(1000))).items()}
    write_files(tmp_path / "corpus/train/cases/long", {**pages, "case.yaml": f"timesteps: {list(range(1, 1001))}"})
    assert push("corpus", "--to", "host").out.endswith("timestep-6 and 994 more\n")
    assert [page.text for page in host_at("host").snapshot("long", 700).pages] == list(map(str, range(700)))


def test_the_host_comes_from_the_flag_then_the_configuration_then_the_corpus(corpus, push, tmp_path):
    assert "no git host is named" in push(corpus, status=2).err
    write_files(corpus, {"corpus.yaml": f"owner: us\nforgejo: {{base_url: '{tmp_path.as_uri()}/third/'}}"})
    push(corpus)
    write_files(tmp_path, {"project/rollbook.yaml": yaml.safe_dump({"corpus": str(corpus), "git_host": "second"})})
    push("--config", "project/rollbook.yaml")
    push("--config", "project/rollbook.yaml", "--to", "first")
    assert all((tmp_path / host / "ferry.git").is_dir() for host in ("first", "project/second", "third/us"))


@pytest.mark.parametrize(
    ("date", "stored"),
    [
        ("2026-01-01T00:00:00 +0000", "1767225600 +0000"),
        ("2026-01-01", "1767225600 +0000"),
        ("2026-01-01 00:00:00 UTC", "1767225600 +0000"),
        ("2025-12-31T18:30:00-05:30", "1767225600 -0530"),
        ("Thu, 1 Jan 2026 01:00:00 +0100", "1767225600 +0100"),
        ("@1767225600 +0100", "1767225600 +0100"),
    ],
)
def test_the_identity_comes_from_the_corpus(date, stored, corpus, push, tmp_path):
    write_files(corpus, {"corpus.yaml": f"git: {{name: Jörg, email: j@example.invalid, date: '{date}'}}"})
    push(corpus, "--to", "host")
    made = git(tmp_path / "host/ferry.git", "cat-file", "commit", "timestep-2")
    assert made.count(f" Jörg <j@example.invalid> {stored}\n") == 2


@pytest.mark.parametrize(
    "line", ["date: yesterday", "date: 01/02/2026", "date: 1969-01-01", 'name: "A\\nB"', "email: <a>"]
)
def test_an_unusable_identity_is_refused(line, corpus, push, tmp_path):
    write_files(corpus, {"corpus.yaml": f"git:\n  {line}"})
    assert f"corpus.yaml: git.{line.partition(':')[0]}: should be" in push(corpus, "--to", "host", status=1).err
    assert not (tmp_path / "host").exists()


def test_nothing_is_pushed_from_a_faulty_corpus(corpus, push, tmp_path):
    write_case(corpus, "zeppelin", PAGES[:1], (2,))
    assert "zeppelin/timestep-2/pages/page_0002.md: is missing" in push(corpus, "--to", "host", status=1).err
    assert not (tmp_path / "host").exists()


def test_every_case_that_cannot_name_a_repository_is_refused_first(corpus, push, tmp_path):
    names = ["z z", "zürich", "z.wiki", "z.GIT", "z..z", "z" * 101]
    for name in names:
        write_case(corpus, name, PAGES, (1,))
    error = push(corpus, "--to", "host", status=2).err
    assert all(repr(name) in error for name in names)
    assert not (tmp_path / "host").exists()


def test_a_host_that_is_a_file_is_refused(corpus, push, tmp_path):
    write_files(tmp_path, {"host": "Mine"})
    assert "cannot be created: Not a directory" in push(corpus, "--to", "host", status=2).err

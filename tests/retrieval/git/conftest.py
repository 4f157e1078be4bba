import os

import pytest

from rollbook.retrieval.git import transport
from rollbook.retrieval.git.source import GitHost
from tests.support.commands import run_command
from tests.support.project import PAGES, write_case


@pytest.fixture(autouse=True)
def _plain_surroundings(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("ROLLBOOK_GIT_TOKEN", raising=False)
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setattr(transport, "RETRY_DELAYS_S", (0, 0))


@pytest.fixture
def corpus(tmp_path):
    folder = tmp_path / "it's a [corpus]"
    write_case(folder, "ferry", PAGES, (1, 2, 3))
    (folder / "AGENTS.md").write_text("Cite pages.\n")
    (folder / "skills/sum").mkdir(parents=True)
    (folder / "skills/sum/SKILL.md").write_text("Sum it up.\n")
    return folder


@pytest.fixture
def push(capfd):
    def run(*arguments, status=0):
        capfd.readouterr()
        return run_command(capfd, "corpus", "push", *arguments, status=status)

    return run


@pytest.fixture
def host_at(tmp_path):
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    yield lambda url: GitHost(str(url), scratch)
    assert not list(scratch.iterdir())

import shutil
from dataclasses import replace

import pytest

from rollbook.retrieval.corpus.folder import Corpus
from rollbook.retrieval.git.address import parse_address
from rollbook.retrieval.git.transport import Remote
from rollbook.schemas.errors import ConfigurationError, InputError
from tests.retrieval.git.repositories import MARKER, every_object, heads, with_a_future, workspace_of
from tests.support.gitea import USER, running_gitea
from tests.support.needs import shared_data
from tests.support.project import PAGES

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with running_gitea(tmp_path_factory.mktemp("gitea")) as running:
        yield running


@pytest.fixture
def gitea(server, monkeypatch):
    monkeypatch.setenv("ROLLBOOK_GIT_TOKEN", server.token("write:repository", "write:user", "write:organization"))
    return server


def remote(url, case_id):
    return Remote(parse_address(url, None), case_id)


def test_the_shared_corpus_is_pushed_reproducibly_and_reads_back(gitea, push, host_at, tmp_path):
    corpus, url = Corpus(shared_data("gsj/corpus")), f"{gitea.url}/{USER}"
    assert push(corpus.root, "--to", url).out.count("created") == 4
    assert push(corpus.root, "--to", url).out.count("up to date") == 4
    push(corpus.root, "--to", "folder")
    host = host_at(url)
    host.check()
    for case_id, timesteps in corpus.timesteps().items():
        branches = remote(url, case_id).branches()
        assert branches.commits == heads(tmp_path / f"folder/{case_id}.git")
        described = gitea.api("GET", f"/repos/{USER}/{case_id}")
        assert branches.default == described["default_branch"] == f"timestep-{timesteps[0]}"
        assert described["private"]
        for timestep in timesteps:
            snapshot = host.snapshot(case_id, timestep)
            assert replace(snapshot, git_files={}) == corpus.snapshot(case_id, timestep)
            assert snapshot == host_at("folder").snapshot(case_id, timestep)


def test_a_private_repository_needs_the_token(gitea, corpus, push, host_at, monkeypatch):
    url = gitea.organisation()
    push(corpus, "--to", url)
    monkeypatch.setenv("ROLLBOOK_GIT_TOKEN", gitea.token("read:repository"))
    host = host_at(url)
    host.check()
    assert host.snapshot("ferry", 1).pages[0].text == PAGES[0]
    with pytest.raises(InputError, match="has no branch timestep-4"):
        host.snapshot("ferry", 4)
    with pytest.raises(InputError, match="there is no repository"):
        host.snapshot("barge", 1)
    (corpus / "AGENTS.md").write_text("Changed")
    assert "check the rights of" in push(corpus, "--to", url, status=2).err

    for token, cause in (("", "needs an access token"), ("f" * 40, "rejects the token in ROLLBOOK_GIT_TOKEN")):
        monkeypatch.setenv("ROLLBOOK_GIT_TOKEN", token)
        assert cause in push(corpus, "--to", url, status=2).err
        with pytest.raises(ConfigurationError, match=cause):
            host_at(url).snapshot("ferry", 1)
    with pytest.raises(ConfigurationError, match="rejects the token"):
        host_at(url).check()


def test_an_unknown_owner_and_a_weak_token_are_explained(gitea, corpus, push, monkeypatch):
    error = push(corpus, "--to", f"{gitea.url}/nobody", status=2).err
    assert "the owner 'nobody' is neither the token's user, 'clerk', nor an organisation" in error
    monkeypatch.setenv("ROLLBOOK_GIT_TOKEN", gitea.token("write:repository"))
    assert "needs the scopes" in push(corpus, "--to", f"{gitea.url}/{USER}", status=2).err


def test_the_default_branch_moves_when_its_timestep_goes(gitea, corpus, push, monkeypatch):
    url = gitea.organisation()
    monkeypatch.setenv("ROLLBOOK_GIT_TOKEN", gitea.token("write:repository", "write:organization"))
    push(corpus, "--to", url)
    monkeypatch.setenv("ROLLBOOK_GIT_TOKEN", gitea.token("write:repository"))
    shutil.rmtree(corpus / "train/cases/ferry/timestep-1")
    assert push(corpus, "--to", url).out == "ferry: changed timestep-2, timestep-3; deleted timestep-1\n"
    assert remote(url, "ferry").branches().default == "timestep-2"


def test_a_public_repository_with_a_future_gives_a_workspace_without_one(gitea, host_at, tmp_path, monkeypatch):
    url = gitea.organisation()
    gitea.api("POST", f"/orgs/{url.rpartition('/')[2]}/repos", name="ferry")
    source = with_a_future(tmp_path / "folder/ferry.git", PAGES)
    remote(url, "ferry").push(source / ".git", "refs/heads/*:refs/heads/*", "refs/tags/*:refs/tags/*")
    monkeypatch.delenv("ROLLBOOK_GIT_TOKEN")
    host = host_at(url)
    host.check()
    assert MARKER in host.snapshot("ferry", 3).pages[2].text
    snapshot = host.snapshot("ferry", 2)
    assert MARKER not in every_object(workspace_of(snapshot, tmp_path / "workspace"))
    assert snapshot == host_at("folder").snapshot("ferry", 2)

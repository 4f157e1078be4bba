import socket
import subprocess
import threading
from contextlib import suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from rollbook.retrieval.git import checkout as module
from rollbook.retrieval.git.checkout import checkout, files_at
from rollbook.schemas.errors import RollbookError
from rollbook.schemas.rows.workspace_files import File
from tests.support.repositories import Repository

LONG = "".join(f"line {number}\n" for number in range(2000))


@pytest.fixture
def repo(tmp_path):
    repo = Repository(tmp_path / "served" / "repo")
    repo.commit({"long.txt": LONG + "earlier\n"})
    (repo.folder / "link").symlink_to("long.txt")
    repo.at = repo.commit({"long.txt": LONG, "bin/run": "#!/bin/sh\n", "empty": "", "é \n.txt": "odd"})
    return repo


def go_on(repo):
    """Later commits, against which a repack stores the earlier files as deltas."""
    later = repo.commit({"long.txt": LONG + "the future\n" * 50, "tests/a/test.py": "later"})
    repo.git("tag", "-a", "-m", "Tag", "v1", repo.at)
    repo.git("replace", repo.git("rev-parse", f"{repo.at}:long.txt"), repo.git("rev-parse", f"{later}:long.txt"))
    repo.git("gc", "-q", "--aggressive")
    return later


@pytest.fixture
def daemon(repo):
    """Git's own server, on a loopback port."""

    def serve():
        with suppress(OSError):
            while True:
                with listener.accept()[0] as peer:
                    command = ["git", "daemon", "--inetd", "--export-all", f"--base-path={repo.folder.parent}"]
                    subprocess.run(command, stdin=peer, stdout=peer, stderr=subprocess.DEVNULL)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        yield f"git://127.0.0.1:{listener.getsockname()[1]}/repo"
        listener.shutdown(socket.SHUT_RDWR)


@pytest.fixture
def web(repo):
    """Plain files, from which git can fetch only whole branches."""

    class Handler(SimpleHTTPRequestHandler):
        def do_GET(self):
            server.logins.append(self.headers["Authorization"])
            if not (status := {"private": 401, "moved": 301}.get(self.path.split("/")[1])):
                return super().do_GET()
            self.send_response(status)
            self.send_header("WWW-Authenticate", 'Basic realm="git"')
            self.send_header("Location", self.path.replace("/moved", "/repo/.git"))
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=repo.folder.parent)) as server:
        server.url, server.logins = f"http://127.0.0.1:{server.server_port}", []
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


def test_a_checkout_is_the_same_to_the_byte_whatever_came_later_and_wherever_it_is_from(repo, tmp_path, daemon, web):
    before = checkout(repo.folder, repo.at, tmp_path)
    assert before["link"] == File(b"long.txt", "link")
    assert (before["bin/run"].kind, before["empty"], before["é \n.txt"]) == ("executable", File(b""), File(b"odd"))
    go_on(repo)
    repo.git("update-server-info")
    repo.git("worktree", "add", "-q", tmp_path / "tree")
    repo.git("clone", "-q", "--bare", ".", tmp_path / "bare")
    for source in (repo.folder, tmp_path / "tree", tmp_path / "bare", daemon, f"{web.url}/repo/.git"):
        assert checkout(source, repo.at, tmp_path) == before
    assert not [*tmp_path.glob("git-*")]


def test_files_come_from_a_later_commit_by_file_or_folder(repo, tmp_path):
    later = go_on(repo)
    assert [*files_at(repo.folder, later, ["tests", "bin/run"], tmp_path)] == ["bin/run", "tests/a/test.py"]
    with pytest.raises(RollbookError, match="has no 'tests' at commit"):
        files_at(repo.folder, repo.at, ["tests"], tmp_path)


def test_a_repositorys_own_settings_are_not_read_and_a_submodule_is_an_empty_folder(repo, tmp_path):
    repo.git("update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},vendor")
    repo.git("commit", "-q", "-m", "Submodule")
    commit = repo.git("rev-parse", "HEAD")
    (repo.folder / ".git/config").write_text("[no git could read this")
    assert checkout(repo.folder, commit, tmp_path)["vendor"] == File(b"", "folder")


def test_what_cannot_be_checked_out_says_why(repo, tmp_path, daemon, web, monkeypatch):
    (tmp_path / ".netrc").write_text("machine 127.0.0.1 login worker password made-up\n")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(module, "MAX_BYTES", 1000)
    for source, commit, cause in [
        (repo.folder, "1" * 40, "has no commit 1111"),
        (daemon, "1" * 40, "has no commit 1111"),
        (repo.folder, repo.git("rev-parse", "HEAD^{tree}"), "has no commit"),
        (repo.folder / "bin", repo.at, "is not a git repository"),
        (f"{web.url}/private", repo.at, "needs a login"),
        (f"{web.url}/moved", repo.at, "redirect"),
        (repo.folder, repo.at, "has more than"),
    ]:
        with pytest.raises(RollbookError, match=cause):
            checkout(source, commit, tmp_path)
    assert {*web.logins} == {None}

"""Hosts that misbehave, and the token's secrecy."""

import base64
import os
import shutil
import subprocess
import threading
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from rollbook.infra.local_kafka import free_port
from rollbook.retrieval.git import transport
from rollbook.retrieval.git.address import parse_address
from rollbook.retrieval.git.api import set_default_branch
from rollbook.schemas.errors import ConfigurationError
from tests.retrieval.git.repositories import write_files

TOKEN = "s3cret-token"
ENCODED = base64.b64encode(f"oauth2:{TOKEN}".encode()).decode()


@pytest.fixture
def serve(monkeypatch):
    """Starts a server that gives each request `answer(request)`: a status, headers and a body, or None to hang up."""
    monkeypatch.setenv("ROLLBOOK_GIT_TOKEN", f" {TOKEN}\n")

    def start(answer):
        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                requests.append(self.headers["Authorization"])
                if reply := answer(self):
                    self.send_response(reply[0])
                    for header in reply[1].items():
                        self.send_header(*header)
                    self.end_headers()
                    self.wfile.write(reply[2])

            do_POST = do_PATCH = do_GET

            def log_message(self, *_):
                pass

        requests = []
        server = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        stack.callback(server.shutdown)
        return f"http://127.0.0.1:{server.server_port}", requests

    with ExitStack() as stack:
        yield start


def from_folder(folder, request):
    path, _, query = request.path.partition("?")
    environment = {
        "PATH": os.environ["PATH"],
        "GIT_PROJECT_ROOT": str(folder),
        "GIT_HTTP_EXPORT_ALL": "1",
        "PATH_INFO": path,
        "QUERY_STRING": query,
        "REQUEST_METHOD": request.command,
        "CONTENT_TYPE": request.headers.get("Content-Type", ""),
        "GIT_PROTOCOL": request.headers.get("Git-Protocol", ""),
    }
    sent = request.rfile.read(int(request.headers.get("Content-Length", 0)))
    printed = subprocess.run(["git", "http-backend"], env=environment, input=sent, capture_output=True).stdout
    head, _, body = printed.partition(b"\r\n\r\n")
    return 200, dict(line.split(": ", 1) for line in head.decode().splitlines()), body


@pytest.mark.parametrize("failure", [(503, {}, b""), None])
@pytest.mark.parametrize("failing", [(1, 2), (2,), (3,)])
def test_a_host_that_is_briefly_away_is_tried_again(failure, failing, serve, corpus, push, host_at, tmp_path):
    push(corpus, "--to", "us")
    url, requests = serve(lambda request: failure if len(requests) in failing else from_folder(tmp_path, request))
    assert host_at(f"{url}/us").snapshot("ferry", 2) == host_at("us").snapshot("ferry", 2)


def test_retries_are_bounded_and_a_token_that_the_host_repeats_is_hidden(serve, host_at):
    url, requests = serve(lambda _: (503, {"Content-Type": "text/plain"}, f"\x1b[2Jbusy {TOKEN} {ENCODED}".encode()))
    with pytest.raises(ConfigurationError, match=r"does not answer.*busy \*\*\* \*\*\*") as raised:
        host_at(f"{url}/us").snapshot("ferry", 1)
    assert str(raised.value).isprintable()
    assert requests == [f"Basic {ENCODED}"] * 3


@pytest.mark.parametrize("limit", ["SILENCE_S", "TIMEOUT_S"])
def test_a_silent_host_is_given_up_on(limit, serve, host_at, monkeypatch):
    monkeypatch.setattr(transport, limit, 1)
    released = threading.Event()
    url, _ = serve(lambda _: released.wait() and None)
    try:
        with pytest.raises(ConfigurationError, match="does not answer"):
            host_at(f"{url}/us").snapshot("ferry", 1)
    finally:
        released.set()


def test_a_host_that_is_down_is_named(corpus, push, host_at, monkeypatch):
    monkeypatch.setenv("ROLLBOOK_GIT_TOKEN", TOKEN)
    url = f"http://127.0.0.1:{free_port()}"
    assert f"the git host {url} does not answer" in push(corpus, "--to", f"{url}/us", status=2).err
    host = host_at(f"{url}/us")
    for call in (host.check, lambda: host.snapshot("ferry", 1)):
        with pytest.raises(ConfigurationError, match=f"the git host {url} does not answer"):
            call()


def test_a_redirect_is_not_followed(serve, corpus, push, host_at):
    elsewhere, forwarded = serve(lambda _: (404, {}, b""))
    url, _ = serve(lambda request: (302, {"Location": elsewhere + request.path}, b""))
    assert "redirect" in push(corpus, "--to", f"{url}/us", status=2).err
    with pytest.raises(ConfigurationError, match="redirect"):
        host_at(f"{url}/us").snapshot("ferry", 1)
    assert forwarded == []


def test_the_token_is_on_no_command_line_and_in_no_file(serve, corpus, push, host_at, tmp_path, monkeypatch):
    push(corpus, "--to", "us")
    spy = f'#!/bin/sh\necho "$@" >> "{tmp_path}/commands"\nexec "{shutil.which("git")}" "$@"\n'
    (write_files(tmp_path, {"bin/git": spy}) / "bin/git").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    monkeypatch.setenv("GIT_TRACE_CURL", str(tmp_path / "trace"))
    monkeypatch.setenv("GIT_TRACE_REDACT", "0")
    written = []

    def answer(request):
        written.extend(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
        return from_folder(tmp_path, request)

    url, requests = serve(answer)
    written.extend(host_at(f"{url}/us").snapshot("ferry", 1).git_files.values())
    assert set(requests) == {f"Basic {ENCODED}"}
    assert any(f"{url}/us/ferry.git".encode() in content for content in written)
    assert not any(secret.encode() in content for content in written for secret in (TOKEN, ENCODED))


def test_the_default_branch_is_set_only_once_the_host_has_taken_in_the_first_push(serve):
    methods = []

    def answer(request):
        request.rfile.read(int(request.headers.get("Content-Length", 0)))
        methods.append(request.command)
        return 200, {}, b'{"empty": true}' if len(methods) < 3 else b'{"empty": false}'

    url, _ = serve(answer)
    set_default_branch(parse_address(f"{url}/us", Path()), "ferry", "timestep-2")
    assert methods == ["GET", "GET", "GET", "PATCH"]


def test_a_server_without_the_api_is_explained(serve, corpus, push):
    url, _ = serve(lambda _: (404, {}, b"<html>"))
    assert "no Gitea or Forgejo API" in push(corpus, "--to", f"{url}/us", status=2).err


@pytest.mark.parametrize(
    "url",
    [
        f"http://us:{TOKEN}@127.0.0.1/us",
        f"http://us:1/{TOKEN}@127.0.0.1/us",
        f"http://127.0.0.1/us?token={TOKEN}",
        f"us:{TOKEN}@127.0.0.1/us",
        f"ssh://{TOKEN}@127.0.0.1/us",
        f"http://127.0.0.1:{TOKEN}/us",
        "http://127.0.0.1:3000",
        "http://127.0.0.1:3000/us/ferry.git",
        "http://127.0.0.1/a b/us",
        "http://[::1/us",
        "127.0.0.1:3000/us",
        "git.example.invalid/us",
        "file://server/share",
        "",
    ],
)
def test_an_unusable_url_is_refused_without_being_repeated(url):
    with pytest.raises(ConfigurationError, match="the git host") as raised:
        parse_address(url, Path())
    assert TOKEN not in str(raised.value)


def test_the_token_comes_from_our_variable_or_from_gsjs(monkeypatch):
    monkeypatch.setenv("GSJ_FORGEJO_TOKEN_GSJ_STAGING", "theirs")
    url = "https://127.0.0.1/git/gsj-staging/"
    server = parse_address(url, Path())
    assert (server.root, server.owner, server.token) == ("https://127.0.0.1/git", "gsj-staging", "theirs")
    assert "theirs" not in repr(server)
    monkeypatch.setenv("ROLLBOOK_GIT_TOKEN", "ours")
    assert parse_address(url, Path()).token == "ours"
    monkeypatch.setenv("ROLLBOOK_GIT_TOKEN", "two\nlines")
    with pytest.raises(ConfigurationError, match="ROLLBOOK_GIT_TOKEN should hold the token alone"):
        parse_address(url, Path())

"""Ctrl-C and SIGTERM end any command with 130, without a traceback, half a file or a process left behind."""

import signal
import socket

import pytest

from rollbook.cli import tooling
from rollbook.cli.main import main
from tests.support.project import finish, processes_with, wait_until

AT_AN_IMPORT = """
import signal, sys

class Interrupting:
    def find_spec(self, name, *_):
        if name == {module!r}:
            try:
                signal.raise_signal(signal.SIGINT)
            except KeyboardInterrupt:  # as a compiled module may
                raise ImportError("initialization failed") from None

sys.meta_path.insert(0, Interrupting())
from rollbook.__main__ import program
sys.exit(program())
"""
WHILE_WRITING = """
import signal, sys
from rollbook.cli.audit import report
from rollbook.__main__ import program

report.audited = lambda *_: signal.raise_signal({number})
sys.exit(program())
"""


@pytest.mark.parametrize(
    ("module", "words"),
    [
        ("rollbook.cli.parsers.tree", ["--help"]),
        ("pydantic", ["status"]),
        ("shtab", ["completion", "bash"]),  # the handler's own import
    ],
)
def test_during_an_import(project, module, words):
    process = project.python("-c", AT_AN_IMPORT.format(module=module), *words)
    assert (process.communicate(), process.returncode) == (("", ""), 130)


def test_an_error_that_no_interruption_caused_keeps_its_traceback(monkeypatch):
    monkeypatch.setattr(tooling, "schema", lambda arguments: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        main(["schema"])


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_file_that_was_being_written_stays_as_it_was(project, number):
    (folder := project.folder / "out").mkdir()
    (folder / "report.html").write_text("earlier")
    finish(project.python("-c", WHILE_WRITING.format(number=int(number)), "report", "r", "-o", "out/report.html"), 130)
    assert {file.name: file.read_text() for file in folder.iterdir()} == {"report.html": "earlier"}


def test_a_signal_that_the_caller_ignores_stays_ignored(project):
    code = """
import signal, sys
from rollbook.cli import tooling
from rollbook.__main__ import program

signal.signal(signal.SIGTERM, signal.SIG_IGN)
tooling.schema = lambda _: print(signal.raise_signal(signal.SIGTERM) or "went on")
sys.exit(program())
"""
    assert finish(project.python("-c", code, "schema")) == "went on\n"


def test_a_fetch_from_a_silent_host_ends_with_the_command(project):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}/project.git"
        project.configure(agents={"reader": {"tools": ["read"]}})
        row = {"prompt": "?", "workspace": {"repo": url, "commit": "0" * 40}}
        process = project.start("run", project.tasks([row]), "--run", "r")
        silent.settimeout(90)
        with silent.accept()[0]:
            assert processes_with(url)
            process.send_signal(signal.SIGINT)
            finish(process, 130, seconds=20)
            wait_until(lambda: not processes_with(url), seconds=5)  # git would give up by itself after 30

from functools import partial

import pytest

from tests.support.commands import run_command


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Runs `rollbook corpus ...` in a folder without a configuration, and gives what it printed."""
    monkeypatch.chdir(tmp_path)
    return partial(run_command, capsys, "corpus")


@pytest.fixture
def root(tmp_path):
    return tmp_path / "it's a [corpus]"

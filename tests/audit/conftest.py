from functools import partial

import pytest

from tests.support.commands import run_command


@pytest.fixture
def audit(tmp_path, monkeypatch, capfd):
    """Runs `rollbook audit` in a folder that has no project, and gives what it printed."""
    monkeypatch.chdir(tmp_path)
    return partial(run_command, capfd, "audit")

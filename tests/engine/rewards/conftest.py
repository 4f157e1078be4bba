import sys
from types import SimpleNamespace

import pytest

from rollbook.engine.rewards import Grader, Submission


@pytest.fixture(autouse=True)
def import_path(monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])


@pytest.fixture
def grade(project):
    """Grades a reply by a reward that needs no room."""

    async def grade(reward, reply="", answer=None, artifacts=None):
        project.configure(agents={"reader": {"reward": reward}})
        submission = Submission(reply, answer, {"n": 1}, artifacts or {})
        return await Grader(project.config, "reader").grade(submission, SimpleNamespace(grader_output=grade.output))

    grade.output = []
    return grade

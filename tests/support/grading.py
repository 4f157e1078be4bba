"""Rewards of a project's own, which a test can correct between two commands."""

import json
import shutil
import sys

import pytest

from tests.support.scripted import follow_script, script
from tests.support.tiny_tokenizer import encode

PRELUDE = """
import json, os, time
from pathlib import Path

HERE = Path(__file__).parent

def note(name, value):
    with (HERE / name).open("a") as file:
        file.write(json.dumps(value) + "\\n")
"""


@pytest.fixture(autouse=True)
def forgetting_modules(monkeypatch):
    """For a test module to import. Other tests' projects have modules of the same names."""
    monkeypatch.setattr(sys, "path", [each for each in sys.path if "[project]" not in each])
    yield
    for name in ("grading", "agents"):
        sys.modules.pop(name, None)


def write_module(project, source, name="grading"):
    """This process forgets the one before."""
    (project.folder / f"{name}.py").write_text(PRELUDE + source)
    shutil.rmtree(project.folder / "__pycache__", ignore_errors=True)
    sys.modules.pop(name, None)


def noted(project, name):
    path = project.folder / name
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def saying(request, text):
    return follow_script({**request, "prompt": encode(script(text) + "<|im_start|>assistant")})


def regraded(project, *options, status=0):
    return json.loads(project.cli("regrade", "run", "--json", *options, status=status).out)


def column(project, name):
    return project.value(f"SELECT list({name} ORDER BY task_id, sample) FROM episodes")

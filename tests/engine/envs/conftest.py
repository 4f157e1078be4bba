import textwrap
import uuid

import pytest

HEAD = """
import asyncio, json, os, random, signal, sqlite3, subprocess, sys, threading, time
from pathlib import Path

def note(text):
    with (Path(__file__).parent / "notes").open("a") as file:
        file.write(f"{text}\\n")

class Obedient:
    "Its step gives the value of the reply, as Python."
    def reset(self, seed, task):
        self.task = task
        return eval(task.metadata.get("reset", "None"))
    def step(self, action):
        return eval(action)
    def close(self):
        note(f"closed {self.task.id}")
        eval(self.task.metadata.get("close", "None"))

def spin():
    while True:
        try:
            sum(range(100))
        except Exception:
            pass

def fail(error):
    raise error
"""


@pytest.fixture
def env(project):
    """Gives the agent the class `Env` of this source, and returns its module's name."""

    def env(source="Env = Obedient", agent=(), **settings):
        name = f"mine_{uuid.uuid4().hex}"
        (project.folder / f"{name}.py").write_text(HEAD + textwrap.dedent(source))
        project.configure(agents={"reader": {"env": {"kind": f"{name}:Env", **settings}, **dict(agent)}})
        return name

    return env


@pytest.fixture
def notes(project):
    (path := project.folder / "notes").touch()
    return lambda: path.read_text().splitlines()


@pytest.fixture(params=[False, True], ids=["thread", "process"])
def isolated(request):
    return request.param

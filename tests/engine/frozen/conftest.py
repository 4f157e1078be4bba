import json
import sys
import uuid
from dataclasses import dataclass
from typing import Any

import pytest
import yaml

from rollbook.engine.frozen.thawing import thawed
from rollbook.pins.locked_settings import NotTheFrozenAgent
from rollbook.schemas.config_file import load_config
from tests.support import tiny_tokenizer

TOOL = '''
from pathlib import Path

from .words import shout

Path(__file__).with_name("imported").touch()


def greet(who: str) -> str:
    """Greets someone."""
    return shout(f"hello {who}")
'''


@dataclass
class Frozen:
    """A project whose agent has code, weights, files and pins."""

    project: Any
    package: str

    @property
    def file(self):
        return self.project.folder / "agent.json"

    @property
    def document(self):
        return json.loads(self.file.read_text())

    def freeze(self, *options):
        return self.project.cli("freeze", *options).out.strip()

    def lock(self):
        """Freezes the project, and holds it to that."""
        identity = self.freeze()
        self.project.configure(frozen="agent.json")
        return identity

    def set(self, key, value):
        *above, last = key.split(".")
        section = self.project.settings
        for part in above:
            section = section.setdefault(part, {})
        section[last] = value
        self.project.configure()

    def write(self, name, text):
        (path := self.project.folder / name.replace("PACKAGE", self.package)).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)

    def edit(self, name, old, new):
        text = (self.project.folder / name.replace("PACKAGE", self.package)).read_text()
        assert old in text
        self.write(name, text.replace(old, new))

    def elsewhere(self, **settings):
        """Another project that uses the agent."""
        (folder := self.project.folder.with_name("elsewhere")).mkdir(exist_ok=True)
        document = {"frozen": str(self.file), **settings}
        (folder / "rollbook.yaml").write_text(yaml.safe_dump(document, width=10_000))  # a folded path would move lines
        return folder / "rollbook.yaml"

    def changed_parts(self, file=None):
        """Those for which a worker would refuse."""
        try:
            thawed(load_config(file or self.project.file))
        except NotTheFrozenAgent as error:
            return {change.partition(": ")[0].replace(self.package, "PACKAGE") for change in error.changes}
        return set()


@pytest.fixture
def agent(project, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    made = Frozen(project, f"users_{uuid.uuid4().hex}")
    made.write("PACKAGE/__init__.py", "")
    made.write("PACKAGE/tools.py", TOOL)
    made.write("PACKAGE/words.py", "def shout(text):\n    return text.upper()\n")
    made.write("PACKAGE/unused.py", "")
    made.write("notes/names.txt", "Marta\n")
    tiny_tokenizer.save(project.folder / "weights")
    made.write("weights/config.json", "{}")
    made.write("weights/model.safetensors", "tensors")
    made.write("pins.json", json.dumps({"pins": {"logprob_mode": ["raw"]}}))
    reader = {"tools": ["read", f"{made.package}.tools:greet"], "system_prompt": "Be brief.", "files": ["notes"]}
    project.configure(agents={"reader": reader})
    made.set("model.weights", "weights")
    return made


@pytest.fixture
def robot(agent):
    """The same project with a robot's agent, which has a service."""
    agent.write("PACKAGE/eyes.py", "from . import words\n\n\nclass Eyes:\n    pass\n")
    agent.write("nets/eyes/net.pt", "tensors")
    options = {"threshold": 0.5, "device": "cuda:1", "api_key": "hunter2"}
    eyes = {"code": f"{agent.package}.eyes:Eyes", "weights": "nets/eyes", "role": "perception", "options": options}
    agents = {"reader": {"embodiment": "twin_six", "services": ["eyes"]}}
    agent.project.configure(agents=agents, services={"eyes": eyes, "kinematics": {"mode": "resident"}})
    return agent

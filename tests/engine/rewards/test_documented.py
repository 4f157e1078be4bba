"""The manual's rewards and its tool give what it says, with a model that plays along."""

import json
import re

import yaml

from tests.docs.markdown import ROOT, blocks
from tests.support.project import finish
from tests.support.scripted import call, script

REWARDS, AGENTS = ROOT / "docs/how-to/reward.md", ROOT / "docs/how-to/agent.md"


def settings_in(page):
    return [yaml.safe_load(block.text) for block in blocks(page) if block.language == "yaml"]


def test_the_examples_run(project, bubblewrap, monkeypatch):
    monkeypatch.setenv("VERIFIER_TOKEN", "token")
    for block in (*blocks(REWARDS), *blocks(AGENTS)):
        if block.language == "python":
            (project.folder / block.title).write_text(block.text)
    function, extract, several, command, _judge, http, turn, group, _regraded = settings_in(REWARDS)
    examples = {"extract": extract, "several": several, "command": command, "turn": turn, "group": group}
    examples |= {"function": function["agents"]["reader"], "tool": settings_in(AGENTS)[0]["agents"]["forecaster"]}
    examples |= {"http": http}  # built, and not called
    project.configure(agents={name: {"tools": ["write"], **each} for name, each in examples.items()})
    plays = {
        "extract": (["Hm.\nAnswer: Oslo"], "Oslo"),
        "several": ([r"\boxed{3}"], 4),
        "command": ([call("write", path="solution.py", content="def add(a, b): return a + b"), "done"], None),
        "function": ([call("write", path="out/report.md", content="Oslo"), "done"], "Oslo"),
        "turn": (["Sorry, Oslo"], "Oslo"),
        "group": ([r"\boxed{4}"], 4),
        "tool": (
            [call("temperature", city="Oslo", unit="F"), call("temperature"), call("temperature", city=""), "50"],
            50,
        ),
    }
    rows = [{"agent": name, "prompt": script(*turns), "answer": answer} for name, (turns, answer) in plays.items()]
    finish(project.start("run", project.tasks(rows), "--run", "r"))
    episodes = {row["agent"]: row for row in project.exported("r")}
    rewards = dict.fromkeys(plays, 1) | {"several": 0.1, "turn": 0.9, "group": 0.5}
    assert {name: row["reward"] for name, row in episodes.items()} == rewards
    shown = project.cli("show", episodes["tool"]["episode_id"]).out
    assert json.dumps({"degrees": 50}) in shown
    assert [error for error in re.findall(r"`(Error: .*?)`", AGENTS.read_text()) if error in shown] == [
        "Error: bad arguments for temperature: city: is required",
        "Error: ValueError: no such city",
    ]

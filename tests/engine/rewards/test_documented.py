"""The examples in docs/rewards.md, as they are written there."""

import json
import re
from pathlib import Path

import yaml

from tests.support.project import finish
from tests.support.scripted import call, script

PAGE = (Path(__file__).parents[3] / "docs" / "rewards.md").read_text()


def test_the_examples_run(project, bubblewrap, monkeypatch):
    monkeypatch.setenv("VERIFIER_TOKEN", "token")
    for name, source in re.findall(r"```python\n# (\S+)\n(.*?)```", PAGE, re.DOTALL):
        with (project.folder / name).open("a") as file:
            file.write(source)
    examples = [yaml.safe_load(text) for text in re.findall(r"```yaml\n(.*?)```", PAGE, re.DOTALL)]
    # The verifier is built, and not called.
    names = ["extract", "several", "command", "http", "function", "turn", "group", "tool"]
    project.configure(agents={name: {"tools": ["write"], **each} for name, each in zip(names, examples, strict=True)})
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
    assert [error for error in re.findall(r"`(Error: .*?)`", PAGE) if error in shown] == [
        "Error: bad arguments for temperature: city: is required",
        "Error: ValueError: no such city",
    ]

"""The docs name only what exists."""

import re
from pathlib import Path

import duckdb

import rollbook

ROOT = Path(__file__).parents[1]


def page(name):
    return (ROOT / "docs" / f"{name}.md").read_text()


def test_every_invariants_test_exists():
    named = set(re.findall(r"`(test_\w+)`", page("architecture")))
    written = {name for path in ROOT.glob("tests/**/*.py") for name in re.findall(r"def (test_\w+)", path.read_text())}
    assert len(named) >= 9 and named <= written


def test_the_ledgers_python_examples_run(project, monkeypatch):
    project.cli("run", project.tasks([{"prompt": "?", "answer": "hello"}] * 3), "--run", "first")
    monkeypatch.chdir(project.folder)
    from_python, from_duckdb = re.findall(r"```python\n(.*?)```", page("ledger"), re.DOTALL)
    for example in (from_python, from_duckdb):
        exec(example, names := {"rollbook": rollbook, "duckdb": duckdb, "Path": Path})
        assert names["table"]["reward"].to_pylist() == [1] * 3


def test_the_readmes_trainer_runs(project, monkeypatch):
    project.cli("run", project.tasks([{"prompt": "?", "answer": "hello"}] * 3), "--run", "first")
    monkeypatch.chdir(project.folder)
    exec(re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1], {})
    assert project.sql("SELECT metrics['reward'] AS reward FROM updates") == [{"reward": 1}] * 2

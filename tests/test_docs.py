"""The docs name only what exists."""

import re
from pathlib import Path

import duckdb
import pytest

import rollbook
from rollbook.cli.results.ledger_access import current_ledger
from rollbook.schemas.config import (
    AgentConfig,
    Config,
    KafkaConfig,
    ModelConfig,
    Sampling,
    SandboxConfig,
    SearchConfig,
)
from rollbook.schemas.sections.gates import SKIPPABLE, GateConfig, PolarRules
from rollbook.schemas.sections.monitoring import MonitoringConfig
from rollbook.schemas.sections.other_models import OtherModel
from rollbook.schemas.sections.receiver import ReceiverConfig
from rollbook.schemas.sections.service import ServiceConfig

ROOT = Path(__file__).parents[1]


def page(name):
    return (ROOT / "docs" / f"{name}.md").read_text()


def test_every_invariants_test_exists():
    named = set(re.findall(r"`(test_\w+)`", page("architecture")))
    written = {name for path in ROOT.glob("tests/**/*.py") for name in re.findall(r"def (test_\w+)", path.read_text())}
    assert len(named) >= 9 and named <= written


def test_every_setting_is_documented():
    sections = {"kafka": KafkaConfig, "model": ModelConfig, "sampling": Sampling, "agents.NAME": AgentConfig}
    sections |= {"sandbox": SandboxConfig, "search": SearchConfig, "receiver": ReceiverConfig}
    sections |= {"services.NAME": ServiceConfig, "monitoring": MonitoringConfig, "models.NAME": OtherModel}
    keys = {f"{name}.{key}" for name, section in sections.items() for key in section.model_fields}
    keys |= Config.model_fields.keys() - {name.partition(".")[0] for name in sections}
    assert {key for key in keys if f"`{key}`" not in page("configuration")} == set()


def test_every_gate_and_its_setting_is_documented():
    keys = {f"gates.{key}" for key in GateConfig.model_fields.keys() - {"polar"}}
    keys |= {f"gates.polar.{key}" for key in PolarRules.model_fields}
    codes = {code for code in SKIPPABLE if "missing_evidence" not in code}
    assert {name for name in keys | codes if f"`{name}`" not in page("gates")} == set()


@pytest.mark.parametrize("has_rows", [False, True])
def test_every_view_and_column_is_documented_with_its_type(project, has_rows):
    if has_rows:
        project.cli("run", project.tasks([{"prompt": "?"}]), "--run", "run")
        with rollbook.connect(project.file) as book:
            batches = book.subscribe("run", settings={})
            batches.commit(next(batches))
    documented = {}
    for section in page("views").split("\n## ")[1:]:
        rows = re.findall(r"^\| (`.+?) \| (.+?) \| .+ \|$", section, re.MULTILINE)
        columns = sorted((name, kind) for names, kind in rows for name in re.findall(r"`(\w+)`", names))
        documented |= dict.fromkeys(re.findall(r"`(\w+)`", section.partition("\n")[0]), columns)
    ledger = current_ledger(project.config)
    assert documented == {
        view: sorted((row["column_name"], row["column_type"]) for row in ledger.rows(f"DESCRIBE {view}"))
        for view in ledger.query("SHOW TABLES")["name"].to_pylist()
    }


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

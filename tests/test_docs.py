"""The docs name only what exists."""

import re
from pathlib import Path

from rollbook.schemas.config import (
    AgentConfig,
    Config,
    KafkaConfig,
    ModelConfig,
    Sampling,
    SandboxConfig,
    SearchConfig,
)
from rollbook.schemas.gate_config import SKIPPABLE, GateConfig, PolarRules
from rollbook.schemas.receiver_config import ReceiverConfig
from rollbook.schemas.service_config import ServiceConfig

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
    sections |= {"services.NAME": ServiceConfig}
    keys = {f"{name}.{key}" for name, section in sections.items() for key in section.model_fields}
    keys |= Config.model_fields.keys() - {name.partition(".")[0] for name in sections}
    assert {key for key in keys if f"`{key}`" not in page("configuration")} == set()


def test_every_gate_and_its_setting_is_documented():
    keys = {f"gates.{key}" for key in GateConfig.model_fields.keys() - {"polar"}}
    keys |= {f"gates.polar.{key}" for key in PolarRules.model_fields}
    codes = {code for code in SKIPPABLE if "missing_evidence" not in code}
    assert {name for name in keys | codes if f"`{name}`" not in page("gates")} == set()


def test_the_ledgers_views_and_columns_are_the_documented_ones(project):
    table = page("ledger").partition("| View |")[2].partition("\n\n")[0]
    documented = dict(re.findall(r"^\| `(\w+)` \|[^|]*\|(.*)\|$", table, re.MULTILINE))
    assert documented.keys() == {row["name"] for row in project.sql("SHOW TABLES")}
    for view, text in documented.items():
        named = set(re.findall(r"`(\w+)`", re.sub(r"\(.*?\)|As `steps`", "", text)))
        assert named <= {row["column_name"] for row in project.sql(f"DESCRIBE {view}")}
    assert project.sql(re.search(r"```sql\n(.*?)```", page("ledger"), re.DOTALL)[1]) == []


def test_the_readmes_trainer_runs(project, monkeypatch):
    project.cli("run", project.tasks([{"prompt": "?", "answer": "hello"}] * 3), "--run", "first")
    monkeypatch.chdir(project.folder)
    exec(re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1], {})
    assert project.sql("SELECT metrics['reward'] AS reward FROM updates") == [{"reward": 1}] * 2

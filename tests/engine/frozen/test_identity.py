"""What makes another agent, and what does not."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from rollbook.engine.frozen.freezing import freeze
from rollbook.engine.frozen.thawing import thawed
from rollbook.schemas.config_file import load_config
from rollbook.schemas.embodiment import load_embodiment
from rollbook.schemas.errors import ConfigurationError
from tests.support import tiny_tokenizer
from tests.support.commands import run_command
from tests.support.project import finish

STORED = "fb8111bddcb12eed2aa4a0c43cd7101edad5a0f1ed2883f4006df82879da7ac0"
SETTINGS = {
    "agents.reader.system_prompt": ("Be brief!", "agent.system_prompt"),
    "agents.reader.max_turns": (9, "agent.max_turns"),
    "agents.reader.tools": (
        ["read"],
        "agent.tools code.PACKAGE/__init__.py code.PACKAGE/tools.py code.PACKAGE/words.py",
    ),
    "agents.reader.tool_format": ("tags", "tool_format"),
    "agents.reader.reward": ("exact", "agent.reward"),
    "sampling.temperature": (0.7, "sampling.temperature"),
    "sampling.top_k": (5, "sampling.top_k"),
    "model.context_window": (999, "model.context_window"),
    "model.template_options": ({"mood": "calm"}, "model.template_options"),
    "sandbox.max_output_bytes": (10, "sandbox.max_output_bytes"),
    "sandbox.image": ("python:3.12-slim", "sandbox.image"),
    "gates.skip": (["G2"], "gates.skip"),
}
FILES = [
    ("PACKAGE/tools.py", "hello", "hullo", "code.PACKAGE/tools.py"),
    ("PACKAGE/words.py", "upper", "lower", "code.PACKAGE/words.py"),
    ("PACKAGE/__init__.py", "", "from . import unused", "code.PACKAGE/__init__.py code.PACKAGE/unused.py"),
    ("notes/names.txt", "Marta", "Oscar", "code.notes/names.txt"),
    ("tokenizer/tokenizer_config.json", "{{ m.role }}", "{{ m.role  }}", "template"),
    ("tokenizer/generation_config.json", f", {tiny_tokenizer.SECOND_END}", "", "tokenizer.stop_ids"),
    ("tokenizer/tokenizer.json", '"hello"', '"hello" ', "tokenizer"),
    ("weights/model.safetensors", "tensors", "tensorz", "model.weights"),
    ("weights/config.json", "{}", '{"rope_theta": 1}', "model.weights"),
    ("pins.json", '"raw"', '"raw", "processed"', "pins"),
    ("agent.json", "Be brief.", "Be brief!", ""),  # the project's own prompt goes before it
    ("agent.json", '"agent.max_turns": "8"', '"agent.max_turns": "9"', "agent.max_turns identity"),
]
DEPLOYMENTS = [
    {"model.urls": ["http://127.0.0.1:1"], "model.api_key_env": "KEY", "model.request_timeout": 5},
    {"model.urls": [], "model.launch": {"gpus": [1]}},
    {"model.urls": [], "model.backend": "torch", "model.device": "cuda:1"},
    {"model.name": "as-it-is-served-here"},
    {"sandbox.kind": "unsandboxed", "concurrency": 3, "home": "other", "corpus": "other", "gates.timeout": 5},
    {"agents.reader.on_interruption": "restart", "agents.other": {"tools": ["bash"]}, "search.mode": "dense"},
    {"agents.reader.reward": [{"kind": "contains", "weight": 1}], "sampling.top_p": 1},
]


@pytest.mark.parametrize("key", SETTINGS)
def test_another_setting_is_refused_and_named(agent, key):
    agent.lock()
    value, parts = SETTINGS[key]
    agent.set(key, value)
    assert agent.changed_parts() == {*parts.split()}


@pytest.mark.parametrize(("name", "old", "new", "parts"), FILES)
def test_an_edited_file_is_refused_and_named(agent, name, old, new, parts):
    agent.set("pins", "pins.json")
    agent.lock()
    assert agent.changed_parts() == set()
    agent.edit(name, old, new)
    assert agent.changed_parts() == {*parts.split()}


def test_every_part_that_differs_is_named_at_once(agent):
    agent.lock()
    agent.set("sampling.max_tokens", 5)
    agent.write("notes/new.txt", "")
    agent.write("weights/model.safetensors", "others")
    (agent.project.folder / agent.package / "words.py").unlink()
    parts = {"sampling.max_tokens", "code.notes/new.txt", "model.weights", "code.PACKAGE/words.py"}
    assert agent.changed_parts() == parts


@pytest.mark.parametrize("settings", DEPLOYMENTS)
def test_a_deployment_is_no_part_of_the_identity(agent, settings):
    identity = agent.freeze()
    for key, value in settings.items():
        agent.set(key, value)
    assert agent.freeze("--agent", "reader", "-o", agent.file.with_name("again.json")) == identity
    agent.project.configure(frozen="agent.json")
    assert agent.changed_parts() == set()


def test_litter_unused_code_and_line_ends_change_nothing(agent):
    agent.set("pins", "pins.json")
    agent.lock()
    for name in ("PACKAGE/unused.py", "notes/__pycache__/x.pyc", "notes/env/pyvenv.cfg", "weights/README.md"):
        agent.write(name, "# new")
    agent.edit("PACKAGE/words.py", "\n", "\r\n")
    agent.edit("pins.json", " ", "\n  ")
    agent.file.write_text(json.dumps(agent.document, sort_keys=True).replace(".0,", ","), encoding="utf-16")
    assert agent.changed_parts() == set()


def test_a_moved_project_has_the_same_identity_and_refuses_another_prompt(agent, tmp_path, model):
    identity, project = agent.freeze(), agent.project
    moved = project.folder.rename(tmp_path / "moved")
    project.folder = moved
    (moved / "weights").rename(tmp_path / "big disk")
    (moved / "rollbook.yaml").write_text(
        json.dumps({"frozen": "agent.json", "model": {"urls": [model.url], "weights": str(tmp_path / "big disk")}})
    )
    assert finish(project.start("freeze", "--check")).strip() == identity

    agent.edit("agent.json", "Be brief.", "Be brief!")
    worker = project.start("serve", "engine")
    said = worker.communicate(timeout=120)[1]
    assert worker.returncode == 2 and "this is not the agent that" in said and "agent.system_prompt: was" in said
    assert not model.probes


def test_changed_code_is_refused_before_it_runs(agent):
    agent.lock()
    (mark := agent.project.folder / agent.package / "imported").unlink()
    agent.edit("PACKAGE/words.py", "upper", "lower")
    finish(agent.project.start("serve", "engine"), status=2)
    assert not mark.exists()


def test_a_module_that_would_stand_in_for_the_projects_is_refused(agent, tmp_path):
    agent.lock()
    (tmp_path / "first").mkdir()
    (tmp_path / "first" / f"{agent.package}.py").write_text("# someone else's")
    sys.path.insert(0, str(tmp_path / "first"))
    with pytest.raises(ConfigurationError, match=r"Python would take .*first.* for the project's"):
        agent.changed_parts()


def test_an_installed_modules_source_counts(agent, tmp_path):
    (site := tmp_path / "site").mkdir()
    (source := site / f"{agent.package}_gate.py").write_text("def gate(episode):\n    return []\n")
    sys.path.append(str(site))
    agent.set("gates.custom", [f"{source.stem}:gate"])
    agent.lock()
    source.write_text("def gate(episode):\n    return ['no']\n")
    assert agent.changed_parts() == {"code.installed:PACKAGE_gate"}


def test_a_programs_script_mounts_and_graders_files_count_but_not_its_environment(agent):
    for name in ("agent.py", "lib/steps.py", "check.py", ".venv/pyvenv.cfg", ".venv/bin/python"):
        agent.write(name, "#")
    reward = {"kind": "command", "command": "python3 check.py", "files": ["check.py"]}
    reader = {"kind": "command", "command": ".venv/bin/python agent.py", "mounts": ["lib", ".venv"], "reward": reward}
    agent.set("agents.reader", reader | {"environment": {"MODE": "fast", "PROXY_PORT": 80}})
    assert freeze(agent.project.config, "reader").files == [Path("agent.py"), Path("check.py"), Path("lib/steps.py")]
    agent.lock()
    agent.set("agents.reader.environment", {"MODE": "slow", "PROXY_PORT": 81})
    agent.write("lib/steps.py", "##")
    assert agent.changed_parts() == {"code.lib/steps.py", "agent.environment.MODE"}


def test_a_back_end_of_ones_own_counts_with_its_options(agent):
    agent.write("PACKAGE/backend.py", "class Mine:\n    pass\n")
    options = {"beams": 2, "base_url": "http://127.0.0.1:1"}
    agent.project.settings["model"] |= {"backend": f"{agent.package}.backend:Mine", "options": options, "urls": []}
    agent.project.configure()
    agent.lock()
    agent.set("model.options", {"beams": 3, "base_url": "http://127.0.0.1:2"})
    agent.edit("PACKAGE/backend.py", "pass", "...")
    assert agent.changed_parts() == {"model.options.beams", "code.PACKAGE/backend.py"}


def test_a_services_options_role_code_and_weights_count(robot):
    robot.lock()
    robot.set("services.eyes.options.threshold", 0.6)
    robot.set("services.eyes.role", "policy")
    robot.edit("PACKAGE/words.py", "upper", "lower")
    robot.write("nets/eyes/labels/all.txt", "ball")
    eyes = {f"services.eyes.{key}" for key in ("options.threshold", "role", "weights")}
    assert robot.changed_parts() == {*eyes, "code.PACKAGE/words.py"}


def test_where_a_service_runs_does_not_count(robot, tmp_path, caplog):
    robot.freeze()
    weights = (robot.project.folder / "nets/eyes").rename(robot.elsewhere().with_name("seeing"))
    eyes = {"weights": "seeing", "mode": "on_demand", "gpu_memory": "2GiB", "options": {"device": "cpu"}}
    reader = {"poll_seconds": 5, "observation_timeout": 5}
    file = robot.elsewhere(services={"eyes": eyes, "kinematics": {"python": "python3"}}, agents={"reader": reader})
    services = thawed(load_config(file)).services
    assert (services["eyes"].weights, services["kinematics"].python) == (str(weights), "python3")
    assert "unchecked" not in caplog.text

    assert robot.changed_parts(robot.elsewhere(services={"eyes": {"url": "http://127.0.0.1:1"}})) == set()
    assert "the weights of the service eyes are unchecked" in caplog.text
    with pytest.raises(ConfigurationError, match=r"services\.eyes\.weights: there is no file or folder"):
        robot.changed_parts(robot.elsewhere())


def test_an_embodiment_counts_by_its_content(robot, tmp_path):
    robot.lock()
    profile, model, *_ = load_embodiment("twin_six", tmp_path).files
    copy = Path(shutil.copytree(profile.parent, tmp_path / "copy"))
    robot.set("agents.reader.embodiment", str(copy / profile.name))
    assert robot.changed_parts() == set()
    (copy / model.name).write_bytes(model.read_bytes() + b"<!-- another -->")
    assert robot.changed_parts() == {"embodiment.model"}


def test_a_stored_agent_keeps_its_identity(capfd, monkeypatch):
    """If this fails, so will everyone's stored files. Change the code, never this folder."""
    monkeypatch.setattr(sys, "path", [*sys.path])
    folder = Path(__file__).with_name("stored")
    stored = json.loads((folder / "agent.json").read_text())
    for config in ("rollbook.yaml", "using.yaml"):
        printed = run_command(capfd, "freeze", "--check", "--config", folder / config)
        assert printed.out.strip() == stored["identity"] == STORED

"""The command, and the file that it writes."""

import json
import subprocess
from pathlib import Path

import pytest

from rollbook.engine.frozen.freezing import freeze
from rollbook.engine.frozen.git_state import GitState, state_of
from rollbook.engine.frozen.imports import closure
from rollbook.pins.free_options import sort_options
from rollbook.schemas.config_file import load_config
from rollbook.schemas.errors import ConfigurationError


def git(folder, *arguments):
    command = ["git", "-C", folder, "-c", "user.name=Test", "-c", "user.email=test@example.com", *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


def test_the_file_holds_nothing_of_this_machine(robot, tmp_path, model):
    folder = robot.project.folder
    (folder / "weights").rename(tmp_path / "outside")
    robot.project.settings["model"] |= {"weights": str(tmp_path / "outside"), "tokenizer": str(folder / "tokenizer")}
    robot.project.settings["services"]["eyes"] |= {"url": "http://127.0.0.1:4321", "token_env": "EYES_TOKEN"}
    robot.set("services.eyes.python", "/opt/eyes/bin/python")
    robot.set("agents.reader.reward", ["outcome", {"kind": "http", "url": "http://127.0.0.1:4321/grade"}])
    robot.project.configure(sandbox={"kind": "unsandboxed"}, pins=str(folder / "pins.json"))
    warned = robot.project.cli("freeze").err

    text = robot.file.read_text()
    private = [str(tmp_path), model.url, "http://", "hunter2", "cuda", "EYES_TOKEN", "/opt", "unsandboxed"]
    assert [each for each in private if each in text] == []
    left_out = {
        "model.weights",
        "services.eyes.options.device",
        "services.eyes.options.api_key",
        "agents.reader.reward",
    }
    assert {*robot.document["left_out"]} == left_out and all(key in warned for key in left_out)
    with pytest.raises(ConfigurationError, match=r"(?s)needs a `url`.*to set .*agents\.reader\.reward"):
        load_config(robot.elsewhere())


@pytest.mark.parametrize(
    "reader",
    [
        {},
        {"reward": None, "tools": ["bash", "search_case"], "mcp": True, "search_hits": 2},
        {"reward": [{"kind": "regex", "pattern": "a+", "weight": 0.5}, "exact"], "tool_format": "hermes"},
        {"kind": "command", "command": ["true"], "mcp": False},
        {"kind": "command", "command": "echo hello"},
        {"kind": "pi", "options": {"compaction": {"enabled": False}}},
        {"kind": "mini-swe-agent", "system_prompt": ""},
        {"embodiment": "twin_six", "reward": None, "poll_seconds": 5},
    ],
)
def test_the_settings_alone_give_the_same_agent(agent, reader):
    agent.set("agents.reader", reader)
    identity = agent.freeze()
    config = load_config(agent.file)
    assert config.agents["reader"].recorded() == agent.project.config.agents["reader"].recorded()
    assert freeze(config, "reader").frozen.identity == freeze(config.unfrozen(), "reader").frozen.identity == identity


def test_it_lists_the_files_and_weights_that_travel(robot):
    robot.set("pins", "pins.json")
    made, folder = freeze(robot.project.config, "reader"), robot.project.folder
    code = [Path(robot.package, name) for name in ("__init__.py", "eyes.py", "words.py")]
    assert made.files == [Path("pins.json"), *code]
    assert {part: each.path for part, each in made.weights.items()} == {
        "model": folder / "weights",
        "eyes": folder / "nets/eyes",
    }


def test_a_servers_own_name_counts_in_place_of_weights(project):
    assert "does not cover its weights" in project.cli("freeze").err
    project.configure(model=project.settings["model"] | {"name": "other"})
    assert "model.name: was scripted, is now other" in project.cli("freeze", "--check", status=1).err


def test_check_compares_and_writes_nothing(agent):
    identity = agent.freeze("-o", file := agent.project.folder / "frozen" / "v1.json")
    before = file.read_bytes()
    assert agent.freeze("--check", "-o", file) == identity == load_config(file).identity
    assert load_config(file).agent_folder == agent.project.folder
    agent.set("sampling.temperature", 0.5)
    assert "sampling.temperature: was 1, is now 0.5" in agent.project.cli("freeze", "--check", "-o", file, status=1).err
    assert file.read_bytes() == before
    assert agent.freeze("-o", file) != identity


def test_a_frozen_project_is_frozen_again_only_as_it_is(agent):
    identity = agent.lock()
    assert agent.freeze() == identity
    agent.set("sampling.temperature", 0.5)
    assert "sampling.temperature" in agent.project.cli("freeze", status=2).err
    assert agent.document["identity"] == identity


@pytest.mark.parametrize(
    ("key", "value", "options", "cause"),
    [
        ("agents.second", {}, [], "has several agents; choose one with --agent"),
        ("agents", {}, [], "has no agent to freeze"),
        ("model", None, [], "model: is required"),
        ("concurrency", 1, ["--agent", "raeder"], "did you mean"),
        ("concurrency", 1, ["-o", "pins.json"], "is not a frozen agent"),
        ("concurrency", 1, ["-o", "notes"], "is not a frozen agent"),
        ("concurrency", 1, ["-o", "notes/agent.json"], "one of the agent's own files"),
        ("concurrency", 1, ["-o", "pins.json/agent.json"], "cannot be written"),
        ("concurrency", 1, ["--check"], "agent.json: cannot be read"),
        ("agents.reader.files", ["missing"], [], "agents.reader.files: there is no file or folder"),
        ("agents.reader.files", ["../other"], [], "should be inside"),
        ("agents.reader.files", ["."], [], "not all of it"),
        ("agents.reader.tools", ["nowhere_at_all:tool"], [], "there is no module 'nowhere_at_all'"),
        ("model.weights", "missing", [], "model.weights: there is no folder"),
        ("model.weights", "tokenizer", [], "holds no weights"),
        ("pins", "missing.json", [], "the pins cannot be used"),
    ],
)
def test_what_cannot_be_frozen_is_an_error_with_its_cause(agent, monkeypatch, key, value, options, cause):
    monkeypatch.chdir(agent.project.folder)
    pins = Path("pins.json").read_text()
    agent.set(key, value)
    assert cause.lower() in agent.project.cli("freeze", *options, status=2).err.lower()
    assert not [*Path().rglob("agent.json")] and Path("pins.json").read_text() == pins


def test_the_commit_is_recorded_and_does_not_count(agent):
    folder = agent.project.folder
    identity = agent.freeze()
    assert (agent.document["commit"], agent.document["dirty"]) == (None, False)
    git(folder, "init")
    git(folder, "add", ".")
    git(folder, "commit", "-m", "First")
    for _ in range(2):  # the second time, agent.json itself has changed
        assert agent.freeze() == identity
        assert (agent.document["commit"], agent.document["dirty"]) == (git(folder, "rev-parse", "HEAD"), False)
    agent.write("thoughts.txt", "")
    assert agent.freeze() == identity and agent.document["dirty"]


def test_only_changes_below_the_folder_are_its_own(tmp_path, monkeypatch):
    for name in ("above.txt", "sub/kept.txt", "sub/é new.txt", "sub/out/made.txt", "sub/__pycache__/x.pyc"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    git(tmp_path, "init")
    assert state_of(tmp_path / "sub", [Path("out")]) == GitState(None, ["kept.txt", "é new.txt"])
    git(tmp_path, "add", "sub/kept.txt")
    git(tmp_path, "commit", "-m", "First")
    (tmp_path / "sub" / "kept.txt").write_text("changed")
    state = state_of(tmp_path / "sub", [tmp_path / "sub" / "out"])
    assert state == GitState(git(tmp_path, "rev-parse", "HEAD"), ["kept.txt", "é new.txt"])
    monkeypatch.setenv("PATH", "")
    assert state_of(tmp_path) == GitState(None, [])


def test_imports_are_followed_through_packages_without_running_them(tmp_path):
    sources = {
        "main.py": "import json, one.two.deep\nraise SystemExit\ndef late():\n    from loose import part",
        "json.py": "import unused",
        "unused.py": "",
        "one/__init__.py": "import importlib\nimportlib.import_module('by_name')",
        "one/beside.py": "import main",
        "one/two/__init__.py": "",
        "one/two/deep.py": "from .. import beside\nfrom .near import thing\nfrom starred import *",
        "one/two/near.py": "this is no Python",
        "one/two/far.py": "",
        "loose/part.py": "",
        "starred/any.py": "",
        "by_name.py": "",
    }
    for name, source in sources.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(source)
    found = {str(file.relative_to(tmp_path)) for file in closure(tmp_path, "main").values()}
    assert sources.keys() - found == {"json.py", "unused.py", "one/two/far.py"}


def test_options_lose_only_what_belongs_to_a_machine():
    kept = {"max_tokens": 5, "eos_token": "</s>", "report": 1, "prompt": "See https://example.com first", "none": []}
    own = {"HF_TOKEN": "x", "server": "grpc://a:1", "port": 1, "gpu_ids": [0], "cache": "/data/cache", "on": "cuda:0"}
    options = {**kept, **own, "inner": {"password": "x", "depth": 2}, "pool": [{"url": "x", "share": 1}]}
    counted, stored, left_out = sort_options(options, "options", on_host=True)
    assert stored == {**kept, "inner": {"depth": 2}} and counted == {**stored, "pool": [{"share": 1}]}
    assert left_out == [f"options.{key}" for key in (*own, "inner.password", "pool")]
    assert sort_options({"cwd": "/workspace/out"}, "", on_host=False).left_out == []


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda _: "", "line 1, column 1: not JSON"),
        (lambda document: json.dumps(document, indent=1)[:200], "not JSON"),
        (lambda _: "[" * 100_000, "nested too deeply"),
        (lambda _: {"pins": {}}, "is not a frozen agent"),
        (lambda document: document | {"format": 2}, "has format 2, and this Rollbook reads 1"),
        (lambda document: document | {"lock": []}, "lock: should be keys with values"),
        (lambda document: document | {"name": "other"}, "the one agent 'other'"),
        (lambda document: document | {"root": "missing"}, "root: there is no folder"),
        (lambda document: document | {"revisions": {"a/b": "../.."}}, "revisions.a/b"),
        (lambda document: _with(document, sampling={"top_p": 7}), "agent.json, settings: sampling.top_p"),
        (lambda document: _with(document, model=[]), "settings.model: should be keys with values"),
        (lambda document: _with(document, home="other"), "settings.home: is no part of a frozen agent"),
        (lambda document: _with(document, sandbox={"kind": "unsandboxed"}), "can do without a sandbox"),
        (lambda document: _with(document, model={"name": "a", "urls": []}), "settings.model.urls"),
    ],
)
def test_a_damaged_file_is_an_error_with_its_place(agent, change, cause):
    agent.lock()
    changed = change(agent.document)
    agent.file.write_text(changed if isinstance(changed, str) else json.dumps(changed))
    said = agent.project.cli("sql", "SELECT 1", status=2).err
    assert "agent.json" in said and cause in said


def _with(document, **sections):
    return document | {"settings": document["settings"] | sections}


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"frozen": "missing.json"}, "frozen: there is no file"),
        ({"frozen": None}, "line 1: frozen: is empty"),
        ({"frozen": "."}, "cannot be read"),
        ({"model": {"url": []}}, "rollbook.yaml, line 3: model.url: unknown key"),
        ({"agents": {"reader": 5}}, "rollbook.yaml, line 2: agents.reader"),
    ],
)
def test_a_mistake_in_the_using_project_is_placed_there(agent, settings, cause):
    agent.freeze()
    with pytest.raises(ConfigurationError, match=cause):
        load_config(agent.elsewhere(**settings))

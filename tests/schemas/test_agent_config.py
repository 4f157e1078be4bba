import json

import pytest

from rollbook.schemas.config import Config
from rollbook.schemas.config_file import load_config
from rollbook.schemas.errors import ConfigurationError
from rollbook.schemas.recorded_settings import changes_since, record_of
from rollbook.schemas.sections.agent import AgentConfig


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ("command: ls", "command: does not apply to an agent of kind builtin"),
        ("options: {a: 1}", "options: does not apply"),
        ("kind: a:B, mounts: [a]", "mounts: does not apply"),
        ("kind: pi, command: ls", "command: does not apply"),
        ("kind: pi, search_hits: 3", "search_hits: does not apply"),
        ("kind: mini-swe-agent, tools: [bash]", "tools: does not apply"),
        ("kind: command, command: ls, program: ls", "program: does not apply"),
        ("kind: command", "needs a `command`"),
        ("kind: command, command: []", "command: is empty"),
        ("kind: command, command: ' '", "command: is empty"),
        ("kind: command, command: {a: b}", "command: should be text"),
        ('kind: command, command: "a\\0"', "should have no NUL"),
        ("kind: command, command: [python, 3.10]", "put it in quotes"),
        ("kind: pi, environment: {COLOR: off}", "environment.COLOR: should be text; put it in quotes"),
        ("kind: pi, environment: {'A; ls': b}", "should be a variable's name"),
        ("kind: pi, environment: {ROLLBOOK_MARK: b}", "does not start with ROLLBOOK_"),
        ("kind: pi, mounts: ['']", "mounts.0: is empty"),
        ("kind: pi, tools: [a:b]", "tools.0: should be one of"),
        ("tools: [edit]", "tools.0: should be"),
        ("kind: pi, tools: [search_case], mcp: false", "`mcp` cannot be false"),
    ],
)
def test_a_setting_that_cannot_work_is_named(tmp_path, entry, cause):
    (file := tmp_path / "rollbook.yaml").write_text(f"agents:\n  a: {{{entry}}}\n")
    with pytest.raises(ConfigurationError, match=r"line 2: agents\.a") as refusal:
        load_config(file)
    assert cause in str(refusal.value)


def test_mcp_is_there_for_those_who_can_use_it():
    entries = [{"kind": "command", "command": "ls"}, {"kind": "pi"}, {"kind": "pi", "tools": ["bash"]}]
    entries += [{"kind": "mini-swe-agent"}, {"tools": ["bash"]}]
    assert [AgentConfig(**entry).mcp for entry in entries] == [True, True, False, False, False]
    assert AgentConfig(kind="pi", mcp=False).tools == ["read", "bash", "edit", "write"]


def test_a_run_records_no_path_or_secret_but_sees_a_change():
    def config(**changes):
        agent = {"kind": "pi", "program": "/private/pi", "mounts": ["/private"], "environment": {"A": "private"}}
        return Config(model={"name": "m"}, agents={"a": agent | changes})

    recorded = record_of(config())
    assert "private" not in recorded and json.loads(recorded)["agents"]["a"]["kind"] == "pi"
    assert not changes_since(recorded, config(program="/elsewhere", mounts=[]), {"a"})
    for change in ({"environment": {"A": "other"}}, {"environment": {}}, {"options": {"retry": {"enabled": True}}}):
        assert changes_since(recorded, config(**change), {"a"})

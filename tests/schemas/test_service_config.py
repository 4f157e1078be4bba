"""The `services` section, and which of a row's tools an agent can serve."""

import json

import pytest

from rollbook.engine.pinning.settings import settings_of
from rollbook.schemas.config import Config
from rollbook.schemas.config_file import load_config
from rollbook.schemas.errors import ConfigurationError, InputError
from rollbook.schemas.recorded_settings import changes_since, record_of
from rollbook.schemas.rows.tool_servers import check_served
from tests.support.resources_server import function

URL = "http://127.0.0.1:1/private"
SERVICES = {"open": {"url": URL}, "listed": {"url": URL, "tools": ["look_up"]}}


def config(**agent):
    return Config(model={"name": "m"}, services=SERVICES, agents={"a": agent})


@pytest.mark.parametrize(
    ("service", "agent", "message"),
    [
        ("url: 'http://h'", "service: gmy", "line 4: agents.a.service: `services` has no 'gmy' (did you mean 'gym'?)"),
        ("url: 'http://h'", "reward: verify", "asks the agent's `service`, and it has none"),
        ("url: 'http://h'", "service: gym, kind: pi", "only for `reward: verify`"),
        ("url: 'http://h'", "service: gym, reward: [verify, {kind: verify, name: b}]", "only once"),
        ("url: 'h:80/SECRET'", "", "line 2: services.gym.url: should be an http:// or https:// address"),
        ("url: 'http://u:SECRET@h'", "", "no user or password"),
        ("url: 'http://h/?key=SECRET'", "", "no ? or #"),
        ("url: 'http://h/verify'", "", "without /verify"),
        ("url: 'http://h', token_env: SECRET-1", "", "not the token itself"),
        ("url: 'http://h', tools: [a/b]", "", "services.gym.tools.0: a service's tool is named by"),
        ("url: 'http://h', timeout: 0", "", "services.gym.timeout: should be greater than 0"),
    ],
)
def test_a_mistake_is_named_without_its_secret(tmp_path, service, agent, message):
    (file := tmp_path / "rollbook.yaml").write_text(f"services:\n  gym: {{{service}}}\nagents:\n  a: {{{agent}}}\n")
    with pytest.raises(ConfigurationError) as refusal:
        load_config(file)
    assert message in str(refusal.value) and "SECRET" not in str(refusal.value)


@pytest.mark.parametrize(
    ("agent", "tools", "message"),
    [
        ({"tools": ["read"]}, ["raed"], "cannot serve 'raed' (did you mean 'read'?)"),
        ({"tools": ["read"]}, [function("bash")], "or a `service` that has one"),
        ({"tools": ["read"]}, ["read", function("read")], "two are named 'read'"),
        ({"kind": "pi"}, ["read"], "is of kind pi"),
        ({"service": "open"}, ["look_up"], "give the row the tool's schema"),
        ({"service": "open"}, [function("Seed_Session")], "is the service's own path"),
        ({"service": "open"}, [function("look_up\n")], "letters, digits"),
        ({"service": "listed"}, [function("lookup")], "(did you mean 'look_up'?)"),
    ],
)
def test_tools_that_cannot_be_served_are_refused(agent, tools, message):
    with pytest.raises(InputError) as refusal:
        check_served(config(**agent), "a", tools)
    assert message in str(refusal.value)


def test_only_an_agent_with_a_service_records_one_and_any_change_of_it_is_seen():
    none, first, second = config(), config(service="open"), config(service="listed")
    assert "service" not in json.loads(record_of(none))["agents"]["a"] and "private" not in record_of(first)
    assert [settings_of(each, "a", "hermes").get("service", "unset") for each in (none, first)] == ["unset", "open"]
    for before in (none, first, second):
        for now in (none, first, second):
            changes = changes_since(record_of(before), now, {"a"})
            assert [change.split()[0] for change in changes] == ["agents.a.service"] * (before is not now)

import json

import pytest

from rollbook.engine.pinning.settings import settings_of
from rollbook.pins.locked_settings import settings_lock
from rollbook.schemas.errors import ConfigurationError
from rollbook.schemas.recorded_settings import changes_since, record_of
from rollbook.schemas.sections.hosts import AllowList, Host, address_in


@pytest.mark.parametrize(
    ("listed", "allowed", "refused"),
    [
        ("A.test.", ["a.test:80", "A.TEST.:443"], ["a.test:22", "b.a.test:80", "aa.test:80", "a.test.b:80"]),
        ("a.test:8080", ["a.test:8080"], ["a.test:80", "a.test:443"]),
        ("*.a.test", ["b.a.test:80", "c.b.a.test:443"], ["a.test:80", "ba.test:80", "b.a.test:81"]),
        ("127.0.0.1:81", ["127.0.0.1:81", "[::ffff:7f00:1]:81"], ["localhost:81", "127.0.0.2:81", "[::1]:81"]),
        ("0:0::1", ["[::1]:80", "[0::0001]:443"], ["127.0.0.1:80"]),
    ],
)
def test_an_entry_allows_its_host_and_ports_alone(listed, allowed, refused):
    assert [host for host in allowed + refused if AllowList([listed]).allows(Host.read(host))] == allowed


@pytest.mark.parametrize(
    ("listed", "address", "may"),
    [
        *(([], special, False) for special in ("127.9.9.9", "::1", "::ffff:127.0.0.1", "0.0.0.0", "::")),
        *((["localhost"], special, False) for special in ("169.254.7.7", "fe80::1%lo", "0.0.0.0")),
        ([], "192.0.2.1", True),
        (["localhost"], "::1", True),
        (["localhost:81", "127.0.0.2"], "127.0.0.1", False),
        (["169.254.7.7"], "169.254.7.7", True),
    ],
)
def test_a_name_leads_to_a_special_address_only_if_that_is_listed(listed, address, may):
    assert AllowList(["a.test", *listed]).may_lead_to(address_in(address), 80) is may


@pytest.mark.parametrize(
    "host",
    [
        *("", "*", "*.", "a.*.test", "*a.test", "a..test", "https://a.test", "a.test/b", "me@a.test", "a.test\n"),
        *("a.test:0", "a.test:65536", "a.test:", "127.1", "0x7f000001", "2130706433", "127.0.0.01", "*.0.0.1"),
        *("10.0.0.0/8", "[a.test]", "[::1%lo]", "[:::]", "bücher.test", "\N{KELVIN SIGN}.test", 80),
    ],
)
def test_what_is_no_host_is_refused_with_its_place(project, host):
    project.configure(sandbox={"hosts": ["a.test", host]})
    with pytest.raises(ConfigurationError, match=r"rollbook.yaml, line \d+: sandbox.hosts.1.?: "):
        _ = project.config


def test_hosts_are_refused_where_nothing_would_enforce_them(project):
    project.configure(sandbox={"kind": "unsandboxed", "hosts": ["a.test"]})
    with pytest.raises(ConfigurationError, match=r"sandbox\.hosts: cannot be enforced"):
        _ = project.config


def test_hosts_are_recorded_and_locked_only_when_there_are_some(project):
    def stored(**sandbox):
        project.configure(sandbox=sandbox)
        return record_of(project.config), settings_lock(project.config, "reader")

    assert stored() == stored(hosts=[]) and "hosts" not in str(stored())
    record, lock = stored(hosts=["b.test", "A.test.", "a.test"])
    assert json.loads(record)["sandbox"]["hosts"] == ["a.test", "b.test"] and "sandbox.hosts" in lock
    assert stored(hosts=["a.test", "b.test"]) == (record, lock) != stored(hosts=["a.test"])
    assert "sandbox.hosts was" in changes_since(record, project.config, {"reader"})[0]


def test_the_first_host_and_the_last_are_changes_to_a_run_and_to_its_pins(project):
    project.configure(agents={"reader": {"tools": ["bash"]}})
    closed = project.config
    project.configure(sandbox={"hosts": ["a.test"]})
    for before, now in [(closed, project.config), (project.config, closed)]:
        assert "sandbox.hosts was" in changes_since(record_of(before), now, {"reader"})[0]
    assert settings_of(project.config, "reader", "tags") == settings_of(closed, "reader", "tags") | {
        "hosts": ["a.test"]
    }


def test_only_the_project_opens_the_network_to_a_frozen_agent(project):
    project.configure(sandbox={"hosts": ["a.test"]})
    project.cli("freeze")
    frozen = json.loads((file := project.folder / "agent.json").read_text())
    assert "sandbox.hosts" in frozen["lock"] and "sandbox.hosts" in frozen["left_out"]
    project.configure(frozen="agent.json")
    project.cli("submit", tasks := project.tasks([{"prompt": "?"}]), "--run", "r")
    project.configure(sandbox={})
    assert "sandbox.hosts" in project.cli("submit", tasks, "--run", "s", status=2).err
    frozen["settings"]["sandbox"]["hosts"] = ["a.test"]
    file.write_text(json.dumps(frozen))
    with pytest.raises(ConfigurationError, match=r"sandbox\.hosts: is for the project"):
        _ = project.config

import json
import socket
import sqlite3
import sys
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path

import pytest
from kafka.admin import KafkaAdminClient, NewTopic

from rollbook.cli.doctor import examining
from rollbook.retrieval.search import library
from rollbook.schemas.errors import ConfigurationError
from tests.support import tiny_tokenizer
from tests.support.modules import write_module
from tests.support.project import wait_until

READER = {"tools": ["search_case"]}


@pytest.fixture
def doctor(project, monkeypatch):
    """Gives the checks by name, once it has seen that exactly those named have failed, each with a fix."""
    monkeypatch.setattr(sys, "path", [*sys.path])

    def doctor(*failing, **settings):
        project.configure(**settings)
        report = json.loads(project.cli("doctor", "--json", status=1 if failing else 0).out)
        assert {check["name"] for check in report["checks"] if check["status"] == "failed"} == set(failing)
        assert report["ok"] == (not failing) and all(c["fix"] for c in report["checks"] if c["status"] == "failed")
        return {check["name"]: f"{check['status']}: {check['detail']}" for check in report["checks"]}

    return doctor


@pytest.fixture
def no_search_model(monkeypatch):
    def absent(*_):
        raise ConfigurationError("no such model")

    monkeypatch.setattr(library, "EmbeddingModel", absent)


@pytest.fixture
def closed_port():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{held.getsockname()[1]}"


def test_a_sound_project_passes_with_a_warning_about_pins_and_is_left_as_it_was(project, doctor, model):
    before = set(project.folder.rglob("*"))
    checks = doctor()
    assert all(checks[name].startswith("ok") for name in ("broker", "window", "agent reader", "corpus", "search"))
    assert checks["pins"].startswith("warning: runs are unpinned")
    assert "hermes format, and tools are described in the system prompt" in checks["template for reader"]
    assert set(project.folder.rglob("*")) == before and model.probes and not model.calls


def test_a_template_that_describes_the_tools_is_named_with_its_format(project, doctor):
    template = Path(find_spec("trl").origin).parent / "chat_templates" / "qwen3.jinja"
    tiny_tokenizer.save(project.folder / "tokenizer", template.read_text())
    assert "hermes format, and tools are described by the template" in doctor()["template for reader"]


def test_no_failure_hides_another(project, doctor, closed_port, no_search_model):
    (project.folder / "file").write_text("not JSON")
    forgetful = tiny_tokenizer.CHATML.replace("in messages", "in messages[-2:]")
    tiny_tokenizer.save(project.folder / "tokenizer", forgetful)
    verifier = {"kind": "http", "url": f"http://{closed_port}/SECRET"}
    checks = doctor(
        *("home", "corpus", "git host", "decisions", "search", "sandbox"),
        *("template for a", "agent a", "reward of a", "template for b", "agent b", "reward of b"),
        home="file/home",
        corpus="absent",
        git_host="absent",
        decisions="file",
        search={"mode": "dense"},
        sandbox={"kind": "docker", "image": "a", "options": ["--no-such-option"]},
        agents={
            "a": {"tools": ["search_case", "absent:tool"], "reward": "absent:reward"},
            "b": {"kind": "command", "command": "true", "reward": verifier},
        },
    )
    assert "absent:tool" in checks["agent a"] and "absent:tool" not in checks["template for a"]
    assert "until the sandbox works" in checks["agent b"] and "SECRET" not in checks["reward of b"]


def test_a_model_server_that_is_down_or_gives_no_ids_fails(project, model, closed_port):
    model.respond_to_probe = lambda request: (200, {"choices": [{"text": "a", "finish_reason": "length"}]})
    project.configure(model={**project.settings["model"], "urls": [model.url, f"http://{closed_port}"]})
    failed = [line for line in project.cli("doctor", status=1).out.splitlines() if line.startswith("failed")]
    assert len(failed) == 2 and "token_ids" in failed[0] and closed_port in failed[1]


def test_without_a_tokeniser_the_server_is_still_checked(project, doctor, model):
    (project.folder / "tokenizer" / "tokenizer.json").write_text("{")
    assert doctor("tokeniser files")["template for reader"].startswith("warning") and model.probes


def test_a_program_is_tried_in_the_sandbox(doctor, bubblewrap):
    agents = {name: {"kind": "command", "command": [name]} for name in ("true", "no-such-program")}
    assert doctor("agent no-such-program", agents=agents)["sandbox"] == "ok: bubblewrap runs a command"


def test_what_works_less_well_than_it_should_is_a_warning(doctor, no_search_model):
    checks = doctor(search={}, sandbox={"kind": "unsandboxed"}, agents={"a": {"tools": ["search_case", "bash"]}})
    assert checks["search"].startswith("warning: lexical only") and checks["sandbox"].startswith("warning")
    assert doctor(agents={})["agents"].startswith("warning")


def test_a_fault_in_the_corpus_is_shown_and_cannot_act_on_the_terminal(project):
    (project.folder / "corpus" / "train" / "cases" / "\x1b[2J").mkdir()
    printed = project.cli("doctor", status=1)
    assert "failed   corpus: " in printed.out and "fix: `rollbook corpus validate`" in printed.out
    assert "\x1b" not in printed.out and printed.err == "error: these checks failed: corpus\n"


def test_an_embedded_log_that_is_newer_or_damaged_fails(project, doctor):
    project.cli("submit", project.tasks([{"prompt": "?"}]), "--run", "r")
    assert doctor()["broker"] == "ok: the embedded log opens"
    file = project.config.home / "log" / "log.sqlite"
    with closing(sqlite3.connect(file)) as log:
        log.execute("PRAGMA user_version = 999")
    assert "newer Rollbook" in doctor("broker")["broker"]
    file.write_text("damaged" * 99)
    assert "not a database" in doctor("broker")["broker"]


def test_a_broker_that_refuses_or_never_answers_fails(doctor, closed_port):
    assert closed_port in doctor("broker", kafka={"bootstrap": closed_port})["broker"]
    with socket.create_server(("127.0.0.1", 0)) as silent:
        kafka = {"bootstrap": f"127.0.0.1:{silent.getsockname()[1]}", "connect_timeout": 0.2}
        assert "no answer" in doctor("broker", kafka=kafka)["broker"]


@pytest.mark.kafka
def test_kafka_gets_no_topic_and_unequal_topics_fail(doctor, kafka_settings, broker):
    prefix = kafka_settings["kafka"]["prefix"]
    with closing(KafkaAdminClient(bootstrap_servers=broker)) as admin:

        def topics():
            return [name for name in admin.list_topics() if name.startswith(prefix)]

        assert "will be made" in doctor(**kafka_settings)["broker"] and not topics()
        admin.create_topics([NewTopic(f"{prefix}.steps", 1, 1), NewTopic(f"{prefix}.verdicts", 2, 1)])
        wait_until(lambda: len(topics()) == 2)
    assert "equally many partitions" in doctor("broker")["broker"]


@pytest.mark.parametrize("key", ["reward", "tools"])
def test_a_module_that_prints_and_hangs_spoils_only_its_own_checks(project, doctor, monkeypatch, key):
    hang = f"{write_module(project, 'import threading; print(1); threading.Event().wait()')}:f"
    doctor()  # so that what follows has nothing to import
    monkeypatch.setattr(examining, "SECONDS", 2.0)
    failing = ["reward of a"] if key == "reward" else ["template for a", "agent a"]
    checks = doctor(*failing, agents={"a": {key: hang if key == "reward" else [hang]}, "b": READER})
    assert all(checks[name] == "failed: the check did not end in 2 seconds" for name in failing)


def test_pins_are_read_and_compared_with_the_configuration(project, doctor):
    assert "there is no such file" in doctor("pins", pins="pins.json")["pins"]
    project.cli("pins", "approve")
    assert doctor()["pins"].endswith("approves the configuration")
    assert "G8:sampling_hash_not_approved:" in doctor("pins", sampling={"temperature": 0.5})["pins"]


def test_a_gate_that_cannot_be_loaded_fails(doctor):
    assert "no_such_gates" in doctor("gates", gates={"custom": ["no_such_gates:gate"]})["gates"]


def test_an_unusable_configuration_exits_2(project):
    project.configure(pin="pins.json")
    assert "pin: unknown key" in project.cli("doctor", status=2).err
    [check] = json.loads(project.cli("doctor", "--json", status=2).out)["checks"]
    assert (check["name"], check["status"]) == ("configuration", "failed")


def test_a_service_must_take_connections_and_have_its_token(doctor, model, closed_port):
    services = {"up": {"url": model.url}, "down": {"url": f"http://{closed_port}"}, "idle": {"url": model.url}}
    services["locked"] = {"url": model.url, "token_env": "A_TOKEN_THAT_IS_NOT_SET"}
    agents = {name: {"service": name, "reward": "verify"} for name in ("up", "down", "locked")}
    checks = doctor("service down", "service locked", services=services, agents=agents)
    assert checks["service up"].startswith("ok") and checks["service idle"].startswith("warning")
    assert "set A_TOKEN_THAT_IS_NOT_SET" in checks["service locked"]

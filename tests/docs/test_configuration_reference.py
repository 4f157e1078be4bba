"""The configuration's page and its JSON Schema say what Rollbook really takes."""

import json
import re
from pathlib import Path

import pytest
import yaml
from jsonschema import Draft7Validator
from pydantic import ValidationError

from rollbook.engine.tools.builtin import TOOLS
from rollbook.schemas.config import Config
from rollbook.schemas.sections.base import Section
from scripts.reference import config_schema, variables
from scripts.reference.pages import configuration
from scripts.reference.written_forms import WRITTEN

ROOT = Path(__file__).parents[2]
SCHEMA = Draft7Validator(json.loads(config_schema.FILE.read_text()))
PROJECTS = [file for name in ("rollbook", "examples", "deploy") for file in (ROOT / name).rglob("rollbook.yaml")]

# What Rollbook's processes tell each other, what it only passes on, and what an evaluator sets for its own policy.
NOT_FOR_USERS = {
    *(f"ROLLBOOK_{name}" for name in ("FOLDER", "MARK", "ROOM", "TRIAL", "LOOPBACK", "HOSTED_TOKEN")),
    *("ROLLBOOK_GATEWAY_SOCKET", "ROLLBOOK_ROBOT_SOCKET", "PATH", "HOME", "TERM", "DEBUG_OBS_ENCODED"),
}


def complaints(document):
    return [f"{error.json_path}: {error.message}" for error in SCHEMA.iter_errors(document)]


def test_the_schema_is_what_the_code_gives():
    assert config_schema.FILE.read_text() == config_schema.schema_text(), "run `make reference`"
    Draft7Validator.check_schema(SCHEMA.schema)


def test_every_key_and_tool_has_a_meaning():
    shown = dict(configuration.sections())
    keys = {f"{place}.{key}": each for place, section in shown.items() for key, each in section["properties"].items()}
    assert [key for key, each in keys.items() if not each["description"]] == []
    assert sorted(list(section["properties"]) for section in shown.values()) == sorted(
        list(section.model_fields) for section in Section.__subclasses__()
    )
    assert configuration.RESULTS.keys() == TOOLS.keys()
    assert [(section, key) for section, key in WRITTEN if key not in section.model_fields] == []


def test_every_environment_variable_is_explained_and_still_used():
    files = [file for kind in ("py", "sh") for file in (ROOT / "rollbook").rglob(f"*.{kind}")]
    source = "\n".join(file.read_text() for file in files)
    used = {*re.findall(r"\bROLLBOOK_[A-Z_]+", source), *re.findall(r'(?:environ\.get\(|environ\[)"(\w+)"', source)}
    explained = {name for names in variables.READ | variables.GIVEN for name in names.split()}
    assert used - explained - NOT_FOR_USERS == set()
    assert {name for name in explained if name.removesuffix("OWNER") not in source} == set()


@pytest.mark.parametrize("file", PROJECTS, ids=lambda file: file.parent.name)
def test_every_project_that_is_shipped_passes(file):
    assert complaints(yaml.safe_load(file.read_text())) == []


@pytest.mark.parametrize(
    "text",
    [
        "{search: , sampling: , models: , agents: , agent_map: , services: , sandbox: , gates: , monitoring: }",
        "{receiver: , model: , corpus: }",
        "kafka: {tls: true}",
        "kafka: {tls: false, sasl: {mechanism: scram-sha-512, username: me, password_file: secret}}",
        "kafka: {tls: {ca_file: ca.pem}, replicas: 1}",
        "model: {name: m, backend: vllm, launch: true}",
        "model: {name: m, backend: vllm, launch: {gpus: [0, [1, 2]], options: [--seed, 1, --share, 0.5]}}",
        "model: {name: m, backend: 'my.servers:Client', options: {deep: [1, {a: null}]}}",
        "sampling: {top_logprobs: 0, top_k: null, temperature: 0}",
        "sandbox: {max_memory_bytes: 2GB, max_disk_bytes: 1.5 GiB, max_output_bytes: 8000, max_artifact_bytes: 1mb}",
        "agents: {a: {reward: contains}, b: {reward: null}, c: {reward: 'größe:länge'}, d: {}}",
        "agents: {a: {reward: {kind: exact, extract: '(.+)'}}}",
        "agents: {a: {reward: [math, {kind: 'grading:length', weight: -0.1}], group_reward: 'grading:rank'}}",
        "agents: {a: {env: 'game:Guess'}, b: {env: {kind: gymnasium, id: FrozenLake-v1}}}",
        "agents: {a: {kind: 'mine:Agent', tools: [read, 'weather:temperature']}, b: {kind: pi, tools: [edit]}}",
        "agents: {a: {kind: command, command: [sleep, 1], environment: {PORT: 80}}}",
        "agents: {a: {kind: command, command: sleep 1}}",
        "agent_map: {theirs: 7, _default: reader}",
        "gates: {skip: [G9, 'G7:chains_total_ne_1', 'G5:missing_evidence'], custom: ['my:gate'], polar: {skip: [G1]}}",
        "receiver: {run: 43, max_body_bytes: 1GiB}",
    ],
)
def test_a_short_form_passes_as_it_does_in_rollbook(text):
    Config.model_validate(document := yaml.safe_load(text))
    assert complaints(document) == []


@pytest.mark.parametrize(
    "text",
    [
        "concurency: 3",
        "concurrency: 0",
        "concurrency: true",
        "partitions: 2000",
        "kafka:",
        "pins:",
        "kafka: {tls: }",
        "kafka: {tls: {cafile: ca.pem}}",
        "kafka: {sasl: {mechanism: PLAIN, username: me, password: secret}}",
        "kafka: {sasl: {username: me, password_file: secret}}",
        "model: {backend: torch}",
        "model: {name: m, backend: vlm}",
        "models: {judge: {model: m, url: 'http://h'}}",
        "sampling: {top_p: 1.5}",
        "sandbox: {kind: bubblewarp}",
        "sandbox: {max_memory_bytes: 2 gigs}",
        "sandbox: {max_memory_bytes: 1000}",
        "agents: {a: }",
        "agents: {a: {max_turn: 3}}",
        "agents: {a: {tools: [serch_case]}}",
        "agents: {a: {tools: read}}",
        "agents: {a: {reward: contain}}",
        "agents: {a: {reward: []}}",
        "agents: {a: {reward: {weight: 2}}}",
        "agents: {a: {reward: [exact, {weight: 2}]}}",
        "agents: {a: {reward: [{kind: exact, wieght: 2}]}}",
        "agents: {a: {env: game.Guess}}",
        "agents: {a: {user: {model: helper}}}",
        "gates: {skip: [LP6]}",
    ],
)
def test_a_slip_fails_as_it_does_in_rollbook(text):
    with pytest.raises(ValidationError):
        Config.model_validate(document := yaml.safe_load(text))
    assert complaints(document) != []


def test_a_file_may_be_empty_or_leave_to_a_frozen_agent_what_is_otherwise_required():
    own = yaml.safe_load("{model: {urls: ['http://h:1']}, agents: {a: }, services: {eyes: }}")
    assert complaints(None) == complaints({"frozen": "agent.json", **own}) == []
    assert len(complaints(own)) == 3
    assert len(complaints({"frozen": "agent.json", "model": {"url": "http://h:1"}})) == 1

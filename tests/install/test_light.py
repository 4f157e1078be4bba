"""The wheel, alone in a new environment."""

import json
import shlex
import socket

import pytest

from tests.audit.verl.made_logs import config, log_text, metrics, write
from tests.support.installing import COMMANDS, Environment, advice_in
from tests.support.logged_runs import approve
from tests.support.project import finish

HEAVY = {"torch", "transformers", "duckdb", "pyarrow", "aiohttp", "uvicorn", "fastapi", "http.server", "tokenizers"}

PACKAGES = {
    "aiokafka", "annotated-types", "cramjam", "fastavro", "jinja2", "markupsafe", "msgspec", "numpy", "pydantic",
    "pydantic-core", "pyyaml", "rollbook", "shtab", "typing-extensions", "typing-inspection",
}  # fmt: skip
MOST_MEGABYTES = 130

# These get as far as their input. Any other command must ask for an extra.
NEED_NO_EXTRA = {
    "audit batches", "audit paired", "audit verl", "cancel", "check", "completion", "corpus import", "corpus push",
    "corpus validate", "doctor", "init", "resume", "revalidate", "sampling pause", "sampling release",
    "sampling resume", "schema", "seal", "submit",
}  # fmt: skip

TRAINER = """
import contextlib, json, sys
import rollbook

with rollbook.connect("rollbook.yaml") as book:
    book.submit("tasks.jsonl", run="later")
    [batch] = book.subscribe("run")
    assert batch.to_numpy()["loss_mask"].sum() == 2
    with contextlib.suppress(rollbook.WaitTimeout):
        book.collect("tasks.jsonl", timeout=0)
print(json.dumps(list(sys.modules)))
"""


GATES = "def is_rewarded(episode):\n    return None if episode.reward else 'MINE:no_reward'\n"

STRICT_TRAINER = """
import rollbook

with rollbook.connect("strict.yaml") as book:
    try:
        next(book.subscribe("run", pins="pins.json"))
    except rollbook.CheckFailed as error:
        print(error)
"""

CALLS = """
import json, rollbook, rollbook.audit

with rollbook.connect("rollbook.yaml") as book:
    calls = {
        "to_torch": next(book.subscribe("run")).to_torch,
        "sql": lambda: book.sql("SELECT 1"),
        "Parquet": lambda: book.submit("tasks.parquet", run="later"),
        "random_batch": rollbook.audit.random_batch,
        "check_loss": lambda: rollbook.audit.check_loss(min, max, {}),
    }
    for name, call in calls.items():
        try:
            call()
        except rollbook.ConfigurationError as error:
            calls[name] = str(error)
print(json.dumps(calls))
"""


@pytest.fixture(scope="module")
def light(tmp_path_factory, wheel):
    environment = Environment(tmp_path_factory.mktemp("light") / "env")
    environment.install(wheel)
    return environment


@pytest.fixture
def finished(project):
    project.cli("run", project.tasks([{"prompt": "?", "case_id": "ferry", "timestep": 1}]), "--run", "run")
    return project


def test_a_trainer_loads_nothing_heavy_even_where_it_is_installed(finished):
    assert HEAVY.isdisjoint(json.loads(finish(finished.python("-c", TRAINER))))


@pytest.mark.slow
def test_it_stays_small(light):
    assert light.installed() == PACKAGES
    sizes = [path.stat().st_size for path in light.packages.rglob("*") if path.suffix != ".pyc"]
    assert sum(sizes) < MOST_MEGABYTES * 10**6


@pytest.mark.slow
def test_it_is_enough_for_a_trainer(light, finished):
    light.run("python", "-c", TRAINER, cwd=finished.folder)
    approve(finished.folder / "pins.json", "a")
    (finished.folder / "my_gates.py").write_text(GATES)
    (finished.folder / "strict.yaml").write_text("gates: {custom: ['my_gates:is_rewarded']}")
    strict = light.run("python", "-c", STRICT_TRAINER, cwd=finished.folder).stdout
    assert "G4:tokenizer_hash_not_approved" in strict and "MINE:no_reward" in strict


@pytest.mark.slow
@pytest.mark.kafka
def test_doctor_checks_what_a_trainer_needs_and_names_the_rest(light, project, kafka_settings):
    approve(project.folder / "pins.json", "a")
    project.configure(**kafka_settings, pins="pins.json", agents={"plain": {}}, gates={"skip": ["G2", "G3"]})
    said = light.run("rollbook", "doctor", "--json", cwd=project.folder).stdout
    assert {check["name"]: check["status"] for check in json.loads(said)["checks"]} == {
        **dict.fromkeys(["configuration", "home", "broker", "rights", "corpus"], "ok"),
        **dict.fromkeys(["not checked", "pins"], "warning"),
    }
    assert said.count("[server]") == 1
    project.configure(agents={"plain": {"system_prompt": "Not approved."}}, gates={})
    assert "G2:system_prompt_hash" in light.run("rollbook", "doctor", cwd=project.folder, status=1).stdout


@pytest.mark.slow
def test_it_is_enough_for_a_reviewer(light, finished, tmp_path):
    finished.cli("export", "--run", "run", "--format", "polar", "-o", tmp_path / "results.jsonl")
    write(tmp_path / "run.log", log_text(config(), metrics()))
    write(tmp_path / "batches.txt", "a\na\n")
    write(tmp_path / "results.csv", "method;seed;value\na;1;0,5\nb;1;0,25\na;2;1\nb;2;0\na;3;1\nb;3;0\n")
    for arguments, status, said in (
        (["audit", "verl", "--arm", "a=*.log"], 1, "Idle Clip"),
        (["audit", "batches", "batches.txt"], 1, "Stuck Batch"),
        (["audit", "paired", "results.csv", "a", "b"], 0, "mean +0.75 over 3 seeds"),
        (["check", "results.jsonl", "--json"], 0, '"findings": []'),
    ):
        assert said in light.run("rollbook", *arguments, cwd=tmp_path, status=status).stdout


@pytest.mark.slow
def test_every_other_command_names_its_extra(light, wheel, tmp_path):
    light.run("rollbook", "init", cwd=tmp_path)
    approve(tmp_path / "pins.json", "a")
    lines = {name: command.examples[0].partition(" > ")[0] for name, command in COMMANDS.items()}
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        lines["corpus push"] = f"rollbook corpus push --to http://127.0.0.1:{deaf.getsockname()[1]}/cases"
        outcomes = light.outcomes(lines, cwd=tmp_path)
    assert {name for name, (_, said) in outcomes.items() if "needs the package" not in said} == NEED_NO_EXTRA
    for name in COMMANDS.keys() - NEED_NO_EXTRA:
        status, said = outcomes[name]
        line = ["uv", "pip", "install", "--python", str(light.python), f"{wheel}[{COMMANDS[name].extra}]"]
        assert (name, status, shlex.split(advice_in(said))) == (name, 2, line)


@pytest.mark.slow
def test_every_other_call_names_its_extra(light, wheel, finished):
    (finished.folder / "tasks.parquet").write_bytes(b"PAR1")
    said = json.loads(light.run("python", "-c", CALLS, cwd=finished.folder).stdout)
    assert {name: shlex.split(advice_in(error))[-1].removeprefix(str(wheel)) for name, error in said.items()} == {
        "to_torch": "torch",
        "sql": "[server]",
        "Parquet": "[server]",
        "random_batch": "torch",
        "check_loss": "torch",
    }

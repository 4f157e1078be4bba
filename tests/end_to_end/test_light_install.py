"""The wheel, alone in a new environment."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.audit.verl.made_logs import config, log_text, metrics, write
from tests.support.logged_runs import approve
from tests.support.needs import unavailable
from tests.support.project import finish

HEAVY = {"torch", "transformers", "duckdb", "pyarrow", "aiohttp", "uvicorn", "fastapi", "http.server", "tokenizers"}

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


@pytest.fixture
def finished(project):
    project.cli("run", project.tasks([{"prompt": "?", "case_id": "ferry", "timestep": 1}]), "--run", "run")
    return project


def test_a_trainer_loads_nothing_heavy_even_where_it_is_installed(finished):
    assert HEAVY.isdisjoint(json.loads(finish(finished.python("-c", TRAINER))))


@pytest.mark.slow
def test_the_light_install_is_enough_for_a_trainer_and_says_what_else_to_install(finished, tmp_path):
    uv = shutil.which("uv", path=Path(sys.executable).parent) or shutil.which("uv")
    if uv is None:
        unavailable("uv is not installed; `make install` brings it")
    python = tmp_path / "light" / "bin" / "python"
    subprocess.run([uv, "venv", "-q", "--python", sys.executable, tmp_path / "light"], check=True)
    install = [uv, "pip", "install", "-q", "--python", python, "--reinstall-package", "rollbook"]
    subprocess.run([*install, Path(__file__).parents[2]], check=True)

    def run(*arguments):
        return subprocess.run([python, *arguments], cwd=finished.folder, capture_output=True, text=True)

    trained = run("-c", TRAINER)
    assert trained.returncode == 0, trained.stderr
    approve(finished.folder / "pins.json", "a")
    (finished.folder / "my_gates.py").write_text(GATES)
    (finished.folder / "strict.yaml").write_text("gates: {custom: ['my_gates:is_rewarded']}")
    strict = run("-c", STRICT_TRAINER)
    assert "G4:tokenizer_hash_not_approved" in strict.stdout and "MINE:no_reward" in strict.stdout, strict.stderr
    assert run("-m", "rollbook", "init", "new").returncode == 0
    write(tmp_path / "run.log", log_text(config(), metrics()))
    write(tmp_path / "batches.txt", "a\na\n")
    write(tmp_path / "results.csv", "method;seed;value\na;1;0,5\nb;1;0,25\na;2;1\nb;2;0\na;3;1\nb;3;0\n")
    for arguments, status, said in (
        (["verl", "--arm", f"a={tmp_path}/*.log"], 1, "Idle Clip"),
        (["batches", tmp_path / "batches.txt"], 1, "Stuck Batch"),
        (["paired", tmp_path / "results.csv", "a", "b"], 0, "mean +0.75 over 3 seeds"),
    ):
        audited = run("-m", "rollbook", "audit", *arguments)
        assert audited.returncode == status and said in audited.stdout, audited.stderr
    refused = run("-m", "rollbook", "serve")
    assert refused.returncode == 2 and "pip install '.[server]'" in refused.stderr

"""The `server` extra, without torch and without `robot`."""

import shlex

import pytest
import yaml

from tests.support.installing import COMMANDS, Environment, advice_in

pytestmark = pytest.mark.slow


def test_it_runs_tasks_and_names_the_extra_for_everything_else(wheel, project, tmp_path):
    server = Environment(tmp_path / "env")
    server.install(wheel)
    server.follow(server.run("rollbook", "status", cwd=project.folder, status=2).stderr, cwd=tmp_path)
    assert server.installed().isdisjoint({"torch", "transformers", "mujoco"})

    project.tasks([{"prompt": "?", "case_id": "ferry", "timestep": 1}])
    server.run("rollbook", "run", "tasks.jsonl", "--run", "first", cwd=project.folder)
    assert project.value("SELECT count(*) FROM episodes WHERE accepted") == 1

    variants = {
        "torch": {"model": {"name": "tokenizer", "backend": "torch"}},
        "embeddings": {"search": {"mode": "hybrid"}},
    }
    for extra, settings in variants.items():
        (project.folder / f"{extra}.yaml").write_text(yaml.safe_dump({**project.settings, **settings}))
    extras = {
        **{command.examples[0]: command.extra for command in COMMANDS.values() if command.extra != "server"},
        **{f"rollbook run tasks.jsonl --run {extra} --config {extra}.yaml": extra for extra in variants},
        **{f"rollbook doctor --config {extra}.yaml": extra for extra in variants},
        "rollbook corpus search ferry 1 captain --config embeddings.yaml": "embeddings",
    }
    for line, (status, said) in server.outcomes({line: line for line in extras}, cwd=project.folder).items():
        assert status == (1 if "doctor" in line else 2) and "Run: " in said, (line, said)
        assert shlex.split(advice_in(said))[-1] == f"{wheel}[{extras[line]}]", line
    assert not (project.folder / "rollbook-demo").exists()

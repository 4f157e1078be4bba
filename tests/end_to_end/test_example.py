"""The example project as its runbook runs it, cut to two updates. `benchmarks.learning` shows that it learns."""

import csv
import json
import shutil
from pathlib import Path

import pytest
import yaml

from tests.support.project import Project, finish

EXAMPLE = Path(__file__).parents[2] / "examples" / "grpo"
OPTIONS = ["--samples", 4, "--groups", 2, "--eval-every", 2, "--eval-samples", 1]

# Dies with the second batch committed but not in the checkpoint, so the group's position is ahead of the weights.
CRASHING = """
import os, runpy, torch
save = torch.save
torch.save = lambda state, file: os._exit(9) if state["version"] == 2 else save(state, file)
runpy.run_path("train.py", run_name="__main__")
"""


def rows_of(name):
    return list(csv.DictReader((EXAMPLE / name).read_text().splitlines()))


def test_held_out_tasks_share_no_case_question_or_answer_with_training():
    train, held_out, pages = rows_of("train.csv"), rows_of("eval.csv"), rows_of("pages.csv")
    for split, tasks in (("train", train), ("eval", held_out)):
        assert {task["case_id"] for task in tasks} == {page["case"] for page in pages if page["split"] == split}
    for column in ("case_id", "prompt"):
        assert not {task[column] for task in train} & {task[column] for task in held_out}
    trained_on = [page["text"] for page in pages if page["split"] == "train"] + [task["prompt"] for task in train]
    assert [task for task in held_out if task["answer"].lower() in " ".join(trained_on).lower()] == []


def test_each_answer_is_on_one_visible_page_and_not_in_its_question():
    pages = rows_of("pages.csv")
    for task in rows_of("train.csv") + rows_of("eval.csv"):
        [page] = [page for page in pages if page["case"] == task["case_id"] and task["answer"] in page["text"]]
        assert int(page["page"]) <= int(task["timestep"])
        assert task["answer"].lower() not in task["prompt"].lower()


@pytest.fixture
def example(tmp_path, capfd, kafka_settings, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    folder = tmp_path / "grpo"
    shutil.copytree(EXAMPLE, folder, ignore=shutil.ignore_patterns(".rollbook", "checkpoints", "corpus"))
    for file, rows in ((folder / "train.csv", 4), (folder / "eval.csv", 2)):
        file.write_text("".join(file.read_text().splitlines(keepends=True)[: rows + 1]))
    project = Project(folder, capfd, yaml.safe_load((folder / "rollbook.yaml").read_text()) | kafka_settings)
    project.cli("corpus", "import", folder / "pages.csv")
    yield project
    project.close()


@pytest.mark.model
@pytest.mark.kafka
@pytest.mark.timeout(900)
def test_two_updates_with_a_crash_in_the_second(example):
    example.serve()
    finish(example.python("-c", CRASHING, *OPTIONS), status=9, seconds=600)
    assert "version 1: restored" in finish(example.python("train.py", *OPTIONS), seconds=600)

    first, lost, second = example.sql("""SELECT batch, fingerprint, metrics['max_ratio_error'] AS ratio_error,
                                         metrics['grad_norm'] AS grad_norm FROM updates ORDER BY "at" """)
    assert (first["batch"], lost["batch"], second["batch"]) == (0, 1, 1)
    assert second["fingerprint"] == lost["fingerprint"]
    assert first["ratio_error"] < 1e-3
    # The sampler had the new weights, and so had the restored trainer.
    assert second["ratio_error"] < 1e-3
    assert second["grad_norm"] == pytest.approx(lost["grad_norm"], rel=1e-3)

    versions = "list(DISTINCT [policy_version, last_policy_version]) AS versions, count(*) AS episodes"
    assert example.sql(
        f"SELECT {versions} FROM episodes JOIN batch_episodes USING (run, episode_id) GROUP BY batch ORDER BY batch"
    ) == [{"versions": [[0, 0]], "episodes": 8}, {"versions": [[1, 1]], "episodes": 8}]
    assert example.sql(f"SELECT {versions} FROM episodes WHERE split = 'eval' GROUP BY epoch ORDER BY epoch") == [
        {"versions": [[0, 0]], "episodes": 2},
        {"versions": [[2, 2]], "episodes": 2},
    ]

    assert "0 failed, 0 warned" in example.cli("audit", "runs", "grpo").out

    # The weights really changed: the starting model does not explain what version 1 sampled.
    start = ["--weights", example.config.model.name, "--policy-version", 1, "--episodes", 2, "--json"]
    assert json.loads(example.cli("audit", "fidelity", "grpo", *start, status=1).out)["max"] > 0.01

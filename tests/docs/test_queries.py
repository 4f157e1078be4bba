"""The manual's queries and those in the examples give the right answers."""

import re
from unittest.mock import ANY

import pytest

from tests.docs.markdown import ROOT, blocks
from tests.support.study import study

PAGE = ROOT / "docs/how-to/query.md"

ANSWERS = {
    "Reward by policy version": [(0, 4, 0.25, ANY), (1, 3, pytest.approx(4 / 3), ANY), (2, 4, 2.5, ANY)],
    "Eval by version": [("grpo-43", 0, 0, 0), ("grpo-43", 1, 0.5, 0.5), ("grpo-43", 2, 1, 1)],
    "What an update trained on": [(task, n, 2 + n, 2, ANY) for task in ("t4", "t5") for n in (0, 1)],
    "Repeated batches": [("grpo-43", "trainer", [2, 3], ANY)],
    "Data age and metrics": [
        (0, 0, 0, 0.25, 0),
        (1, 0, 0, pytest.approx(4 / 3), 0.1),
        (2, 0, 0, 2.5, 0.2),
        (3, 1, 1, 2.5, 0.3),
    ],
    "Groups that teach nothing": [(0, 2, 1), (1, 2, 1), (2, 2, 0)],
    "Hardest tasks": [("t0", 0, 2, "#t0#"), ("t1", 0.5, 2, "#t1#"), ("t3", 1, 1, "#t3#")],
    "How episodes end": [("answered", 11, pytest.approx(15 / 11), None), ("model_error", 1, None, ANY)],
    "Findings by code": [("grpo-43", code, 1, ANY) for code in ("ADM1:status_not_completed", "ADM4:no_traces")],
    "What the trainer never saw": [("trainer", "quarantined", 1, None)],
    "Tool failures": [("read", 2, 2, ANY), ("write", 2, 0, None)],
    "Differences between two runs": [
        ("sampling.temperature", "1.0", "0.5"),
        ("seed", "0", "44"),
        ("trainer.lr", "0.1", "0.2"),
    ],
    "Runs with the same data order": [(["grpo-43", "grpo-44"], [0, 44], [None, None])],
}


def test_each_gives_its_answer(project, gym, model):
    study(project, gym, model)
    common = PAGE.read_text().partition("## Common questions")[2].partition("\n## ")[0]
    further = (ROOT / "examples/queries.sql").read_text()
    queries = dict(re.findall(r"^### ([^\n]+)\n.*?```sql\n(.*?)```", common, re.DOTALL | re.MULTILINE))
    queries |= re.findall(r"\n\n-- ([^\n]+)\n(?:--[^\n]+\n)*(.*?;)", further, re.DOTALL)
    assert len(queries) == common.count("```sql") + further.count(";")
    answers = {title: [tuple(row.values()) for row in project.sql(query)] for title, query in queries.items()}
    times = answers.pop("Time by tool")
    assert answers == ANSWERS
    assert {spent_in: calls for spent_in, calls, _, _ in times} == {"model": 15, "read": 2, "write": 2}
    assert all(0 < p95 <= total for _, _, total, p95 in times)
    assert "nowhere" in answers["Tool failures"][0][3] and "out of order" in answers["How episodes end"][1][3]


def test_python_and_a_duckdb_of_ones_own_get_the_rows(project, monkeypatch):
    project.cli("run", project.tasks([{"prompt": "?", "answer": "hello"}] * 3), "--run", "grpo-43")
    monkeypatch.chdir(project.folder)
    from_python, from_duckdb = (block.text for block in blocks(PAGE) if block.language == "python")
    for example in (from_python, from_duckdb):
        exec(example, names := {})
        assert names["table"]["reward"].to_pylist() == [1] * 3

"""Top logprobs and routed experts, from the model server to exports and tensors."""

import json
import runpy
import sys

import numpy as np
import pyarrow.parquet as pq
import pytest

import rollbook
from rollbook.schemas.recorded_settings import changes_since, record_of
from tests.support.examples import use_example
from tests.support.extras import LAYERS, assert_extras_follow_the_tokens
from tests.support.scripted import call, script

BOTH = {"top_logprobs": 3, "routed_experts": True}
EXTRAS = ("top_ids", "top_logprobs", "routed_experts")


def run(project, tasks=2):
    rows = [{"prompt": script(call("case_status"), "x" * number)} for number in range(tasks)]
    project.cli("run", project.tasks(rows), "--run", "run")


def test_extras_reach_every_export_and_both_layouts(project, model):
    model.routes_experts = True
    project.configure(sampling=BOTH)
    run(project)
    rows = project.exported("run")
    project.cli("export", "--run", "run", "-o", project.folder / "out.parquet")
    in_parquet = pq.read_table(project.folder / "out.parquet").to_pylist()
    assert [row["sampling"] for row in rows] == [row["sampling"] for row in in_parquet]
    traces = [trace for row in rows for trace in row["traces"]]
    for trace in (*traces, *(trace for row in in_parquet for trace in row["traces"])):
        assert_extras_follow_the_tokens(trace, 3)
    assert len(traces) == len(in_parquet) == 2

    project.cli("export", "--run", "run", "--format", "polar", "-o", results := project.folder / "results.jsonl")
    project.cli("check", results)
    result = json.loads(results.read_text().splitlines()[0])
    del result["rollbook"]["extras"][0][0]
    results.write_text(json.dumps(result))
    [checked] = json.loads(project.cli("check", results, "--json", status=1).out)
    assert checked["findings"] == ["EX1:missing_evidence:top_ids", "ST1:trace_ne_steps:first=0:count=1"]

    with rollbook.connect(project.file) as book:
        batch = next(book.subscribe("run", groups_per_batch=2, order="task"))
        idle = next(book.subscribe("run", groups_per_batch=2, order="task", rank=2, world_size=3))
    padded, packed = batch.to_numpy(), batch.to_torch(packed=True)
    for row, trace in enumerate(traces):
        prompt, end = len(trace["prompt_ids"]), padded["attention_mask"][row].sum()
        in_tensors = {name: padded[name][row, prompt:end] for name in ("top_ids", "top_logprobs")}
        assert_extras_follow_the_tokens(
            trace | in_tensors | {"routed_experts": padded["routed_experts"][row, : end - 1]}, 3
        )
        assert (padded["routed_experts"][row, end - 1 :] == [0, 1]).all()
    for name, dtype, per_token in zip(EXTRAS, ("int64", "float32", "int16"), [(3,), (3,), (LAYERS, 2)], strict=True):
        assert np.array_equal(padded[name][padded["attention_mask"] == 1], packed[name][0])
        assert (padded[name].dtype, idle.to_numpy()[name].shape) == (dtype, (1, 2, *per_token))
    assert not idle.episodes and not padded["top_logprobs"][padded["loss_mask"] == 0].any()


@pytest.mark.parametrize("off", [{}, {"top_logprobs": 0, "routed_experts": False}])
def test_extras_that_are_off_leave_no_mark(project, model, off):
    model.routes_experts = True
    project.configure(sampling=off)
    as_released = '{"temperature":1.0,"top_p":1.0,"top_k":null,"max_tokens":512}'
    assert project.config.sampling.model_dump_json() == as_released
    assert f'"sampling":{as_released}' in record_of(project.config)
    run(project, 1)
    assert len(model.probes) == 1
    for request, _ in model.exchanges:
        assert request["logprobs"] == 0 and not {"return_tokens_as_token_ids", "routed_experts_prompt_start"} & {
            *request
        }
    with rollbook.connect(project.file) as book:
        batch = next(book.subscribe("run"))
    assert all(getattr(batch.episodes[0].traces[0], name) is None for name in ("extras", *EXTRAS))
    assert not {*EXTRAS, "turn_rewards"} & {*batch.to_numpy(), *project.exported("run")[0]["traces"][0]}


@pytest.mark.parametrize(("key", "value"), BOTH.items())
def test_turning_one_on_or_off_is_a_change_of_a_runs_settings(project, key, value):
    off = project.config
    project.configure(sampling={**project.settings.get("sampling", {}), key: value})
    on = project.config
    assert changes_since(record_of(off), on, set()) == [f"sampling.{key} was 'off', is now {value}"]
    assert changes_since(record_of(on), off, set()) == [f"sampling.{key} was {value}, is now 'off'"]
    assert changes_since(record_of(on), on, set()) == []


@pytest.mark.parametrize(
    ("sampling", "backend", "said"),
    [
        ({"top_logprobs": 21}, None, "greater than max allowed: 20. Lower sampling.top_logprobs, or raise its --max"),
        ({"routed_experts": True}, None, "gave no `routed_experts`. Serve a mixture-of-experts model with --enable"),
        ({"routed_experts": True}, "torch", "sampling.routed_experts: only the vllm back end gives them, not torch"),
    ],
)
def test_extras_that_cannot_be_had_stop_a_run_before_any_work(project, model, sampling, backend, said):
    project.configure(sampling=sampling)
    if backend:
        project.configure(model={"name": "any", "tokenizer": "tokenizer", "backend": backend})
    assert said in project.cli("run", project.tasks([{"prompt": "?"}]), "--run", "run", status=2).err
    assert said.partition(". ")[0] in project.cli("doctor", status=1).out
    assert not model.exchanges and project.value("SELECT count(*) FROM tasks") == 0


def test_the_example_distils_a_student(project, monkeypatch, capfd):
    project.cli("run", use_example(project, "distillation"), "--run", "teacher")
    assert project.value("SELECT count(*) FROM episodes WHERE accepted") == 4
    monkeypatch.chdir(project.folder)
    monkeypatch.setattr(sys, "argv", ["distil.py", "teacher"])
    runpy.run_path("distil.py")
    first, *_, last = (float(line.split()[-1]) for line in capfd.readouterr().out.splitlines())
    assert last < first - 1

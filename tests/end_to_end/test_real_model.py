"""The main job with nothing scripted: SmolLM2, bubblewrap and both logs."""

import numpy as np
import pytest

from rollbook.infra.local_kafka import missing_requirement
from tests.support.logs import embedded_only
from tests.support.needs import REAL_MODEL, shared_data, unavailable
from tests.support.project import finish

pytestmark = [pytest.mark.model, pytest.mark.timeout(900)]


def teacher_forced_differences(traces):
    import torch
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(REAL_MODEL, dtype=torch.float32)
    for trace in traces:
        ids, response = torch.tensor(trace["prompt_ids"] + trace["response_ids"]), len(trace["response_ids"])
        with torch.inference_mode():
            logits = model(ids[None], logits_to_keep=response + 1).logits[0, :-1]
        logprobs = logits.log_softmax(-1).gather(1, ids[-response:, None])[:, 0].numpy()
        yield np.abs(logprobs - trace["response_logprobs"])[np.array(trace["loss_mask"]) == 1]


@pytest.mark.parametrize("options", [[], pytest.param(["--kafka"], marks=pytest.mark.kafka)], ids=["embedded", "kafka"])
def test_the_demo_answers_from_the_pages_with_exact_logprobs(project, options):
    if options and (reason := missing_requirement()):
        unavailable(reason)
    shown = finish(project.start("demo", *options), seconds=800)
    assert all(part in shown for part in ("24 accepted", "[tool search_case", "loss_mask", "then_right"))
    project.file = project.folder / "rollbook-demo" / ("rollbook.kafka.yaml" if options else "rollbook.yaml")
    right = project.sql(
        "SELECT DISTINCT case_id, timestep FROM episodes WHERE tool_calls > 0 AND reward = 1 AND accepted"
    )
    assert len(right) > len({row["case_id"] for row in right}), "no case was answered rightly at both its timesteps"
    if options:
        assert "was not running" in project.cli("kafka", "down").err
        return
    run = project.value("SELECT run FROM runs")
    traces = [trace for row in project.exported(run) for trace in row["traces"] if 0 in trace["loss_mask"]]
    assert len(traces) >= 8
    differences = np.concatenate(list(teacher_forced_differences(traces)))
    print(
        f"{len(traces)} traces, {len(differences)} tokens: mean {differences.mean():.1e}, max {differences.max():.1e}"
    )
    assert differences.mean() <= 1e-4


@embedded_only
def test_every_episode_of_the_real_task_bank_is_accepted_as_ungraded(either, bubblewrap):
    corpus = shared_data("gsj/corpus")
    agent = {"tools": ["search_case", "case_status", "read", "write", "bash"], "tool_format": "tags", "max_turns": 2}
    either.configure(
        corpus=str(corpus),
        model={"name": REAL_MODEL},
        sampling={"max_tokens": 16},
        agents={"reader": {**agent, "search_hits": 1}},
    )
    finish(either.start("run", corpus / "taskbank.parquet", "--run", "real", "--agent", "reader", "-n", 2), seconds=800)
    exported = either.exported("real")
    assert len({row["episode_id"] for row in exported}) == 24
    assert {(row["accepted"], row["reward"]) for row in exported} == {(True, None)}
    assert sum(row["split"] == "eval" for row in exported) == 6

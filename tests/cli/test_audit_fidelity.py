"""`audit fidelity` on tiny real models: runs that were sampled, and runs written straight to the log."""

import asyncio
import json
import shutil
import sys

import numpy as np
import pytest
import torch
from peft import LoraConfig, get_peft_model

import rollbook
from rollbook.infra.log.base import Entry
from rollbook.infra.log.opening import open_log
from rollbook.pins.received import Seat, received_callback
from rollbook.schemas.events import Pointer, RunOpened
from rollbook.schemas.installation import install_line
from rollbook.schemas.sections.gates import PolarRules
from tests.end_to_end.test_importance_ratio import processing
from tests.engine.backends.torch.test_torch_backend import one_thread, save_model  # noqa: F401
from tests.support import events
from tests.support.logs import embedded_only
from tests.support.needs import REAL_MODEL
from tests.support.scripted import MODEL
from tests.support.tiny_tokenizer import TOKENIZER

VOCABULARY = TOKENIZER.get_vocab_size()
MASK = [1, 1, 1, 0, 0, 1, 1]


@pytest.fixture
def start(project):
    project.configure(model={"name": "tokenizer"}, agents={"reader": {"tools": []}}, sampling={"max_tokens": 6})
    return save_model(project.folder / "tokenizer", vocab_size=VOCABULARY)


def trained(project, name, adapter=False):
    model = save_model(project.folder / "scratch", vocab_size=VOCABULARY)
    torch.manual_seed(sum(name.encode()))
    if adapter:
        model = get_peft_model(model, LoraConfig(target_modules="all-linear", init_lora_weights=False)).eval()
    else:
        model.lm_head.weight.data += 0.05 * torch.randn_like(model.lm_head.weight)
    model.save_pretrained(project.folder / name)
    return model


def publish(project, version, name):
    with rollbook.connect(project.file) as book:
        book.publish_policy("run", version, name and project.folder / name)


def sample(project, run="run", episodes=3):
    project.cli("run", project.tasks([{"prompt": "Who?"}]), "--run", run, "--policy", "run", "-n", episodes)


def trace_of(model, seed=0, prompt=4, **changes):
    """Of two spans, with five sampled tokens."""
    ids = np.random.default_rng(seed).integers(VOCABULARY, size=prompt + len(MASK))
    with torch.no_grad():
        every = model(torch.tensor(ids)[None]).logits[0].log_softmax(-1).numpy()
    logprobs = every[np.arange(prompt - 1, len(ids) - 1), ids[prompt:]] * MASK
    fields = {"prompt_ids": ids[:prompt], "response_ids": ids[prompt:], "response_logprobs": logprobs}
    return events.trace(**fields | {"loss_mask": MASK} | changes)


def episode(number, *traces):
    versions = [version for trace in traces for version in (*trace.policy_versions, *trace.last_policy_versions)]
    outcome = events.outcome(number, policy_version=min(versions), last_policy_version=max(versions))
    return events.callback(outcome=outcome, traces=traces).model_copy(update={"model": "tokenizer"})


def write(project, *callbacks, findings=()):
    async def append():
        async with open_log(project.config) as log:
            await log.append([Entry.of(RunOpened.of("run", project.config))])
            for callback in callbacks:
                [position] = await log.append([Entry.of(callback)])
                about = {"outcome": callback.outcome, "callback": Pointer.to(position)}
                await log.append([Entry.of(events.verdict(findings=findings).model_copy(update=about))])

    asyncio.run(append())


def audit(project, *options, run="run", status=0):
    printed = project.cli("audit", "fidelity", run, "--json", *options, status=status).out
    report = json.loads(printed, parse_constant=pytest.fail)
    assert report["ok"] == (status == 0)
    return report


@embedded_only
def test_a_sampled_run_passes_with_the_model_that_it_recorded_and_fails_with_another(either, start):
    sample(either)
    trained(either, "later")
    either.configure(model={"name": "later", "dtype": "bfloat16"})
    report = audit(either)
    assert report["tokens"] == either.value("SELECT sum(sampled_tokens) FROM episodes")
    assert report["max"] < 1e-5 and report["tolerance"]["basis"] == "float32, as the run recorded"
    assert audit(either, "--weights", either.folder / "later", status=1)["mean"] > 0.01


def test_each_version_has_its_own_weights_also_when_a_restored_trainer_reuses_the_number(project, start):
    for name in ("first", "again"):
        trained(project, name, adapter=name == "again")
        publish(project, 1, name)
        shutil.rmtree(project.folder / name)
        sample(project, name)
    labels = [row["label"] for row in project.sql("SELECT label FROM policies")]
    for run, label in zip(["first", "again"], labels, strict=True):
        report = audit(project, run=run)
        assert [each["name"] for each in report["weights"]] == [f"version 1 ({label})"]
        assert report["episodes"]["compared"] == 3


def test_spans_without_certain_weights_are_left_out_and_counted(project, start):
    models = {0: start, **{version: trained(project, f"v{version}") for version in (1, 2, 3)}}
    for version in (1, 2, 3):
        publish(project, version, f"v{version}")  # which prunes the first
    traces = [trace_of(model, policy_versions=[version] * 2) for version, model in models.items()]
    straddling = trace_of(models[3], policy_versions=[2, 3], last_policy_versions=[3, 3])
    write(project, episode(0, *traces, straddling, trace_of(start, policy_versions=[])))
    report = audit(project)
    assert [each["tokens"] for each in report["weights"]] == [5, 5, 7]
    assert report["spans_left_out"] == {"weights_gone": 2, "straddles_update": 1, "unknown_version": 2}
    assert audit(project, "--weights", project.folder / "v1", status=1)["tokens"] == 30
    assert audit(project, "--weights", project.folder / "v1", "--policy-version", 1)["tokens"] == 5

    [copy] = project.folder.glob(".rollbook/weights/v1/*/v2-*")
    shutil.copy(project.folder / "v1" / "model.safetensors", copy)
    assert audit(project)["spans_left_out"]["weights_gone"] == 4


def test_the_sample_is_seeded_and_prefers_episodes_that_can_be_compared(project, start):
    publish(project, 1, None)
    write(project, *(episode(n, trace_of(start, n, policy_versions=[int(n >= 6)] * 2)) for n in range(40)))
    write(project, episode(40, trace_of(start, response_logprobs=[-1] * 7)), findings=["X:quarantined"])
    assert audit(project, "--episodes", 99)["episodes"] == {"accepted": 40, "sampled": 40, "compared": 6}
    chosen = [audit(project, "--episodes", 1, "--seed", seed)["worst"]["episode_id"] for seed in (0, 1, 2, 3, 0)]
    assert chosen[0] == chosen[-1] and len(set(chosen)) > 1
    assert audit(project, "--policy-version", 1, status=1)["spans_left_out"] == {"weights_gone": 32}


def test_one_wrong_logprob_is_found_and_placed(project, start):
    logprobs = trace_of(start).response_logprobs.copy()
    logprobs[5] -= 0.5
    spoilt = episode(9, trace_of(start, 1), trace_of(start, response_logprobs=logprobs))
    write(project, *(episode(n, trace_of(start, n)) for n in range(8)), spoilt)
    report = audit(project, status=1)
    assert (report["tokens"], report["mean"], report["max"]) == pytest.approx((50, 0.01, 0.5), abs=1e-4)
    place = f"episode {spoilt.outcome.episode_id}, trace 1, position 5"
    assert place in project.cli("audit", "fidelity", "run", status=1).out
    assert audit(project, "--tolerance", 0.02, status=1)["failures"] == ["the largest difference, 0.5, is over 0.4"]
    assert audit(project, "--tolerance", 0.03)["tolerance"] == {"mean": 0.03, "max": 0.6, "basis": "--tolerance"}


def test_a_small_bias_in_every_logprob_fails_on_the_mean(project, start):
    write(project, episode(0, trace_of(start, response_logprobs=trace_of(start).response_logprobs - 1e-3)))
    [failure] = audit(project, status=1)["failures"]
    assert "mean" in failure


def test_processed_logprobs_are_recomputed_as_processed(project, model, start):
    shutil.copytree(project.folder / "tokenizer", project.folder / MODEL)
    served = {"name": MODEL, "backend": "vllm", "urls": [model.url]}
    project.configure(model=served, sampling={"max_tokens": 6, "temperature": 0.5, "top_p": 0.8, "top_k": 20})
    model.logprob_mode, model.respond = "processed", processing(start)
    sample(project)
    report = audit(project)
    assert report["tokens"] == 18 and report["tolerance"]["max"] == 40 * report["tolerance"]["mean"]


@pytest.mark.parametrize(
    ("settings", "options", "dtype", "basis"),
    [
        ({"dtype": "bfloat16"}, [], "bfloat16", "bfloat16, as the run recorded"),
        ({"dtype": "bfloat16"}, ["--dtype", "float32"], "float32", "bfloat16, as the run recorded"),
        ({"backend": "vllm", "launch": True}, [], "float16", "float16, the checkpoint's"),
        ({"backend": "vllm", "launch": True}, ["--dtype", "bfloat16"], "bfloat16", "bfloat16, as --dtype says"),
    ],
)
def test_the_tolerance_is_that_of_the_samplers_dtype(project, start, settings, options, dtype, basis):
    project.configure(model={"name": "tokenizer", **settings})
    write(project, episode(0, trace_of(start)))
    start.half().save_pretrained(project.folder / "tokenizer")
    report = audit(project, *options)
    assert report["dtype"] == dtype and report["tolerance"]["basis"].startswith(basis) and report["max"] > 1e-5


def test_a_trace_that_the_model_cannot_read_is_a_result(project, start):
    write(project, episode(0, trace_of(start, prompt=506), trace_of(start, prompt=507)))
    report = audit(project)
    assert (report["tokens"], report["spans_left_out"]) == (8, {"beyond_window": 1})
    write(project, episode(1, trace_of(start, prompt_ids=[1, VOCABULARY])))
    [failure] = audit(project, status=1)["failures"]
    assert f"has the token id {VOCABULARY}" in failure


def from_polar(trace, model, **metadata):
    names = ("prompt_ids", "response_ids", "loss_mask", "response_logprobs")
    sent = {name: getattr(trace, name).tolist() for name in names} | {"metadata": metadata}
    result = {"status": "COMPLETED", "trajectory": {"metadata": {"model_used": model}, "traces": [sent]}}
    return received_callback(result, json.dumps(result), Seat("run", "e", "t", 0, 0, 1), PolarRules())


@pytest.mark.parametrize(("metadata", "cause"), [({}, "unknown_version"), ({"policy_version": 0}, "unknown_model")])
def test_a_model_is_not_loaded_on_the_word_of_a_polar_result(project, start, metadata, cause):
    adapted = trained(project, "adapter", adapter=True)
    write(project, from_polar(trace_of(adapted), "scratch", **metadata))
    assert audit(project, status=1)["spans_left_out"] == {cause: 2}
    printed = project.cli("audit", "fidelity", "run", status=1)
    assert "--weights" in printed.out and "no token could be compared" in printed.err
    report = audit(project, "--weights", project.folder / "adapter")
    assert report["tokens"] == 5 and "taken as raw" in report["notes"][0]


def test_a_polar_result_of_the_configured_model_needs_no_weights(project, start):
    project.configure(model={"name": "tokenizer", "dtype": "bfloat16"})
    write(project, from_polar(trace_of(start), "tokenizer", policy_version=0))
    assert audit(project)["tolerance"]["basis"].startswith("float32, the checkpoint's")


def test_a_run_without_accepted_episodes_does_not_pass(project, start):
    write(project)
    report = audit(project, status=1)
    assert (report["tokens"], report["mean"], report["worst"]) == (0, None, None)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["rum"], "did you mean 'run'"),
        (["run", "--episodes", "0"], "--episodes"),
        (["run", "--tolerance", "nan"], "--tolerance"),
        (["run", "--weights", "./nowhere"], "is not a folder"),
        (["run", "--weights", "~no-such-user/weights"], "is not a folder"),
        (["run", "--weights", "corpus"], "has no model.safetensors"),
    ],
)
def test_bad_usage_exits_2(project, start, monkeypatch, arguments, cause):
    write(project, episode(0, trace_of(start)))
    monkeypatch.chdir(project.folder)
    assert cause in project.cli("audit", "fidelity", *arguments, status=2).err


def test_the_configured_device_is_used(project, start):
    project.configure(model={"name": "tokenizer", "device": "cuda:99"})
    write(project, episode(0, trace_of(start)))
    assert "cannot use the device 'cuda:99'" in project.cli("audit", "fidelity", "run", status=2).err


def test_without_torch_it_gives_the_install_line(project, monkeypatch):
    for name in [name for name in sys.modules if ".cli.audit.fidelity" in name or name.endswith(".teacher")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "torch", None)
    assert install_line("torch") in project.cli("audit", "fidelity", "run", status=2).err


@pytest.mark.model
def test_a_real_model_passes_in_bfloat16_and_would_not_at_the_tolerance_of_float32(project):
    settings = {"model": {"name": REAL_MODEL, "dtype": "bfloat16"}, "sampling": {"max_tokens": 24}}
    project.configure(**settings, agents={"reader": {"tools": []}})
    project.cli("run", project.tasks([{"prompt": "Tell a long story."}]), "--run", "run", "-n", 4)
    assert audit(project)["tokens"] > 48
    audit(project, "--tolerance", 5e-4, status=1)

"""The `train.py` that `init` writes, on real models that are tiny."""

import runpy
import sys
from contextlib import redirect_stderr
from io import StringIO
from pathlib import Path

import psutil
import pytest
import torch
from peft import LoraConfig, PeftModel, get_peft_model
from transformers import AutoModelForCausalLM

from rollbook.cli import project as starter
from tests.engine.backends.torch.test_torch_backend import one_thread, save_model  # noqa: F401
from tests.support import tiny_tokenizer
from tests.support.project import Project, finish, wait_until

TRAINER = runpy.run_path(str(Path(starter.__file__).with_name("starter") / "train.py"))
EXAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "grpo" / "train.py"))
OPTIONS = ["questions.csv", "--updates", 4, "--groups", 1, "--samples", 4, "--rate", 0.01]

QUESTIONS = "Question,Answer,Split\nOne?,varies,train\nTwo?,constant,train\nThree?,varies,eval\n"
GRADING = """
import zlib

def reward(submission):
    return zlib.crc32(submission.reply.encode()) / 2**32 if submission.answer == "varies" else 1
"""
# Dies with the third batch committed but not in the checkpoint, and says which processes it had started.
CRASHING = """
import os, runpy, psutil, torch

def die():
    print(*(each.pid for each in psutil.Process().children(recursive=True)), flush=True)
    os._exit(9)

save = torch.save
torch.save = lambda state, file: die() if state["version"] == 3 else save(state, file)
runpy.run_path("train.py", run_name="__main__")
"""


@pytest.fixture
def mine(tmp_path, capfd, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    starter.write_files(
        tmp_path, starter.starter_files(empty=True) | {"questions.csv": QUESTIONS, "grading.py": GRADING}
    )
    save_model(tiny_tokenizer.save(tmp_path / "tiny"), "qwen2", vocab_size=tiny_tokenizer.TOKENIZER.get_vocab_size())
    settings = {"model": {"name": "tiny"}, "sampling": {"max_tokens": 6}, "partitions": 1}
    project = Project(tmp_path, capfd, settings | {"agents": {"reader": {"reward": "grading:reward"}}})
    yield project
    project.close()


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_it_serves_trains_goes_on_after_a_crash_and_leaves_an_adapter_that_loads(mine):
    *early, servers = finish(mine.python("-c", CRASHING, *OPTIONS), status=9, seconds=400).splitlines()
    assert servers and wait_until(lambda: all(has_ended(int(pid)) for pid in servers.split()))
    late = finish(mine.python("train.py", *OPTIONS), seconds=400)
    assert "version 2: restored" in late and "    rollbook report grpo\n" in late

    updates = mine.sql('SELECT batch, fingerprint, metrics FROM updates ORDER BY "at"')
    assert [each["batch"] for each in updates] == [0, 1, 2, 2, 3] and updates[2] == updates[3]
    del updates[2]
    lines = [line for line in [*early, *late.splitlines()] if " of 4: training reward" in line]
    assert ["no step" in line for line in lines] == [not each["metrics"] for each in updates]
    # The second step's batch was sampled from the first step's weights, and the trainer had restored those.
    assert [each["metrics"]["sampler_kl"] < 1e-6 for each in updates if each["metrics"]] == [True, True]

    assert mine.sql("SELECT run, state FROM runs ORDER BY run") == [
        {"run": "grpo", "state": "finished"},
        {"run": "grpo-eval", "state": "finished"},
    ]
    held_out = "SELECT policy_version, count(*) AS episodes FROM episodes WHERE split = 'eval' GROUP BY 1 ORDER BY 1"
    assert mine.sql(held_out) == [{"policy_version": 0, "episodes": 4}, {"policy_version": 4, "episodes": 4}]

    assert "PeftModel.from_pretrained(model, 'checkpoints/grpo/adapter')" in late
    model, ids = AutoModelForCausalLM.from_pretrained(mine.folder / "tiny"), torch.tensor([[1, 2, 3]])
    untrained = model(ids).logits
    trained = PeftModel.from_pretrained(model, mine.folder / "checkpoints/grpo/adapter")(ids).logits
    assert (trained - untrained).abs().max() > 0.01


def test_a_server_that_cannot_start_ends_it_with_the_cause(mine, monkeypatch, capfd):
    monkeypatch.chdir(mine.folder)
    mine.configure(colour="red")
    with pytest.raises(SystemExit, match=r"^2$"), TRAINER["serving"]():
        pass
    assert "colour" in capfd.readouterr().err


def test_the_servers_end_goes_unsaid(mine, monkeypatch):
    monkeypatch.chdir(mine.folder)
    said = "print('Serving', 'News', 'Draining for up to 20 s.', 'Last', sep='\\n', file=sys.stderr); time.sleep(600)"
    monkeypatch.setitem(
        TRAINER["serving"].__wrapped__.__globals__, "ROLLBOOK", [sys.executable, "-c", f"import sys, time; {said}"]
    )
    # Not `capfd`, which loses what a thread writes while it is being read.
    with redirect_stderr(StringIO()) as shown, TRAINER["serving"]():
        wait_until(lambda: "Last" in shown.getvalue())
    assert shown.getvalue().split() == ["Serving", "News", "Last"]


def test_it_stops_before_sampling_if_no_task_has_the_answer_that_its_reward_needs(mine, monkeypatch):
    monkeypatch.chdir(mine.folder)
    mine.configure(agents={"reader": {"reward": {"kind": "exact"}}})
    Path("bare.csv").write_text("Question,Solution\nOne?,Marta\n")
    monkeypatch.setattr(sys, "argv", ["train.py", "bare.csv"])
    with pytest.raises(SystemExit, match=r"no task to train on has an answer.*--answer-column"):
        TRAINER["main"]()
    assert not mine.config.home.exists()


@pytest.mark.slow
def test_it_stops_at_a_batch_with_nothing_graded(mine, monkeypatch, capfd):
    monkeypatch.chdir(mine.folder)
    Path("grading.py").write_text("def reward(submission):\n    return None\n")
    Path("questions.csv").write_text("Question\nOne?\n")
    monkeypatch.setattr(sys, "argv", ["train.py", *map(str, OPTIONS)])
    with pytest.raises(SystemExit, match="no episode of batch 0 was graded"):
        TRAINER["main"]()
    assert "same reward" not in capfd.readouterr().out


def batch_and_model(folder, kind):
    """Rows of several lengths with one prompt, two sampled spans, and logprobs that are a little stale."""
    model = get_peft_model(save_model(folder, kind), LoraConfig(task_type="CAUSAL_LM", **TRAINER["LORA"]))
    ids, places = torch.randint(1, 50, (4, 20)), torch.arange(20)
    ids[:, :8] = ids[0, :8]
    real = places < torch.tensor([[20], [17], [15], [19]])
    sampled = real & (places >= 8) & ((places < 11) | (places > 12))
    with torch.no_grad():
        logprobs = model(ids).logits.log_softmax(-1).roll(1, 1).gather(2, ids[..., None])[..., 0]
    tensors = {"input_ids": ids * real, "attention_mask": real, "loss_mask": sampled, "logprobs": logprobs + 0.1}
    return model, tensors | {"advantages": torch.tensor([0.5, 0, -0.75, 0.25])}


@pytest.mark.filterwarnings("ignore:fan_in_fan_out")
@pytest.mark.parametrize("kind", ["gpt2", "gemma2", "qwen3"])
def test_its_logprobs_are_those_of_a_plain_forward_pass(tmp_path, kind):
    model, tensors = batch_and_model(tmp_path, kind)
    metrics = TRAINER["learn"](model, torch.optim.SGD(model.parameters(), 0), tensors)
    assert metrics["sampler_kl"] == pytest.approx(0.0048374, rel=1e-2)  # exp(-0.1) - 1 + 0.1


def test_its_step_is_the_examples(tmp_path):
    steps = []
    for trainer in (TRAINER, EXAMPLE):
        model, tensors = batch_and_model(tmp_path, "llama")
        before = torch.nn.utils.parameters_to_vector(model.parameters())
        trainer["learn"](model, torch.optim.SGD(model.parameters(), 1), tensors)
        steps.append(torch.nn.utils.parameters_to_vector(model.parameters()) - before)
    assert steps[0].norm() > 0.01
    torch.testing.assert_close(*steps)

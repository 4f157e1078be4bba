"""A learner that follows the manual, on a tiny real model."""

import re
from pathlib import Path

import pytest
import torch
from peft import LoraConfig, get_peft_model
from transformers import TemperatureLogitsWarper, TopKLogitsWarper, TopPLogitsWarper

import rollbook
from rollbook.cli.serving.roles import serving
from rollbook.infra.log.opening import open_log
from tests.engine.backends.torch.test_torch_backend import one_thread, save_model  # noqa: F401
from tests.support.tiny_tokenizer import TOKENIZER

MANUAL = {"torch": torch}
PAGE = (Path(__file__).parents[2] / "docs/how-to/trainer.md").read_text()
exec(re.search(r"(def logprobs_of.*?)```", PAGE, re.S)[1], MANUAL)

ROWS = [{"prompt": "Who is the captain?", "agent": "reader"}]


@pytest.fixture
def learner(project):
    project.configure(agents={"reader": {"tools": []}})
    return save_model(project.folder / "tokenizer", vocab_size=TOKENIZER.get_vocab_size())


async def worst_ratio(book, learner, run, version=0):
    """How far the importance ratio is from 1, over a group of fresh episodes."""
    await book.submit(ROWS, run=run, policy="p", samples=4)
    [batch] = [batch async for batch in await book.subscribe(run, timeout=60)]
    tensors, differences = batch.to_torch(), []
    trained = tensors["loss_mask"] == 1
    assert set(tensors["policy_versions"][trained].tolist()) == {version}
    assert set(tensors["last_policy_versions"][trained].tolist()) == {version}
    with torch.no_grad():
        logits = learner(tensors["input_ids"], tensors["attention_mask"]).logits[:, :-1]
    for row, episode in enumerate(batch.episodes):
        own = MANUAL["logprobs_of"](logits[row], episode).gather(-1, tensors["input_ids"][row, 1:, None])[:, 0]
        differences.append((own - tensors["logprobs"][row, 1:])[trained[row, 1:]])
    return (torch.cat(differences).exp() - 1).abs().max()


def processing(learner):
    """A server with processed logprobs, by transformers' own code."""

    def respond(request):
        ids, logprobs, random = [], [], torch.Generator().manual_seed(request["seed"])
        warpers = [
            TemperatureLogitsWarper(request["temperature"]),
            TopKLogitsWarper(request["top_k"] if request["top_k"] > 0 else 10**6),
            TopPLogitsWarper(request["top_p"]),
        ]
        for _ in range(request["max_tokens"]):
            scores = learner(torch.tensor([request["prompt"] + ids])).logits[:, -1].detach()
            for warp in warpers:
                scores = warp(None, scores)
            ids.append(int(torch.multinomial(scores.softmax(-1), 1, generator=random)))
            logprobs.append(float(scores.log_softmax(-1)[0, ids[-1]]))
        return 200, {
            "choices": [{"token_ids": ids, "logprobs": {"token_logprobs": logprobs}, "finish_reason": "length"}]
        }

    return respond


@pytest.mark.parametrize("mode", ["raw", "processed"])
@pytest.mark.parametrize(
    "sampling", [{"temperature": 0.6}, {"top_p": 0.9}, {"temperature": 0.6, "top_p": 0.9, "top_k": 20}]
)
async def test_the_ratio_is_one_on_unchanged_weights(project, model, learner, mode, sampling):
    project.configure(sampling={"max_tokens": 8, **sampling})
    if mode == "raw":
        project.configure(model={"name": "tokenizer"})
    else:
        model.logprob_mode, model.respond = mode, processing(learner)
    async with (
        open_log(project.config) as log,
        serving(log, project.config),
        rollbook.connect_async(project.file) as book,
    ):
        assert await worst_ratio(book, learner, "run") < 1e-4
        batch = await anext(await book.subscribe("run"))
    assert {episode.logprob_mode for episode in batch.episodes} == {mode}


async def test_the_ratio_is_one_under_each_version_that_the_torch_back_end_is_given(project, learner):
    project.configure(sampling={"max_tokens": 8}, model={"name": "tokenizer"})
    async with (
        open_log(project.config) as log,
        serving(log, project.config),
        rollbook.connect_async(project.file) as book,
    ):
        assert await worst_ratio(book, learner, "start") < 1e-4
        adapted = get_peft_model(learner, LoraConfig(target_modules="all-linear", init_lora_weights=False)).eval()
        assert await worst_ratio(book, adapted, "stale") > 0.01
        adapted.save_pretrained(project.folder / "adapter")
        await book.publish_policy("p", 1, project.folder / "adapter")
        assert await worst_ratio(book, adapted, "adapted", 1) < 1e-4

        merged = adapted.merge_and_unload()
        merged.lm_head.weight.data *= 0.5
        merged.save_pretrained(project.folder / "full")
        await book.publish_policy("p", 2, project.folder / "full")
        save_model(project.folder / "other", hidden_size=64)
        with pytest.raises(rollbook.PublishFailed, match="shape"):
            await book.publish_policy("p", 3, project.folder / "other")
        assert await worst_ratio(book, merged, "full", 2) < 1e-4

"""GRPO on a LoRA adapter, while `rollbook serve` samples. Started again, it goes on from its checkpoint."""

import argparse
import os
from pathlib import Path

import torch
from peft import LoraConfig, get_peft_model, get_peft_model_state_dict, set_peft_model_state_dict
from transformers import AutoModelForCausalLM

import rollbook

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"  # as in rollbook.yaml
ADAPTED = r".*\.layers\.2\d\..*_proj"  # the top 10 of 30 layers, so the backward pass stops early
MAX_WEIGHT = 2.0  # importance weights are truncated here
ROWS_AT_ONCE = 16


def sampled_logprobs(model, ids, real, sampled):
    """The logprobs of `ids[sampled]`. Most of each row is the same prompt, so that is read only once."""
    shared = int(((ids != ids[0]) | sampled).any(0).nonzero()[0]) - 1
    read = real.clone()
    read[1:, :shared] = False
    row, position = read.nonzero().T
    # All go into one sequence, where a token sees the shared part and the earlier tokens of its own row.
    sees = (position <= position[:, None]) & ((row == row[:, None]) | (position < shared))
    output = model.get_decoder()(ids[read][None], sees[None, None], position[None], use_cache=False)
    logits = model.get_output_embeddings()(output.last_hidden_state[0, sampled[read].roll(-1)])
    return logits.float().log_softmax(-1).gather(1, ids[sampled][:, None])[:, 0]


def learn(model, optimizer, tensors):
    """One step of the policy gradient, averaged over the batch's sampled tokens. Gives its metrics."""
    real, sampled, advantages = tensors["attention_mask"].bool(), tensors["loss_mask"].bool(), tensors["advantages"]
    useful = advantages.nonzero()[:, 0]  # a group whose rewards are all equal has no gradient
    if len(useful) == 0:
        return {}
    ratios = []
    for rows in useful.split(ROWS_AT_ONCE):
        logprobs = sampled_logprobs(model, tensors["input_ids"][rows], real[rows], sampled[rows])
        ratios.append((logprobs.detach() - tensors["logprobs"][rows][sampled[rows]]).exp())
        weights = ratios[-1].clamp(max=MAX_WEIGHT) * advantages[rows].repeat_interleave(sampled[rows].sum(1))
        (-(weights * logprobs).sum() / sampled.sum()).backward()
    norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    optimizer.zero_grad()
    ratio = torch.cat(ratios)
    lag = {"sampler_kl": (ratio - 1 - ratio.log()).mean(), "importance_weight": ratio.clamp(max=MAX_WEIGHT).mean()}
    return {"max_ratio_error": (ratio - 1).abs().max(), "grad_norm": norm, **lag}


def save(file, version, model, optimizer, batches):
    """The weights and the place in the data are in one file, which is replaced whole or not at all."""
    adapter = get_peft_model_state_dict(model, save_embedding_layers=False)
    state = {"adapter": adapter, "optimizer": optimizer.state_dict(), "rollbook": batches.state_dict()}
    with file.with_suffix(".tmp").open("wb") as stream:
        torch.save({**state, "version": version}, stream)
        stream.flush()
        os.fsync(stream.fileno())
    file.with_suffix(".tmp").replace(file)


def restore(file, model, optimizer, batches):
    state = torch.load(file, map_location="cpu")
    set_peft_model_state_dict(model, state["adapter"])
    optimizer.load_state_dict(state["optimizer"])
    batches.load_state_dict(state["rollbook"])
    return state["version"]


def train(book, run, seed, samples, groups, epochs, rate, max_staleness, eval_every, eval_samples, device):
    torch.manual_seed(seed)
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32).to(device)
    model = get_peft_model(model, LoraConfig(r=8, lora_alpha=16, target_modules=ADAPTED))
    optimizer = torch.optim.Adam([each for each in model.parameters() if each.requires_grad], lr=rate)
    checkpoint, adapter = Path("checkpoints", run, "state.pt"), Path("checkpoints", run, "adapter")

    def publish(version):
        model.save_pretrained(adapter, save_embedding_layers=False)
        book.publish_policy(run, version=version, weights=adapter)

    def evaluate(version):
        key = f"v{version}"  # so that a restarted trainer gets the episodes that it already asked for
        held_out = book.collect("eval.csv", run=f"{run}-eval", policy=run, samples=eval_samples, seed=seed, key=key)
        rewards = torch.tensor([each.reward for group in held_out for each in group if each.reward is not None])
        print(f"version {version}: held-out reward {rewards.mean():.3f} over {len(rewards)} episodes", flush=True)

    order = {"shuffle": True, "data_seed": seed, "epochs": epochs}
    book.submit("train.csv", run=run, samples=samples, seed=seed, max_staleness=max_staleness, **order)
    batches = book.subscribe(run, groups_per_batch=groups, order="task", settings={"rate": rate, "adapted": ADAPTED})
    if not checkpoint.exists():  # saved before the first commit, so that no crash skips a batch
        checkpoint.parent.mkdir(parents=True, exist_ok=True)
        save(checkpoint, 0, model, optimizer, batches)
    if version := restore(checkpoint, model, optimizer, batches):
        print(f"version {version}: restored", flush=True)
        publish(version)
    if version % eval_every == 0:
        evaluate(version)
    for batch in batches:
        metrics = learn(model, optimizer, batch.to_torch(device=device))
        batches.commit(batch, update=version, metrics=metrics)
        version += 1
        save(checkpoint, version, model, optimizer, batches)
        publish(version)
        outcome = "trained on" if metrics else "no step, as each group's rewards were equal, in"
        print(f"version {version}: {outcome} a batch with reward {batch.mean_reward}", flush=True)
        if version % eval_every == 0:
            evaluate(version)
    if version % eval_every:
        evaluate(version)
    book.seal(f"{run}-eval")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--run", default="grpo", help="names the run, its policy and its checkpoint")
    parser.add_argument("--seed", type=int, default=1, help="for sampling, the tasks' order and the adapter")
    parser.add_argument("--samples", type=int, default=8, help="episodes in a group")
    parser.add_argument("--groups", type=int, default=5, help="groups in a batch")
    parser.add_argument("--epochs", type=int, default=1, help="passes over train.csv")
    parser.add_argument("--rate", type=float, default=1e-3, help="the learning rate")
    parser.add_argument("--max-staleness", type=int, default=0, help="above 0, sampling overlaps training")
    parser.add_argument("--eval-every", type=int, default=4, help="updates between passes over eval.csv")
    parser.add_argument("--eval-samples", type=int, default=4, help="episodes for each held-out task")
    parser.add_argument("--device", default="cpu", help="the trainer's, such as cuda:1")
    options = vars(parser.parse_args())
    try:
        with rollbook.connect("rollbook.yaml") as book:
            train(book, **options)
    except rollbook.RollbookError as error:
        raise SystemExit(f"error: {error}") from None

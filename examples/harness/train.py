"""PPO on a LoRA adapter, with a switch for each of four harness bugs. Without them it is a healthy trainer."""

import argparse
from collections import deque
from pathlib import Path

import torch
from peft import LoraConfig, get_peft_model, get_peft_model_state_dict, set_peft_model_state_dict
from transformers import AutoModelForCausalLM

import rollbook

CLIP = 0.2
MAX_WEIGHT = 2.0  # importance weights are truncated here
TOPICS = "rain bread ships chess owls salt trains glass moss clocks bees snow maps tea caves wool".split()  # noqa: SIM905
ASKS = ["Describe {}.", "Praise {}.", "Complain about {}.", "Ask me about {}."]


def ppo_loss(logp, logp_old, mask, advantages, weights=1.0, normaliser="sequence"):
    """As written: the mean over sequences of the mean over each one's tokens."""
    ratio, advantages = (logp - logp_old).exp(), advantages[:, None]
    losses = -torch.minimum(ratio * advantages, ratio.clamp(1 - CLIP, 1 + CLIP) * advantages) * weights * mask
    if normaliser == "token":  # the Rogue Normaliser
        return losses.sum() / mask.sum()
    return (losses.sum(1) / mask.sum(1)).mean()


def learn(model, optimizer, tensors, options):
    """One step. Gives its metrics."""
    ids, mask, sampler = tensors["input_ids"], tensors["loss_mask"][:, 1:].bool(), tensors["logprobs"][:, 1:]
    logits = model(ids, tensors["attention_mask"], use_cache=False).logits[:, :-1]
    logp = logits.log_softmax(-1).gather(-1, ids[:, 1:, None])[..., 0] * mask
    # With one step a batch, a recomputed old policy is the learner. Under lag, and unweighted, that is the Idle Clip.
    logp_old = logp.detach() if options.ratio == "recomputed" else sampler
    weights = (logp_old - sampler).exp().clamp(max=MAX_WEIGHT) if options.importance_weights else 1.0
    loss = ppo_loss(logp, logp_old, mask, tensors["advantages"], weights, options.normaliser)
    loss.backward()
    norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    optimizer.zero_grad()

    ratio, drift = (logp - logp_old).exp(), (logp - sampler)[mask]
    clipped = (ratio - 1) * tensors["advantages"].sign()[:, None] > CLIP
    metrics = {"clip_fraction": clipped[mask].float(), "sampler_kl": drift.expm1() - drift, "grad_norm": norm}
    if options.importance_weights:
        metrics["importance_weight"] = weights[mask]
    return {name: values.mean().item() for name, values in metrics.items()}


def delayed(batches, delay, warm_up):
    """Each batch, once `delay` more have been sampled."""
    queue = deque()
    for batch in batches:
        queue.append(batch)
        if len(queue) > delay:
            yield queue.popleft()
        elif warm_up:  # the Stuck Batch: rather than wait for the queue to fill, train on its oldest
            yield queue[0]
    yield from queue


def train(book, options):
    torch.manual_seed(options.seed)
    model = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32)
    model = get_peft_model(model, LoraConfig(r=8, lora_alpha=16, target_modules="all-linear"))
    optimizer = torch.optim.Adam([each for each in model.parameters() if each.requires_grad], lr=options.rate)
    checkpoint, adapter = Path("checkpoints", options.run, "state.pt"), Path("checkpoints", options.run, "adapter")

    def publish(version):
        model.save_pretrained(adapter, save_embedding_layers=False)
        book.publish_policy(options.run, version=version, weights=adapter)

    rows = [{"prompt": ask.format(topic)} for ask in ASKS for topic in TOPICS][: options.tasks]
    order = {"shuffle": True, "epochs": options.epochs}
    if not options.lose_seed:  # the Lost Seed: the data seed stays at its default
        order["data_seed"] = options.seed
    book.submit(rows, run=options.run, samples=options.samples, seed=options.seed, max_staleness=0, **order)
    # Rollbook records the name and the seeds itself, and a real bug would not announce itself in a setting.
    settings = {key: value for key, value in vars(options).items() if key not in ("run", "seed", "lose_seed")}
    batches = book.subscribe(options.run, groups_per_batch=options.groups, order="task", settings=settings)

    def save(version):
        state = {"adapter": get_peft_model_state_dict(model, save_embedding_layers=False), "version": version}
        torch.save(state | {"optimizer": optimizer.state_dict(), "rollbook": batches.state_dict()}, checkpoint)

    if not checkpoint.exists():
        checkpoint.parent.mkdir(parents=True, exist_ok=True)
        save(0)
    state = torch.load(checkpoint)
    set_peft_model_state_dict(model, state["adapter"])
    optimizer.load_state_dict(state["optimizer"])
    batches.load_state_dict(state["rollbook"])
    if version := state["version"]:
        publish(version)
    for batch in delayed(batches, options.delay, options.warm_up):
        metrics = learn(model, optimizer, batch.to_torch(), options)
        batches.commit(batch, update=version, metrics=metrics)
        print(f"update {version}: batch {batch.index}", *(f"{name} {value:.3g}" for name, value in metrics.items()))
        version += 1
        if version % options.publish_every == 0:
            publish(version)
        if version % options.save_every == 0:
            save(version)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("run", help="names the run, its policy and its checkpoint")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="as in rollbook.yaml")
    parser.add_argument("--seed", type=int, default=1, help="for sampling, the tasks' order and the adapter")
    parser.add_argument("--tasks", type=int, default=16, help=f"up to {len(ASKS) * len(TOPICS)}")
    parser.add_argument("--samples", type=int, default=4, help="episodes in a group")
    parser.add_argument("--groups", type=int, default=2, help="groups in a batch")
    parser.add_argument("--epochs", type=int, default=1, help="passes over the tasks")
    parser.add_argument("--rate", type=float, default=1e-3, help="the learning rate")
    parser.add_argument("--save-every", type=int, default=4, help="updates between checkpoints")
    parser.add_argument("--publish-every", type=int, default=1, help="updates between new weights for the sampler")
    parser.add_argument("--ratio", choices=["sampler", "recomputed"], default="sampler", help="PPO's old policy")
    parser.add_argument("--importance-weights", action="store_true", help="weight the loss by old policy / sampler")
    parser.add_argument("--lose-seed", action="store_true", help="keep the seed from the data")
    parser.add_argument("--delay", type=int, default=0, help="batches that wait in a queue")
    parser.add_argument("--warm-up", action="store_true", help="train while that queue fills")
    parser.add_argument(
        "--normaliser", choices=["sequence", "token"], default="sequence", help="what the loss averages"
    )
    options = parser.parse_args(arguments)
    try:
        with rollbook.connect("rollbook.yaml") as book:
            train(book, options)
    except rollbook.RollbookError as error:
        raise SystemExit(f"error: {error}") from None


if __name__ == "__main__":
    main()

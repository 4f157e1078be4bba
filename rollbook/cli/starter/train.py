"""Trains a LoRA adapter by GRPO, for the model in rollbook.yaml. This file is yours to change.

It trains on the tasks of the train split, and measures those of the eval split before and after. After a crash, the
same command goes on. Other options after the file, such as --agent, go to `rollbook submit`.
"""

import argparse
import ctypes
import json
import os
import random
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from itertools import count, islice
from pathlib import Path
from statistics import fmean
from threading import Thread
from typing import Any

import torch
import yaml
from peft import LoraConfig, get_peft_model, get_peft_model_state_dict, set_peft_model_state_dict
from transformers import AutoModelForCausalLM
from transformers.utils import logging

import rollbook

CONFIG = "rollbook.yaml"
ROLLBOOK = [sys.executable, "-m", "rollbook", "--config", CONFIG]
LORA: dict[str, Any] = {"r": 8, "lora_alpha": 16, "target_modules": "all-linear"}
MAX_WEIGHT = 2.0  # importance weights are truncated here
UNGRADED = f"Give the tasks answers (--answer-column names their column), or the agent another `reward` in {CONFIG}"

Rows = list[dict[str, Any]]


def learn(model: Any, optimizer: torch.optim.Optimizer, tensors: dict[str, torch.Tensor]) -> dict[str, float]:
    """One step of the policy gradient, averaged over the sampled tokens. Gives its metrics, or none without a step."""
    sampled, advantages, ratios = tensors["loss_mask"].bool(), tensors["advantages"], []
    for row in ((advantages != 0) & sampled.any(1)).nonzero()[:, 0]:  # an advantage is a reward less its group's mean
        ids, places = tensors["input_ids"][row][tensors["attention_mask"][row].bool()], sampled[row].nonzero()[:, 0]
        before = places - 1 - len(ids)  # the logits that predict the sampled tokens, counted from the end
        logits = model(ids[None], use_cache=False, logits_to_keep=-int(before[0])).logits[0, before]
        logprobs = logits.float().log_softmax(-1).gather(1, ids[places, None])[:, 0]
        ratios.append((logprobs.detach() - tensors["logprobs"][row, places]).exp())
        (-(ratios[-1].clamp(max=MAX_WEIGHT) * advantages[row] * logprobs).sum() / sampled.sum()).backward()
    if not ratios:
        return {}
    norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    optimizer.zero_grad()
    ratio = torch.cat(ratios)
    return {"grad_norm": float(norm), "sampler_kl": float((ratio - 1 - ratio.log()).mean())}


def train(book: rollbook.Book, tasks: Rows, held_out: Rows, options: argparse.Namespace) -> Path:
    """Gives the adapter's folder."""
    run, seed, folder = options.run, options.seed, Path("checkpoints", options.run)
    checkpoint, adapter = folder / "state.pt", folder / "adapter"
    order = list(islice(shuffled_epochs(tasks, seed), options.updates * options.groups))
    book.submit(order, run=run, samples=options.samples, seed=seed, max_staleness=0)
    batches = book.subscribe(run, groups_per_batch=options.groups, order="task", settings={"rate": options.rate} | LORA)

    torch.manual_seed(seed)
    model = load_model(options.device)
    optimizer = torch.optim.Adam([each for each in model.parameters() if each.requires_grad], lr=options.rate)

    def save(version: int) -> None:
        """The weights and the place in the data are in one file, which is replaced whole or not at all."""
        weights = get_peft_model_state_dict(model, save_embedding_layers=False)
        state = {"version": version, "adapter": weights, "optimizer": optimizer.state_dict()}
        with checkpoint.with_suffix(".tmp").open("wb") as file:
            torch.save(state | {"rollbook": batches.state_dict()}, file)
            file.flush()
            os.fsync(file.fileno())
        checkpoint.with_suffix(".tmp").replace(checkpoint)

    def publish(version: int) -> None:
        if version:  # version 0 is the model as configured
            model.save_pretrained(adapter, save_embedding_layers=False)
            book.publish_policy(run, version=version, weights=adapter)
        if held_out and (version % (options.eval_every or options.updates) == 0 or version == options.updates):
            key = f"v{version}"  # so that a restarted trainer gets the episodes that it already asked for
            groups = book.collect(held_out, run=f"{run}-eval", policy=run, samples=options.samples, seed=seed, key=key)
            rewards = [each.reward for group in groups for each in group if each.accepted and each.reward is not None]
            result = f"{fmean(rewards):.3f} over {len(rewards)} episodes" if rewards else "unknown: none was graded"
            print(f"version {version}: held-out reward {result}", flush=True)

    if not checkpoint.exists():  # saved before the first commit, so that no crash skips a batch
        if batches.state_dict()["next_batch"]:
            sys.exit(f"error: run {run!r} has been trained on, and {checkpoint} is gone. Choose another --run")
        folder.mkdir(parents=True, exist_ok=True)
        save(0)
    state = torch.load(checkpoint, map_location="cpu")
    set_peft_model_state_dict(model, state["adapter"])
    optimizer.load_state_dict(state["optimizer"])
    batches.load_state_dict(state["rollbook"])
    if version := state["version"]:
        print(f"version {version}: restored from {checkpoint}", flush=True)
    publish(version)

    for batch in batches:
        metrics = learn(model, optimizer, batch.to_torch(device=model.device))
        batches.commit(batch, update=version, metrics=metrics)
        version += 1
        save(version)
        if batch.mean_reward is None:
            sys.exit(f"error: no episode of batch {batch.index} was graded. {UNGRADED}")
        note = "" if metrics else "; no step, as each task's episodes all got the same reward"
        print(f"version {version} of {options.updates}: training reward {batch.mean_reward:.3f}{note}", flush=True)
        publish(version)

    if held_out:
        book.seal(f"{run}-eval")
        while book.sql("FROM runs WHERE run = ? AND state = 'sealed'", [f"{run}-eval"]).num_rows:
            time.sleep(0.2)  # until the server has marked it as finished
    if not optimizer.state:
        print("No update took a step, so the adapter changes nothing. Try more --samples, or a larger model.")
    return adapter


def configured_model() -> tuple[str, str]:
    """Its name or folder, and its dtype."""
    model = yaml.safe_load(Path(CONFIG).read_text()).get("model") or sys.exit(f"error: {CONFIG} has no `model`")
    name = model.get("weights") or model["name"]
    folder = Path(name).expanduser().absolute()
    return str(folder) if folder.is_dir() else name, model.get("dtype", "float32")


def lacks_its_answer(task: dict[str, Any], agents: dict[str, Any]) -> bool:
    """Whether it is sure to go ungraded. Of other rewards, only a batch can tell."""
    agent = agents.get(task["agent"]) or {}
    reward = None if agent.get("env") or agent.get("group_reward") else agent.get("reward", "contains")
    kind = reward["kind"] if isinstance(reward, dict) else reward
    return task.get("answer") is None and kind in ("contains", "exact", "math")


def load_model(device: str | None) -> Any:
    name, dtype = configured_model()
    logging.disable_progress_bar()
    model: Any = AutoModelForCausalLM.from_pretrained(name, dtype=dtype)
    device = device or ("cuda" if torch.cuda.is_available() else "cpu")
    return get_peft_model(model.to(device), LoraConfig(task_type="CAUSAL_LM", **LORA))


def shuffled_epochs(tasks: Rows, seed: int) -> Iterator[dict[str, Any]]:
    shuffler = random.Random(seed)
    return (task | {"epoch": epoch} for epoch in count() for task in shuffler.sample(tasks, len(tasks)))


def read_splits(file: str, run: str, flags: list[str]) -> tuple[Rows, Rows]:
    """A dry run checks the whole file, and prints each row with its agent, case, timestep and split."""
    checked = subprocess.run([*ROLLBOOK, "submit", file, "--run", run, "--dry-run", *flags], stdout=subprocess.PIPE)
    if checked.returncode:
        sys.exit(checked.returncode)
    rows = [json.loads(line) for line in checked.stdout.splitlines()]
    return [row for row in rows if row["split"] == "train"], [row for row in rows if row["split"] == "eval"]


@contextmanager
def serving() -> Iterator[None]:
    """`rollbook serve`, for as long as the block runs. Neither process outlives a crash of the other."""

    def end_with_parent() -> None:
        if sys.platform == "linux":
            ctypes.CDLL(None).prctl(1, signal.SIGTERM)  # PR_SET_PDEATHSIG

    server = subprocess.Popen([*ROLLBOOK, "serve"], stderr=subprocess.PIPE, text=True, preexec_fn=end_with_parent)
    assert server.stderr
    try:
        for line in server.stderr:
            sys.stderr.write(line)
            if line.startswith("Serving"):
                break
        else:
            sys.exit(server.wait() or 1)
        news = (line for line in server.stderr if not line.startswith("Draining"))  # its reply to `terminate`
        Thread(target=sys.stderr.writelines, args=[news], daemon=True).start()
        signal.signal(signal.SIGCHLD, lambda *_: server.poll() and sys.exit("error: `rollbook serve` has failed"))
        yield
    finally:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        server.terminate()
        server.wait()


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("file", help="the tasks, such as questions.csv")
    add("--run", default="grpo", help="names the run and its checkpoint; other options need a new one (%(default)s)")
    add("--updates", type=positive, default=10, help="batches to train on; tasks repeat as needed (%(default)s)")
    add("--groups", type=positive, default=4, help="tasks in a batch (%(default)s)")
    add("--samples", type=positive, default=8, help="episodes for each task (%(default)s)")
    add("--rate", type=float, default=3e-4, help="the learning rate (%(default)s)")
    add("--seed", type=int, default=1, help="for sampling, the tasks' order and the adapter (%(default)s)")
    add("--eval-every", type=positive, metavar="UPDATES", help="also measure the eval split this often")
    add("--device", help="the trainer's, such as cuda:1 (CUDA, if there is any)")
    add("--no-serve", action="store_true", help="`rollbook serve` is running already")
    options, flags = parser.parse_known_args()

    tasks, held_out = read_splits(options.file, options.run, flags)
    if not tasks:
        sys.exit(f"error: {options.file}: no task is in the train split")
    agents = yaml.safe_load(Path(CONFIG).read_text()).get("agents") or {}
    if all(lacks_its_answer(task, agents) for task in tasks):
        sys.exit(f"error: {options.file}: no task to train on has an answer, so none would be graded. {UNGRADED}")
    print(f"Tasks: {len(tasks)} to train on, and {len(held_out) or 'none'} in the eval split", flush=True)
    with nullcontext() if options.no_serve else serving(), rollbook.connect(CONFIG) as book:
        adapter = train(book, tasks, held_out, options)
    print(f"\nThe adapter is in {adapter}. To load it:\n")
    print("    import peft, transformers")
    print(f"    tokenizer = transformers.AutoTokenizer.from_pretrained({configured_model()[0]!r})")
    print(f"    model = transformers.AutoModelForCausalLM.from_pretrained({configured_model()[0]!r})")
    print(f"    model = peft.PeftModel.from_pretrained(model, {str(adapter)!r})")
    print(f"\nFor the report:\n\n    rollbook report {options.run}")


if __name__ == "__main__":
    try:
        main()
    except rollbook.RollbookError as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit("Stopped. The same command goes on from here.")

"""Writes short logs with verl's own configuration, loss, metrics and logger. test_real_verl.py runs this."""

import json
import random
import sys
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path
from pprint import pprint

import ray
import torch
import verl
from omegaconf import OmegaConf
from verl.trainer.ppo.core_algos import compute_policy_loss_vanilla
from verl.trainer.ppo.metric_utils import compute_data_metrics, process_validation_metrics
from verl.trainer.ppo.rollout_corr_helper import compute_rollout_correction_and_add_to_batch
from verl.utils.metric import reduce_metrics
from verl.utils.tracking import Tracking
from verl.workers.config import ActorConfig


def data_metrics(batch, prompt_lengths):
    mask = torch.cat([torch.arange(64) < torch.tensor(prompt_lengths)[:, None], torch.ones(8, 64, dtype=bool)], 1)
    batch.batch.update(dict.fromkeys(("prompts", "responses", "advantages", "returns"), torch.ones(8, 64)))
    batch.batch.update(dict.fromkeys(("token_level_scores", "token_level_rewards"), torch.rand(8, 64) / 64))
    batch.batch["attention_mask"] = mask
    return compute_data_metrics(batch, use_critic=False)


def validation():
    """Named as verl's trainer names them, which needs too much to be imported."""
    [(source, found)] = process_validation_metrics(["openai/gsm8k"] * 2, ["a", "b"], {"acc": [1.0, 0.0]}).items()
    return {f"val-core/{source}/acc/{name}": value for name, value in found["acc"].items()}


def train(overrides, lag):
    """With one optimiser step for each batch, so the policy in the loss is the old one. Returns what it printed."""
    defaults = OmegaConf.load(Path(verl.__file__).parent / "trainer/config/_generated_ppo_trainer.yaml")
    config = OmegaConf.merge(defaults, OmegaConf.from_dotlist(["data.train_batch_size=256", *overrides]))
    pprint(resolved := OmegaConf.to_container(config, resolve=True))
    logger, steps = Tracking("project", "run", default_backend=["console"]), {}
    actor = ActorConfig(strategy="fsdp", rollout_n=1, use_dynamic_bsz=True)
    torch.manual_seed(0)
    order = random.Random(config.data.seed or 0)
    for step in range(1, 9):
        old, mask = -3 * torch.rand(8, 64), torch.ones(8, 64)
        sampler = old + lag * step * torch.randn(8, 64)
        batch = verl.DataProto.from_dict({"old_log_probs": old, "rollout_log_probs": sampler, "response_mask": mask})
        batch, metrics = compute_rollout_correction_and_add_to_batch(batch, config.algorithm.rollout_correction)
        weights = batch.batch.get("rollout_is_weights", None)
        _, of_loss = compute_policy_loss_vanilla(old, old, torch.randn(8, 64), mask, "token-mean", actor, weights)
        steps[step] = metrics | reduce_metrics({key: [value] for key, value in of_loss.items()})
        steps[step] |= data_metrics(batch, order.sample(range(64), 8)) | validation()
        logger.log(steps[step], step)
    return resolved, steps


if __name__ == "__main__":
    for name, (overrides, lag) in json.loads(sys.argv[1]).items():
        with redirect_stdout(StringIO()) as printed:
            Path(f"{name}.json").write_text(json.dumps(train(overrides, lag)))
        # Ray's own printer adds the tags, which takes no cluster.
        batch = {"pid": 7, "actor_name": "TaskRunner", "ip": "10.0.0.2", "lines": printed.getvalue().splitlines()}
        with Path(f"{name}.log").open("w") as file:
            ray._private.worker.print_worker_logs(batch, file)

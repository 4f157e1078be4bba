"""Logs in the shape of verl's. test_real_verl.py has verl itself write some."""

import math
import pprint
import random

CLIP, KL = "actor/pg_clipfrac", "rollout_corr/kl"
REWARD, SCORE = "critic/score/mean", "val-core/openai/gsm8k/acc/mean@1"
WEIGHTS = "algorithm.rollout_correction.rollout_is"
TAG = "\x1b[36m(TaskRunner pid=4617)\x1b[0m "
WORKER = "\x1b[36m(WorkerDict pid=99, ip=10.0.0.2)\x1b[0m "
BAR = "Training Progress:   3%|\u258e         | 3/100 [00:10<16:30, 10.00s/it]"


def config(seed=43, rollout_is=None, name="run", mini_batch=16, **correction):
    return {
        "actor_rollout_ref": {
            "actor": {"ppo_epochs": 1, "ppo_mini_batch_size": mini_batch, "optim": {"lr": 2e-06, "betas": [0.9, 0.99]}},
            "model": {"template": '{% for it\'s "m" in\\messages %}\n step:1 - a/b:2 ' * 4, "overrides": {}},
            "rollout": {"calculate_log_probs": True, "top_k": -1, "limit": float("inf")},
        },
        "algorithm": {"rollout_correction": {"rollout_is": rollout_is, "bypass_mode": False, **correction}},
        "data": {"seed": seed, "train_batch_size": 16, "files": [f"/daten/\xfcbung/{'x' * 30}/{n}" for n in range(3)]},
        "trainer": {"experiment_name": name, "default_local_dir": f"checkpoints/{name}", "logger": ["console"]},
    }


def metrics(steps=range(1, 9), clip=0.0, lag=0.03, **more):
    return {
        step: {"actor/entropy": 0.25, CLIP: clip, KL: lag * step, **more, "perf/throughput": 1234.5} for step in steps
    }


def training(order, steps=40, final=0.75, collapse=math.inf, noise=0):
    """A run that learns, is validated every tenth step and at its last, and meets its prompts in that `order`."""
    prompts, samples, found = random.Random(order), random.Random(f"{order} {final} {noise}"), {}
    for step in range(1, steps + 1):
        skill = 0.05 if step > collapse else 0.75 - 0.35 * math.exp(-step / 8)
        found[step] = {CLIP: 0.0, KL: 1e-4, REWARD: samples.gauss(skill, 0.04)}
        found[step] |= {SCORE: final if step == steps else skill} if step % 10 == 0 or step == steps else {}
        found[step]["prompt_length/mean"] = prompts.randint(1500, 1800) / 16
    return found


def step_line(step, values, show=repr):
    return " - ".join([f"step:{step}", *(f"{key}:{show(value)}" for key, value in values.items())])


def log_text(settings, steps, tag=TAG, show=repr):
    lines = pprint.pformat(settings).splitlines() if settings else []
    lines += [step_line(step, values, show) for step, values in steps.items()]
    return "".join(f"{tag}{line}\n" for line in lines)


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path

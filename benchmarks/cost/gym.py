"""What the workload costs NeMo Gym: its simple agent, its vLLM model server and its rollout collection.

sh scripts/install-nemo-gym
python -m benchmarks.cost.gym --turns 8 --episodes 256
"""

import argparse
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import orjson
import psutil

from benchmarks.cost import workload
from benchmarks.cost.bench import Bench, Cost, cpu_seconds, family, open_bench, peak_bytes, wait_until
from benchmarks.cost.gym_project import ENVIRONMENT, PYTHON, write_project, write_tasks

_WARM_UP_TURNS = 512
_OFFLINE = {"NEMO_GYM_OTEL_ENABLED": "0", "HF_HUB_OFFLINE": "1", "UV_OFFLINE": "1", "WANDB_MODE": "disabled"}


@dataclass(frozen=True)
class GymCost(Cost):
    proportional_bytes: int = 0  # the sum of PSS at the end, in which a shared page counts once


def gym_is_installed() -> bool:
    return (ENVIRONMENT / "release").exists()


def gym_cost(bench: Bench, turns: int, episodes: int, seed: int = 0) -> GymCost:
    """From reading the task file until the last rollout is written, on new servers that have had a warm-up."""
    with tempfile.TemporaryDirectory(prefix="gym-", dir=bench.folder) as name:
        folder = Path(name)
        write_project(folder, f"http://127.0.0.1:{_model_port(bench)}/{turns}/v1", turns)
        write_tasks(folder / "warm-up.jsonl", min(workload.IN_FLIGHT, 1 + _WARM_UP_TURNS // turns), seed + 1)
        write_tasks(folder / "measured.jsonl", episodes, seed)
        with _collector(bench, folder) as process:
            _collect(process, folder, "warm-up", 300 + workload.IN_FLIGHT * turns)
            began, spent = time.monotonic(), cpu_seconds(process)
            rollouts = _collect(process, folder, "measured", 300 + episodes * turns)
            spent, wall = cpu_seconds(process) - spent, time.monotonic() - began
            peak, proportional = peak_bytes(process), sum(each.memory_full_info().pss for each in family(process))
        _check(rollouts, turns, episodes)
        stored = rollouts.stat().st_size / episodes
    return GymCost(spent / episodes, stored, peak, wall_seconds=wall / episodes, proportional_bytes=proportional)


@cache
def _model_port(bench: Bench) -> int:
    return bench.listener("benchmarks.cost.gym_model_server")


@contextmanager
def _collector(bench: Bench, folder: Path) -> Iterator[psutil.Popen]:
    """In a process group of its own with all of Gym's servers, which would outlive it."""
    command = [PYTHON, "-m", "benchmarks.cost.gym_collector", str(workload.IN_FLIGHT)]
    direct = {name: value for name, value in bench.environment.items() if not name.lower().endswith("_proxy")}
    with (folder / "gym.log").open("w") as log:
        process = psutil.Popen(
            command, cwd=folder, env=direct | _OFFLINE, stdin=subprocess.PIPE, stdout=log, stderr=log, process_group=0
        )
    with process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def _collect(process: psutil.Popen, folder: Path, name: str, seconds: float) -> Path:
    done = folder / f"{name}.done"
    os.write(process.stdin.fileno(), f"{name}\n".encode())
    wait_until("NeMo Gym", lambda: done.exists() or process.poll() is not None, seconds)
    if not done.exists():
        raise SystemExit(f"NeMo Gym has stopped:\n{(folder / 'gym.log').read_text()[-5000:]}")
    return folder / f"{name}.rollouts.jsonl"


def _check(rollouts: Path, turns: int, episodes: int) -> None:
    with rollouts.open("rb") as lines:
        sound = [_is_sound(orjson.loads(line), turns) for line in lines]
    if sound != [True] * episodes:
        raise SystemExit(f"{sum(sound)} of NeMo Gym's {episodes} rollouts have {turns} turns with their token ids")


def _is_sound(rollout: dict[str, Any], turns: int) -> bool:
    """Each turn has its ids and logprobs, and its prompt is the turn before and at least a page more."""
    steps = [item for item in rollout["response"]["output"] if "generation_token_ids" in item]
    before: list[int] = []
    for step in steps:
        prompt, sampled = step["prompt_token_ids"], step["generation_token_ids"]
        new = workload.RESULT_TOKENS if before else workload.PROMPT_TOKENS
        if not len(sampled) == len(step["generation_log_probs"]) == workload.SAMPLED_TOKENS:
            return False
        if prompt[: len(before)] != before or len(prompt) < len(before) + new:
            return False
        before = prompt + sampled
    return len(steps) == turns and rollout["reward"] in (0, 1)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, nargs="+", default=[8], help="default: 8")
    parser.add_argument("--episodes", type=int, default=256, help="default: 256")
    options = parser.parse_args(arguments)
    if min(options.episodes, *options.turns) < 1:
        parser.error("--turns and --episodes must be 1 or more")
    if not gym_is_installed():
        raise SystemExit("NeMo Gym is not installed. Run: sh scripts/install-nemo-gym")
    print("| Turns | CPU ms an episode | KB stored | Peak MB | PSS MB at the end |\n|--:|--:|--:|--:|--:|")
    with open_bench() as bench:
        for turns in options.turns:
            cost = gym_cost(bench, turns, options.episodes)
            figures = (
                cost.cpu_seconds * 1e3,
                cost.stored_bytes / 1e3,
                cost.peak_bytes / 1e6,
                cost.proportional_bytes / 1e6,
            )
            print(f"| {turns} | {' | '.join(f'{figure:,.0f}' for figure in figures)} |", flush=True)


if __name__ == "__main__":
    main()

"""Reading batches into tensors, with every gate on, against `json.loads` and `torch.tensor` over the same episodes.

python -m benchmarks.batches
"""

import argparse
import asyncio
import json
import subprocess
import sys
import time
import uuid
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

import rollbook
from benchmarks.finished_run import RUN, SAMPLES, Shape, write_lines, write_log, write_pins
from rollbook.infra.local_kafka import LocalKafka
from rollbook.schemas.config_file import load_config

Tensors = dict[str, torch.Tensor]

GROUPS_PER_BATCH = 16
SHAPES = {"short": (Shape(100, 1), 768), "typical": (Shape(1000, 8), 384), "long": (Shape(1000, 32), 96)}  # and tasks

# ru_maxrss would count this process too, from which the reader is forked.
READER = f"""
import sys, torch, rollbook
with rollbook.connect(sys.argv[1]) as book:
    batches = book.subscribe({RUN!r}, group=sys.argv[2], groups_per_batch={GROUPS_PER_BATCH})
    for batch in batches:
        tensors = batch.to_torch()
        batches.commit(batch)
print(next(int(line.split()[1]) for line in open("/proc/self/status") if line.startswith("VmHWM")) * 1024)
"""


def from_json(path: Path, gives_types: bool = True) -> Iterator[Tensors]:
    with path.open("rb") as lines:
        while episodes := [json.loads(line) for line in islice(lines, GROUPS_PER_BATCH * SAMPLES)]:
            yield collated(episodes, gives_types)


def collated(episodes: list[dict], gives_types: bool) -> Tensors:
    """Each list becomes a tensor once, and padding is never a Python list. Without a type, torch first infers one."""
    whole, real = (torch.int64, torch.float32) if gives_types else (None, None)
    traces = [episode["traces"][0] for episode in episodes]
    lengths = [len(trace["prompt_ids"]) + len(trace["response_ids"]) for trace in traces]
    shape = len(traces), max(lengths)
    ids, attention, mask = (torch.zeros(shape, dtype=torch.int64) for _ in range(3))
    logprobs, oldest, newest = torch.zeros(shape), torch.full(shape, -1), torch.full(shape, -1)
    for row, (trace, end) in enumerate(zip(traces, lengths, strict=True)):
        start = len(trace["prompt_ids"])
        ids[row, :start] = torch.tensor(trace["prompt_ids"], dtype=whole)
        ids[row, start:end] = torch.tensor(trace["response_ids"], dtype=whole)
        mask[row, start:end] = sampled = torch.tensor(trace["loss_mask"], dtype=whole)
        logprobs[row, start:end] = torch.tensor(trace["response_logprobs"], dtype=real)
        attention[row, :end] = 1
        span = (sampled.diff(prepend=sampled.new_zeros(1)) == 1).cumsum(0) * sampled
        oldest[row, start:end] = torch.tensor([-1, *trace["policy_versions"]]).index_select(0, span)
        newest[row, start:end] = torch.tensor([-1, *trace["last_policy_versions"]]).index_select(0, span)
    rewards, rows = torch.tensor([episode["reward"] for episode in episodes]), torch.arange(len(episodes))
    return {
        "input_ids": ids, "attention_mask": attention, "position_ids": torch.arange(shape[1]).repeat(shape[0], 1),
        "loss_mask": mask, "logprobs": logprobs, "policy_versions": oldest, "last_policy_versions": newest,
        "rewards": rewards, "advantages": rewards - rewards.view(-1, SAMPLES).mean(1).repeat_interleave(SAMPLES),
        "group_index": rows // SAMPLES, "episode_index": rows,
    }  # fmt: skip


def from_log(book: rollbook.Book, group: str | None) -> Iterator[Tensors]:
    """A group that is new has no batches yet."""
    batches = book.subscribe(RUN, group=group or uuid.uuid4().hex, groups_per_batch=GROUPS_PER_BATCH, timeout=120)
    for batch in batches:
        yield batch.to_torch()
    batches.close()


def project(folder: Path, bootstrap: str | None, shape: Shape, tasks: int, per_commit: int = 1) -> Path:
    folder.mkdir()
    write_pins(folder / "pins.json")
    kafka = {"kafka": {"bootstrap": bootstrap, "prefix": f"benchmark-{uuid.uuid4().hex[:8]}"}} if bootstrap else {}
    (file := folder / "rollbook.yaml").write_text(json.dumps({"pins": "pins.json", **kafka}))
    asyncio.run(write_log(load_config(file), shape, tasks, per_commit))
    return file


@contextmanager
def batcher_serving(file: Path) -> Iterator[None]:
    command = [sys.executable, "-m", "rollbook", "serve", "batcher", "--config", str(file)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            if not (said := server.stderr.readline()).startswith("Serving"):
                sys.exit(said + server.stderr.read())
            yield
        finally:
            server.terminate()


def best_of(ways: dict[str, Callable[[], Iterator[Tensors]]], rounds: int) -> dict[str, tuple[float, float]]:
    """The least wall time and the least CPU time of each, the latter over all of this process's threads."""
    seconds = defaultdict(list)
    for _ in range(rounds):  # interleaved, so that all suffer the same noise
        for name, way in ways.items():
            wall, cpu = time.perf_counter(), time.process_time()
            deque(way(), maxlen=1)
            seconds[name].append((time.perf_counter() - wall, time.process_time() - cpu))
    return {name: tuple(map(min, zip(*taken, strict=True))) for name, taken in seconds.items()}


def measure_speed(name: str, logs: dict[str, str | None], rounds: int, fraction: int) -> None:
    shape, tasks = SHAPES[name][0], SHAPES[name][1] // fraction
    with TemporaryDirectory() as folder, ExitStack() as stack:
        write_lines(lines := Path(folder, "episodes.jsonl"), shape, tasks)
        files = {log: project(Path(folder, log), bootstrap, shape, tasks) for log, bootstrap in logs.items()}
        books = {log: stack.enter_context(rollbook.connect(file)) for log, file in files.items()}
        tokens = 0
        for expected, *found in zip(from_json(lines), *(from_log(b, "recorded") for b in books.values()), strict=True):
            tokens += int(expected["attention_mask"].sum())
            for tensors in found:
                torch.testing.assert_close(tensors, expected, rtol=0, atol=0)
        print(f"{name}: {tasks * SAMPLES:,} episodes of {tokens // (tasks * SAMPLES):,} tokens")
        for title, group in (("cut by rank 0", None), ("recorded", "recorded")):
            for file in files.values() if group else ():
                stack.enter_context(batcher_serving(file))
            ways = {log: partial(from_log, book, group) for log, book in books.items()}
            best = best_of(
                {"json": partial(from_json, lines), "no dtype": partial(from_json, lines, False), **ways}, rounds
            )
            for way, (wall, cpu) in best.items():
                each = 1e6 / (tasks * SAMPLES)
                said = f"  {title:14} {way:9} {wall * each:6.0f} µs an episode, {cpu * each:6.0f} of CPU"
                print(f"{said}: {best['json'][0] / wall:4.1f} and {best['json'][1] / cpu:4.1f} times", flush=True)


def peak_megabytes(file: Path, group: str) -> float:
    return int(subprocess.check_output([sys.executable, "-c", READER, str(file), group])) / 1e6


def measure_memory(logs: dict[str, str | None], tasks: int) -> None:
    for log, bootstrap in logs.items():
        for length in (tasks, 10 * tasks):
            with TemporaryDirectory() as folder:
                file = project(Path(folder, log), bootstrap, SHAPES["typical"][0], length, per_commit=16)
                alone = peak_megabytes(file, "alone")
                with batcher_serving(file):
                    served = peak_megabytes(file, "served")
            said = f"{log:9} {length * SAMPLES:6,} episodes: peak {served:.0f} MB with a server, {alone:.0f} without"
            print(said, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="one round, over a sixth of the episodes")
    parser.add_argument("--only", choices=[*SHAPES, "memory"], action="append", help="default: all")
    parser.add_argument("--log", choices=["embedded", "kafka"], action="append", help="default: both")
    parser.add_argument("--bootstrap", help="a broker to leave topics on. Default: a local one, started for this")
    arguments = parser.parse_args()
    torch.set_num_threads(1)  # more would only spin, and add to the baseline's CPU time
    with TemporaryDirectory() as folder, ExitStack() as stack:
        logs = dict.fromkeys(arguments.log or ["embedded", "kafka"])
        if "kafka" in logs:
            stack.callback((broker := LocalKafka(Path(folder))).down)
            logs["kafka"] = arguments.bootstrap or broker.up()
        for name in arguments.only or [*SHAPES, "memory"]:
            if name != "memory":
                measure_speed(name, logs, *((1, 6) if arguments.quick else (5, 1)))
            elif sys.platform == "linux":
                measure_memory(logs, 48 if arguments.quick else 256)


if __name__ == "__main__":
    main()

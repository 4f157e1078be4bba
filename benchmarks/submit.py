"""The `submit` command on large files, start-up included, against `json.loads` over the same lines.

python -m benchmarks.submit
"""

import argparse
import json
import os
import random
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

CONFIG = "agents: {reader: {service: gym}}\nagent_map: {theirs: reader}\nservices: {gym: {url: 'http://127.0.0.1:1'}}"
WORDS = ["the", "ferry", "left", "harbour", "at", "dawn", "with", "twelve", "crates", "and", "no", "captain.\n"]
_TEXT = " ".join(random.Random(0).choices(WORDS, k=2000))


def text(number: int, length: int) -> str:
    return f"{number}: {_TEXT[number % 5000 :][:length]}"


def short(number: int) -> object:
    return {"prompt": f"What is {number} + 1?", "agent": "theirs", "answer": str(number + 1)}


def native(number: int) -> object:
    metadata = {"source": "ferries", "level": number % 5}
    return {"id": f"t{number}", "prompt": text(number, 300), "agent": "theirs", "answer": number, "metadata": metadata}


def verl(number: int) -> object:
    return {
        "data_source": "ferries",
        "prompt": [{"role": "user", "content": text(number, 300)}],
        "ability": "math",
        "reward_model": {"style": "rule", "ground_truth": str(number)},
        "extra_info": {"split": "train", "index": number, "answer": text(number, 200)},
        "agent_name": "theirs",
    }


def gym(number: int) -> object:
    parameters = {"type": "object", "properties": {"word": {"type": "string"}}, "required": ["word"]}
    tool = {"type": "function", "description": text(0, 80), "parameters": parameters, "strict": True}
    messages = [{"role": "system", "content": text(0, 600)}, {"role": "user", "content": text(number, 300)}]
    request = {"input": messages, "tools": [{**tool, "name": name} for name in ("look_up", "report")]}
    return {"id": number, "responses_create_params": request, "expected": [number], "agent_ref": {"name": "theirs"}}


SHAPES: dict[str, Callable[[int], object]] = {"short": short, "native": native, "verl": verl, "gym": gym}


def baseline(file: Path) -> float:
    start = time.perf_counter()
    with file.open() as lines:
        for line in lines:
            json.loads(line)
    return time.perf_counter() - start


def submit(file: Path, *options: str) -> tuple[float, float]:
    """Seconds, and peak megabytes."""
    command = [sys.executable, "-m", "rollbook", "submit", file.name, "--run", "run", *options]
    start = time.perf_counter()
    with (file.parent / "said").open("w+") as said:
        process = subprocess.Popen(command, cwd=file.parent, stdout=subprocess.DEVNULL, stderr=said)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit((file.parent / "said").read_text())
    return time.perf_counter() - start, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


def measure(shape: str, rows: int, only_dry: bool) -> None:
    with TemporaryDirectory() as folder:
        (file := Path(folder, "tasks.jsonl")).with_name("rollbook.yaml").write_text(CONFIG)
        with file.open("w") as lines:
            lines.writelines(json.dumps(SHAPES[shape](number)) + "\n" for number in range(rows))
        rounds = [(baseline(file), *submit(file, "--dry-run")) for _ in range(3)]
        loads, dry, memory = map(min, zip(*rounds, strict=True))
        said = f"{shape:7} {rows:9,} rows of {file.stat().st_size // rows:5,} B: json.loads {loads:5.2f} s;"
        said += f" dry run {dry:5.2f} s, {dry / loads:4.1f} times, {memory:3.0f} MB"
        for name in () if only_dry else ("submit", "again"):
            seconds, memory = submit(file)
            said += f"; {name} {seconds / rows * 1e6:3.0f} µs a row, {memory:3.0f} MB"
        print(said, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="only the dry run, of 100,000 rows")
    parser.add_argument("--shape", choices=SHAPES, action="append", help="default: all")
    arguments = parser.parse_args()
    for shape in arguments.shape or SHAPES:
        for rows in (100_000,) if arguments.quick else (100_000, 1_000_000):
            measure(shape, rows, arguments.quick)


if __name__ == "__main__":
    main()

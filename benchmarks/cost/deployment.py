"""`rollbook serve` with its default settings on a new log, and what runs of the workload cost it."""

import json
import shutil
import subprocess
import sys
import time
import uuid
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import psutil
import yaml

import rollbook
from benchmarks.cost import workload
from benchmarks.cost.bench import Bench, Cost, cpu_seconds, family, peak_bytes, wait_until
from rollbook.consumers.ledger.manifest import Manifest, ledger_folder
from rollbook.infra.log.sqlite_store import SqliteStore
from rollbook.schemas.config_file import load_config

_CHECK = """SELECT count(*) AS episodes, count(*) FILTER (accepted AND reward IS NOT NULL AND turns = {turns}
    AND tool_calls = {tools} AND sampled_tokens = {turns} * {sampled}) AS sound FROM episodes WHERE run = '{run}'"""


class Deployment:
    def __init__(self, bench: Bench, config: Path, process: psutil.Process, book: Any, turns: int) -> None:
        self.bench, self.process, self.book, self.turns = bench, process, book, turns
        self.file = config
        self._config = load_config(config)
        self._runs = 0

    def write_tasks(self, episodes: int) -> tuple[str, Path]:
        """For a new run."""
        self._runs += 1
        path = self.file.with_name("tasks.jsonl")
        with path.open("w") as file:
            file.writelines(json.dumps(task) + "\n" for task in workload.tasks(episodes, seed=self._runs))
        return f"run-{self._runs}", path

    def cost(self, episodes: int) -> Cost:
        """From the start of `submit`, whose CPU time counts too, until the ledger has every verdict."""
        (run, path), finished = self.write_tasks(episodes), self.bench.ask_model("finished")
        stored, broker, served = self.stored().total(), self._broker_seconds(), cpu_seconds(self.process)
        began, own = time.monotonic(), time.process_time()
        self.book.submit(path, run=run, agent="reader")
        own = time.process_time() - own
        seconds = 120 + episodes * self.turns / 20
        wait_until("the episodes", lambda: self.bench.ask_model("finished") >= finished + episodes, seconds, 0.1)
        wait_until("the ledger", lambda: self._is_in_ledger(run, episodes), every=0.3)
        served, broker = cpu_seconds(self.process) - served, self._broker_seconds() - broker
        wall, stored = time.monotonic() - began, self.stored().total() - stored
        peak = peak_bytes(self.process)
        return Cost((served + own) / episodes, stored / episodes, peak, broker / episodes, wall / episodes)

    def _is_in_ledger(self, run: str, episodes: int) -> bool:
        tools = self.turns - 1 if self._config.agents["reader"].tools else 0
        check = _CHECK.format(turns=self.turns, tools=tools, sampled=workload.SAMPLED_TOKENS, run=run)
        [row] = self.book.sql(check).to_pylist()
        if row["sound"] != row["episodes"]:
            raise SystemExit(f"{row['episodes'] - row['sound']} episodes were not accepted with {self.turns} turns")
        return bool(row["episodes"] == episodes)

    def _broker_seconds(self) -> float:
        return cpu_seconds(self.bench.broker.process) if self._config.kafka else 0.0

    def stored(self) -> Counter[str]:
        """Bytes of the log's files, and of the ledger's."""
        sizes = Counter(ledger=sum(each.size for each in Manifest.read(ledger_folder(self._config)).segments))
        if kafka := self._config.kafka:
            for path in (self.bench.broker.folder / "data").glob(f"{kafka.prefix}.*/*.log"):
                sizes[path.parent.name.partition(".")[2].rpartition("-")[0]] += path.stat().st_size
            return sizes
        with closing(store := SqliteStore(next(self._config.home.rglob("log.sqlite")))):
            store.open(self._config.partitions)
            return sizes + Counter(log=store.size())

    def has_loaded_torch(self) -> bool:
        return any("libtorch" in each.path for process in family(self.process) for each in process.memory_maps())


@contextmanager
def deployed(
    bench: Bench,
    log: str,
    turns: int,
    *,
    outside: bool = False,
    env: dict[str, Any] | None = None,
    seconds: float = 0,
    results: workload.Results = "words",
    **settings: Any,
) -> Iterator[Deployment]:
    """`seconds` is the model's mean latency. With `env`, an environment of those settings stands in for the tool."""
    name = f"benchmark-{uuid.uuid4().hex[:8]}"
    (folder := bench.folder / name).mkdir()
    agent = {"tools": ["benchmarks.cost.tool:look_up"], "max_turns": turns, "reward": "contains", "timeout": 3600}
    if outside:
        agent |= {"kind": "benchmarks.cost.hand_over:HandOver", "options": {"port": bench.outside_agent}}
    if env is not None:
        agent |= {"tools": [], "env": {"kind": "benchmarks.cost.tool:Archive", **env}, "reward": "env"}
    settings |= {
        "model": {"name": workload.MODEL, "backend": "vllm", "urls": [bench.model_url(turns, seconds)]},
        "sampling": {"max_tokens": 256},
        "agents": {"reader": agent},
        **({"kafka": {"bootstrap": bench.broker.address, "prefix": name}} if log == "kafka" else {}),
    }
    (config := folder / "rollbook.yaml").write_text(yaml.safe_dump(settings))
    command, said = [sys.executable, "-m", "rollbook", "serve", "--config", str(config)], folder / "serve.log"
    with said.open("w") as output:
        process = psutil.Popen(
            command, env=bench.environment_for(results), stdin=subprocess.DEVNULL, stdout=output, stderr=output
        )
    try:
        wait_until("`rollbook serve`", lambda: "Serving " in said.read_text() or process.poll() is not None)
        if process.poll() is not None:
            raise SystemExit(said.read_text())
        with rollbook.connect(config) as book:
            yield Deployment(bench, config, process, book, turns)
    finally:
        for each in family(process) if process.poll() is None else ():
            each.kill()
        process.wait()
        shutil.rmtree(folder)

"""What every measurement stands on: the pages, the model server and a broker, each started once."""

import json
import socket
import subprocess
import sys
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import psutil

from benchmarks.cost import workload
from benchmarks.cost.tool import PAGES_VARIABLE
from benchmarks.served import new_folder
from rollbook.infra.local_kafka import LocalKafka, free_port
from tests.chaos.processes import environment


def wait_until(what: str, condition: Callable[[], object], seconds: float = 300, every: float = 0.05) -> None:
    give_up_at = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > give_up_at:
            raise SystemExit(f"Waited {seconds:g} seconds in vain for {what}")
        time.sleep(every)


def family(process: psutil.Process) -> list[psutil.Process]:
    return [process, *process.children(recursive=True)]


def cpu_seconds(process: psutil.Process) -> float:
    """With all its descendants, living or not."""
    return sum(sum(each.cpu_times()[:4]) for each in family(process))


def peak_bytes(process: psutil.Process) -> int:
    """The sum of each living process's highest resident size. Pages that they share count for each."""
    statuses = [Path(f"/proc/{each.pid}/status").read_text() for each in family(process)]
    return sum(1024 * int(status.partition("VmHWM:")[2].split()[0]) for status in statuses if "VmHWM:" in status)


@dataclass(frozen=True)
class Cost:
    """Of one episode, but for the memory."""

    cpu_seconds: float
    stored_bytes: float = 0
    peak_bytes: int = 0
    beside_seconds: float = 0  # the CPU time of the broker
    wall_seconds: float = 0


@dataclass(frozen=True)
class Broker:
    address: str
    folder: Path
    process: psutil.Process


class Bench:
    def __init__(self, folder: Path, stack: ExitStack) -> None:
        self.folder = folder
        self._stack = stack
        self.environment = environment() | {PAGES_VARIABLE: str(workload.write_pages(folder))}
        self._port = self.listener("benchmarks.cost.model_server")

    def environment_for(self, results: workload.Results) -> dict[str, str]:
        return self.environment | {PAGES_VARIABLE: str(workload.write_pages(self.folder, results))}

    def listener(self, module: str) -> int:
        """Runs the module until the end, and gives its port."""
        port = free_port()
        process = subprocess.Popen([sys.executable, "-m", module, str(port)], env=self.environment)
        self._stack.callback(process.wait)
        self._stack.callback(process.kill)

        def listens() -> bool:
            if process.poll() is not None:
                raise SystemExit(f"{module} has stopped")
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        wait_until(module, listens)
        return port

    @cached_property
    def outside_agent(self) -> int:
        return self.listener("benchmarks.cost.outside_agent")

    @cached_property
    def broker(self) -> Broker:
        """Always a local one, since its CPU time and its files are counted."""
        before, kafka = psutil.Process().children(), LocalKafka(folder := self.folder / "kafka")
        self._stack.callback(kafka.down)
        address = kafka.up()
        [process] = [child for child in psutil.Process().children() if child not in before]
        return Broker(address, folder, process)

    def model_url(self, turns: int, seconds: float = 0) -> str:
        return f"http://127.0.0.1:{self._port}/{turns}/{seconds:g}"

    def ask_model(self, path: str) -> Any:
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with closing(opener.open(f"http://127.0.0.1:{self._port}/{path}")) as response:
            return json.load(response)

    def floor(self, turns: int, episodes: int, seed: int = 0, results: workload.Results = "words") -> Cost:
        command = [sys.executable, "-m", "benchmarks.cost.floor", self.model_url(turns), str(seed), str(episodes)]
        return Cost(json.loads(subprocess.check_output(command, env=self.environment_for(results))) / episodes)


@contextmanager
def open_bench() -> Iterator[Bench]:
    with new_folder() as folder, ExitStack() as stack:
        yield Bench(folder, stack)

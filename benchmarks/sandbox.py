"""How long a workspace and its sandbox take to be ready, against a bare `bwrap true`.

python -m benchmarks.sandbox
"""

import argparse
import asyncio
import statistics
import subprocess
import time
from collections import defaultdict

from rollbook.engine.sandbox.base import Furnishing
from rollbook.engine.sandbox.bubblewrap import Bubblewrap
from rollbook.retrieval.snapshot import Page, Snapshot
from rollbook.retrieval.workspace import starting_files
from rollbook.schemas.sections.sandbox import SandboxConfig

BASELINES = {
    "bwrap true": ["bwrap", "--ro-bind", "/", "/", "true"],
    "bwrap --unshare-all true": ["bwrap", "--unshare-all", "--ro-bind", "/", "/", "true"],
}
PAGE = "The ferry left the harbour at nine. " * 60


async def measure(rounds: int) -> dict[str, list[float]]:
    sandbox = await Bubblewrap.checked(SandboxConfig())
    cases = [Snapshot("case", size, tuple(Page(n + 1, PAGE) for n in range(size)), {}) for size in (20, 100, 1000)]
    seconds: dict[str, list[float]] = defaultdict(list)
    for _ in range(rounds):  # interleaved, so that all suffer the same noise
        for name, command in BASELINES.items():
            began = time.perf_counter()
            subprocess.run(command, check=True)
            seconds[name].append(time.perf_counter() - began)
        for case in cases:
            began = time.perf_counter()
            async with sandbox.open(Furnishing(starting_files(case))) as room:
                seconds[f"ready, {case.timestep} pages"].append(time.perf_counter() - began)
                asked = time.perf_counter()
                assert (await room.run("true")).exit_status == 0
                seconds["each command"].append(time.perf_counter() - asked)
            seconds[f"ready, one command and gone, {case.timestep} pages"].append(time.perf_counter() - began)
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="5 rounds, not 100")
    measured = asyncio.run(measure(5 if parser.parse_args().quick else 100))
    medians = {name: statistics.median(seconds) for name, seconds in measured.items()}
    print(f"Medians; pages of {len(PAGE)} bytes. Ratios are to `bwrap true`, which makes no namespace but for mounts.")
    for name, median in medians.items():
        print(f"{name:44} {median * 1000:7.2f} ms {median / medians['bwrap true']:6.2f}x")


if __name__ == "__main__":
    main()

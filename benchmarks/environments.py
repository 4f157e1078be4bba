"""CPU time for an episode with a trivial stateful environment, against the same turns and tokens with a tool.

python -m benchmarks.environments
"""

import argparse
import statistics
from contextlib import ExitStack

from benchmarks.cost.bench import open_bench
from benchmarks.cost.deployment import deployed
from benchmarks.cost.report import heading, row
from benchmarks.served import LOGS

TOOL = "A tool"


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--log", choices=LOGS, default="embedded")
    parser.add_argument("--turns", type=int, default=8)
    parser.add_argument("--episodes", type=int, default=400, help="in a round")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--isolated", action="store_true", help="also with a process for each episode")
    options = parser.parse_args(arguments)
    cases = {TOOL: None, "An environment": {}} | ({"An isolated one": {"isolated": True}} if options.isolated else {})
    seconds: dict[str, list[float]] = {name: [] for name in cases}
    with open_bench() as bench, ExitStack() as stack:
        served = {
            name: stack.enter_context(deployed(bench, options.log, options.turns, env=env))
            for name, env in cases.items()
        }
        for deployment in served.values():
            deployment.cost(min(options.episodes, 256))  # to warm up
        for number in range(options.rounds):  # by turns, and each first by turns, since a machine's speed drifts
            for name in [*served][:: -1 if number % 2 else 1]:
                seconds[name].append(served[name].cost(options.episodes).cpu_seconds)
    heading(f"An episode of {options.turns} turns", "With", "CPU ms", "Times the tool's")
    for name, costs in seconds.items():
        ratios = [cost / tools for cost, tools in zip(costs, seconds[TOOL], strict=True)]
        ratio = f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
        row(name, f"{statistics.median(costs) * 1000:,.1f}", "" if name == TOOL else ratio)


if __name__ == "__main__":
    main()

"""The commands that stop a run, move a log and prune it."""

import argparse
from collections.abc import Callable

Add = Callable[[str, str, str], argparse.ArgumentParser]  # a command's name, module and summary


def add_upkeep(add: Add, add_under_kafka: Add) -> None:
    command = add("cancel", "upkeep_cancel", "Stop a run for good. Its finished episodes are kept")
    command.add_argument("run", metavar="RUN")

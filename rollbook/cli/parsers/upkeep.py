"""The commands that stop a run, move a log and prune it."""

import argparse
from collections.abc import Callable
from pathlib import Path

Add = Callable[[str, str, str], argparse.ArgumentParser]  # a command's name, module and summary


def add_upkeep(add: Add, add_under_kafka: Add) -> None:
    command = add("cancel", "tasks.cancel", "Stop a run for good. Its finished episodes are kept")
    command.add_argument("run", metavar="RUN")

    command = add("prune", "upkeep.prune", "Archive a finished or cancelled run, and then remove it")
    command.add_argument("run", metavar="RUN")
    command.add_argument("--to", type=Path, metavar="FOLDER", help="a new folder; default: one under home/archives")
    command.add_argument("--force", action="store_true", help="even if a trainer group has not finished with it")

    add_under_kafka("import", "upkeep.importing", "Copy home's embedded log into the configured Kafka")

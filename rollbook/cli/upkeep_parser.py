"""The commands that stop a run, move a log and prune it."""

import argparse
from collections.abc import Callable

Add = Callable[[str, str, str], argparse.ArgumentParser]  # a command's name, module and summary


def add_upkeep(add: Add, add_under_kafka: Add) -> None:
    pass

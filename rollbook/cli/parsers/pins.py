"""The shape of the `pins` commands."""

from argparse import ArgumentParser
from collections.abc import Callable
from pathlib import Path

from rollbook.cli.parsers.corpus import AddAction
from rollbook.cli.parsers.submission import add_reading


def add_pins_actions(add: AddAction, add_pins_flag: Callable[[ArgumentParser], None]) -> None:
    approve = add(
        "approve", "judging.pins", "Approve what the configuration, a file or an episode yields, and keep its texts"
    )
    diff = add("diff", "judging.pins", "Show how those differ from what is approved")
    for command in (approve, diff):
        command.add_argument("file", nargs="?", type=Path, metavar="FILE", help="tasks, or results in Polar's shape")
        command.add_argument("--episode", action="append", default=[], metavar="ID", help="as for `show`; may repeat")
        add_reading(command)
        add_pins_flag(command)
    approve.add_argument("--replace", action="store_true", help="withdraw the other values of each key that it gives")

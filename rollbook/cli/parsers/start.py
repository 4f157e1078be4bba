"""`demo`, `init` and `doctor`."""

from argparse import ArgumentParser
from pathlib import Path

from rollbook.cli.parsers.declaring import Section
from rollbook.cli.parsers.flags import add_pins

section = Section("Start here")


@section.command(
    "demo",
    "demo:demo",
    "Run a small project with a real model, and show what comes out",
    "rollbook demo",
    json=None,
    extra="torch",
)
def _demo(command: ArgumentParser) -> None:
    summary = "where to write the project (default: rollbook-demo)"
    command.add_argument("folder", nargs="?", type=Path, default=Path("rollbook-demo"), metavar="FOLDER", help=summary)
    command.add_argument("--kafka", action="store_true", help="on a local Apache Kafka, not the embedded log")


@section.command(
    "init",
    "project:init",
    "Write a commented project to start from, with a trainer",
    "rollbook init my-project",
    "rollbook init --empty",
    details="It overwrites nothing.",
)
def _init(command: ArgumentParser) -> None:
    summary = "where to write it (default: the current folder)"
    command.add_argument("folder", nargs="?", type=Path, metavar="FOLDER", help=summary)
    command.add_argument("--empty", action="store_true", help="without the sample cases and tasks")


@section.command(
    "doctor",
    "doctor.command:doctor",
    "Check the log, model, agents, sandbox and corpus, with a fix for each",
    "rollbook doctor",
    details="It exits 1 if a check fails, and not for a warning.",
)
def _doctor(command: ArgumentParser) -> None:
    add_pins(command)

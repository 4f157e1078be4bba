"""The flags for watching a server."""

import argparse


def add_monitoring(command: argparse.ArgumentParser) -> None:
    """For `serve` and `run`."""


def add_status(command: argparse.ArgumentParser) -> None:
    command.add_argument("--json", action="store_true", help="print one JSON document")

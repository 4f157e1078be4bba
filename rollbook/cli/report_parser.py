"""The shape of `report`."""

from argparse import ArgumentParser
from pathlib import Path

from rollbook.cli.audit_runs_parser import add_design


def add_report(command: ArgumentParser) -> None:
    command.add_argument("-o", "--output", type=Path, metavar="FILE", help="default: report.html")
    add_design(command)

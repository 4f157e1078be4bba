"""The commands that run the gates and rewards, and approve what the gates ask for."""

from argparse import ArgumentParser

from rollbook.cli.parsers.declaring import Section
from rollbook.cli.parsers.flags import add_pins, add_reading, add_run
from rollbook.cli.parsers.values import path

section = Section("Check the work")


@section.command(
    "check",
    "judging.check:check",
    "Run the gates on results in Polar's shape, without a log",
    "rollbook check results.jsonl --pins pins.json",
    details="It needs no project, and exits 1 if any result has a finding.",
    json="print a list of {session_id, findings}",
)
def _check(command: ArgumentParser) -> None:
    command.add_argument("files", nargs="*", type=path, metavar="FILE", help="results; - or none for standard input")
    add_pins(command)


section.families["pins"] = "Approve prompts, tools and settings, or see how they changed"


def _add_source(command: ArgumentParser) -> None:
    summary = "tasks, or results in Polar's shape (default: the configured agents, model and corpus)"
    command.add_argument("file", nargs="?", type=path, metavar="FILE", help=summary)
    summary = "what that episode was sampled under, named as for `show`; repeatable"
    command.add_argument("--episode", action="append", default=[], metavar="ID", help=summary)
    add_pins(command)
    add_reading(command)


@section.command(
    "pins approve",
    "judging.pins:approve",
    "Approve what the configuration, a file or an episode yields",
    "rollbook pins approve",
    "rollbook pins approve --episode 3f2a9c",
    details="It adds to the pins file, or writes a new pins.json, and keeps the texts for `pins diff`.",
)
def _approve(command: ArgumentParser) -> None:
    _add_source(command)
    command.add_argument("--replace", action="store_true", help="withdraw the other values of each key that it gives")


@section.command(
    "pins diff",
    "judging.pins:diff",
    "Show how the configuration, a file or an episode differs from the approved",
    "rollbook pins diff",
    details="It exits 1 if anything is not approved.",
)
def _diff(command: ArgumentParser) -> None:
    _add_source(command)


@section.command(
    "revalidate",
    "judging.revalidate:revalidate",
    "Judge quarantined episodes again, with today's pins and gates",
    "rollbook revalidate grpo-43",
    details="It needs no server or model, and exits 0 even if some stay quarantined.",
)
def _revalidate(command: ArgumentParser) -> None:
    add_run(command)
    command.add_argument("--all", action="store_true", help="the accepted ones too, which may quarantine them")
    add_pins(command)


@section.command(
    "regrade",
    "judging.regrade:regrade",
    "Apply today's rewards to stored episodes, without sampling again",
    "rollbook regrade grpo-43 --dry-run",
    details="It exits 1 if the reward fails on an episode, whose verdict then stands.",
)
def _regrade(command: ArgumentParser) -> None:
    add_run(command)
    summary = "say what would change, and write nothing; rewards, verifiers and judges are still called"
    command.add_argument("--dry-run", action="store_true", help=summary)
    add_pins(command)

"""How every harness audit ends: its report, and an exit status."""

import os
import sys
from argparse import Namespace

from rollbook.audit.findings import CHECKS, LEVELS, Report
from rollbook.cli.output.result import print_lines
from rollbook.schemas.errors import CheckFailed


def conclude(report: Report, arguments: Namespace) -> None:
    """For a command with `--json` and `--quiet`."""
    if arguments.json:
        print_lines(report.to_json())
    else:
        color = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
        levels = LEVELS[:2] if arguments.quiet else LEVELS
        print_lines(report.format(levels, color), *_key(report, levels), summary(report))
    raise_if_failed(report)


def _key(report: Report, levels: tuple[str, ...]) -> list[str]:
    """What the numbers of several checks stand for."""
    shown = {each.check for each in report.findings if each.level in levels} | dict(report.no_evidence).keys()
    return [f"Checks: {'; '.join(f'{check} {CHECKS[check]}' for check in sorted(shown))}."] * (len(shown) > 1)


def raise_if_failed(report: Report) -> None:
    if not report.ok:
        raise CheckFailed("the audit failed" + (f": {', '.join(report.tags)}" if report.tags else ""))


def summary(report: Report) -> str:
    failures, warnings = (len(report.by_level(level)) for level in LEVELS[:2])
    line = f"{failures} failed, {warnings} warned."
    if lacking := sorted({check for check, _ in report.no_evidence}):
        checks = f"check{'s' * (len(lacking) > 1)} {', '.join(map(str, lacking))}"
        line += f" Evidence is missing for {checks}, which is not a pass."
    return line

"""How every harness audit ends: its report, and an exit status."""

import os
import sys
from argparse import Namespace

from rollbook.audit.findings import LEVELS, Report
from rollbook.schemas.errors import CheckFailed


def conclude(report: Report, arguments: Namespace) -> None:
    """For a command with `--json` and `--quiet`."""
    if arguments.json:
        print(report.to_json())
    else:
        color = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
        print(report.format(LEVELS[:2] if arguments.quiet else LEVELS, color))
        print(summary(report))
    if not report.ok:
        raise CheckFailed("the audit failed" + (f": {', '.join(report.tags)}" if report.tags else ""))


def summary(report: Report) -> str:
    failures, warnings = (len(report.by_level(level)) for level in LEVELS[:2])
    line = f"{failures} failed, {warnings} warned."
    if lacking := sorted({check for check, _ in report.no_evidence}):
        checks = f"check{'s' * (len(lacking) > 1)} {', '.join(map(str, lacking))}"
        line += f" Evidence is missing for {checks}, which is not a pass."
    return line

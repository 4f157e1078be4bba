"""How every harness audit ends: its report, and an exit status."""

import os
import sys
from argparse import Namespace
from collections.abc import Collection, Iterable

from rollbook.audit.findings import LEVELS, Report
from rollbook.audit.wording import unchecked
from rollbook.cli.output.result import print_lines
from rollbook.schemas.errors import CheckFailed


def conclude(
    report: Report, arguments: Namespace, answers: Iterable[str] = (), beyond_logs: Collection[int] = ()
) -> None:
    """For a command with `--json` and `--quiet`. `answers` are lines to end with."""
    if arguments.json:
        print_lines(report.to_json())
    else:
        color = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
        levels = LEVELS[:2] if arguments.quiet else LEVELS
        failures, warnings = (len(report.by_level(level)) for level in LEVELS[:2])
        summary = f"{failures} failed, {warnings} warned. {unchecked(report, beyond_logs)}".strip()
        print_lines(report.format(levels, color), *answers, summary)
    raise_if_failed(report)


def raise_if_failed(report: Report) -> None:
    if not report.ok:
        raise CheckFailed("the audit failed" + (f": {', '.join(report.tags)}" if report.tags else ""))

"""`report`."""

import os
from argparse import Namespace
from functools import partial
from pathlib import Path

from rollbook import __version__
from rollbook.cli.audit.report_episodes import materials
from rollbook.cli.audit.runs import MEMORY_LIMIT, audited
from rollbook.cli.audit.verdict import summary
from rollbook.cli.common import config_of
from rollbook.cli.output.terminal import printable
from rollbook.cli.results.export import destination
from rollbook.cli.results.ledger_access import current_ledger


def report(arguments: Namespace) -> None:
    os.environ.pop("MPLBACKEND", None)  # a notebook's choice, which matplotlib refuses where it is not installed
    from rollbook.audit.page.document import page
    from rollbook.audit.page.evaluation import Passing

    config, output = config_of(arguments), arguments.output or Path("report.html")
    with destination(output) as file:
        ledger = current_ledger(config, MEMORY_LIMIT)
        audit = audited(arguments, ledger)
        fetch, passing = partial(materials, config, ledger), Passing(arguments.pass_reward, arguments.k)
        file.write(page(audit, ledger, fetch, arguments.uses, __version__, passing).encode())
    if str(output) != "-":
        tags = f" Found: {', '.join(audit.report.tags)}." if audit.report.tags else ""
        print(f"Wrote {printable(str(output))}: {summary(audit.report)}{tags}")

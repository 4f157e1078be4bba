"""`report`."""

import os
from argparse import Namespace
from functools import partial

from rollbook import __version__
from rollbook.cli.audit.report_episodes import materials
from rollbook.cli.audit.runs import MEMORY_LIMIT, audited
from rollbook.cli.audit.verdict import summary
from rollbook.cli.common import config_of
from rollbook.cli.output.destination import STANDARD_OUTPUT, destination, output_of
from rollbook.cli.output.result import print_result
from rollbook.cli.output.terminal import printable
from rollbook.cli.results.ledger_access import current_ledger


def report(arguments: Namespace) -> None:
    os.environ.pop("MPLBACKEND", None)  # a notebook's choice, which matplotlib refuses where it is not installed
    from rollbook.audit.page.document import page
    from rollbook.audit.page.evaluation import Passing

    config, output = config_of(arguments), output_of(arguments)
    with destination(output) as file:
        ledger = current_ledger(config, MEMORY_LIMIT)
        audit = audited(arguments, ledger)
        fetch, passing = partial(materials, config, ledger), Passing(arguments.pass_reward, arguments.k)
        file.write(page(audit, ledger, fetch, arguments.uses, __version__, passing).encode())
    if output != STANDARD_OUTPUT:
        tags = f" Found: {', '.join(audit.report.tags)}." if audit.report.tags else ""
        document = {"output": output, "ok": audit.report.ok, "tags": audit.report.tags}
        print_result(arguments, document, f"Wrote {printable(str(output))}: {summary(audit.report)}{tags}")

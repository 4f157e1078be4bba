"""`report`."""

import os
from argparse import Namespace
from functools import partial

from rollbook import __version__
from rollbook.audit.learning import learning_of
from rollbook.cli.audit.report_episodes import materials
from rollbook.cli.audit.report_summary import summary_lines
from rollbook.cli.audit.runs import MEMORY_LIMIT, audited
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
        learning = learning_of(ledger, audit.runs)
        fetch, passing = partial(materials, config, ledger), Passing(arguments.pass_reward, arguments.k)
        file.write(page(audit, ledger, fetch, arguments.uses, __version__, passing, learning).encode())
    if output != STANDARD_OUTPUT:
        lines = summary_lines(str(output), audit, learning, has_claims=bool(arguments.claims))
        document = {"output": output, "ok": audit.report.ok, "tags": audit.report.tags}
        print_result(arguments, document, *map(printable, lines))

"""`revalidate`."""

from argparse import Namespace

from rollbook.cli.common import config_of, on_the_log
from rollbook.cli.judging.left_out import left_out_lines
from rollbook.cli.output.result import print_result, users_printing_aside
from rollbook.cli.output.terminal import as_table
from rollbook.consumers.judging import revalidation
from rollbook.consumers.judging.judge import Judge
from rollbook.consumers.run_progress import under_pins


def revalidate(arguments: Namespace) -> None:
    config, run = config_of(arguments), arguments.run
    with users_printing_aside():
        judge = Judge(config)
        pins_hash = pins.hash if (pins := judge.pins()) else None
        report = on_the_log(config, lambda log: revalidation.revalidate(log, judge, run, accepted_too=arguments.all))
    quarantined = f"{report.quarantined} {'quarantined' if arguments.all else 'still quarantined'}"
    lines = [f"{run}: {report.accepted} now accepted, {quarantined}, {under_pins(pins_hash)}"]
    if report.codes:
        lines.append(as_table(["code", "episodes"], sorted(report.codes.items(), key=lambda row: (-row[1], row[0]))))
    document = {"run": run, "pins_hash": pins_hash, **vars(report)}
    print_result(arguments, document, *lines, *left_out_lines(report.left_out))

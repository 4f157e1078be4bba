"""`revalidate`."""

import sys
from argparse import Namespace
from contextlib import redirect_stdout

from rollbook.cli.common import config_of, run_async
from rollbook.cli.output.terminal import as_json, as_table, printable
from rollbook.consumers.judging import revalidation
from rollbook.consumers.judging.judge import Judge
from rollbook.consumers.run_progress import under_pins
from rollbook.infra.log.opening import open_log


def revalidate(arguments: Namespace) -> None:
    config, run = config_of(arguments), arguments.run
    with redirect_stdout(sys.stderr):
        judge = Judge(config)

    async def on_the_log() -> revalidation.Report:
        async with open_log(config) as log:
            return await revalidation.revalidate(log, judge, run, accepted_too=arguments.all)

    pins_hash = pins.hash if (pins := judge.pins()) else None
    with redirect_stdout(sys.stderr):  # users' gates may print
        report = run_async(on_the_log())
    if arguments.json:
        print(as_json({"run": run, "pins_hash": pins_hash, **vars(report)}))
        return
    quarantined = f"{report.quarantined} {'quarantined' if arguments.all else 'still quarantined'}"
    print(f"{run}: {report.accepted} now accepted, {quarantined}, {under_pins(pins_hash)}")
    if report.codes:
        print(as_table(["code", "episodes"], sorted(report.codes.items(), key=lambda row: (-row[1], row[0]))))
    for group, count in sorted(report.left_out.items()):
        print(
            f"For trainer group {printable(group)}, {count} of the accepted stay left out, because their tasks are in "
            "its batches already. A new group gets them."
        )

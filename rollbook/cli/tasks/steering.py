"""`seal`, `resume` and `cancel`."""

from argparse import Namespace

from rollbook.cli.common import config_of, on_the_log
from rollbook.cli.output.result import print_result
from rollbook.producers import steering as runs


def seal(arguments: Namespace) -> None:
    config, run = config_of(arguments), arguments.run
    on_the_log(config, lambda log: runs.seal(log, config, run))
    print_result(arguments, {"run": run, "sealed": True}, f"{run}: sealed")


def resume(arguments: Namespace) -> None:
    run = arguments.run
    on_the_log(config_of(arguments), lambda log: runs.resume(log, run))
    print_result(arguments, {"run": run, "resumed": True}, f"{run}: resumed")


def cancel(arguments: Namespace) -> None:
    config, run = config_of(arguments), arguments.run
    cancelled = on_the_log(config, lambda log: runs.cancel(log, config, run))
    outcome = "cancelled" if cancelled else "had finished, and stays as it is"
    print_result(arguments, {"run": run, "cancelled": cancelled}, f"{run}: {outcome}")

"""`doctor`: whether a run could start here, and what to do if not."""

import tempfile
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path

from rollbook.cli.common import config_of
from rollbook.cli.doctor import shared
from rollbook.cli.doctor.examining import Checks, examined
from rollbook.cli.output.checks import as_document, as_lines, require_no_failure
from rollbook.cli.output.result import print_lines
from rollbook.engine.backends.checks import Check
from rollbook.schemas.config import Config
from rollbook.schemas.errors import ConfigurationError
from rollbook.schemas.ignored_settings import ignored_settings
from rollbook.schemas.installation import install_line


def doctor(arguments: Namespace) -> None:
    checks: list[Check] = []
    try:
        config = config_of(arguments)
    except ConfigurationError as error:
        if arguments.json:
            broken = Check("configuration", False, str(error), "Correct the file; `rollbook init` writes one")
            print_lines(as_document([broken], with_fixes=True))
        raise
    with tempfile.TemporaryDirectory(prefix="rollbook-doctor-") as scratch:
        for check in _checks(config, Path(scratch)):
            checks.append(check)
            if not arguments.json:
                print_lines(as_lines(check))
    if arguments.json:
        print_lines(as_document(checks, with_fixes=True))
    require_no_failure(checks)


def _checks(config: Config, scratch: Path) -> Checks:
    def examine(name: str, examination: Callable[[Config], Checks], fix: str) -> list[Check]:
        return examined(config, name, partial(examination, config), fix)

    yield Check("configuration", True, str(config.file))
    yield from (Check(ignored.key, None, ignored.detail, ignored.fix) for ignored in ignored_settings(config))
    yield from examine("home", shared.home, "Set `home` to a folder on a local disk")
    kafka_fix = "Correct the `kafka` section, or the cluster; see docs/how-to/cluster.md"
    yield from examine(
        "broker", shared.broker, kafka_fix if config.kafka else "Set `home` to another folder for a new log"
    )
    yield from examine(
        "corpus", shared.corpus, "Correct `corpus`. `rollbook corpus validate` takes as long as it needs"
    )
    yield from _workers_checks_if_installed(config, scratch)
    yield from examine("pins", shared.pins, "Correct the file, or have `rollbook pins approve` write a new one")
    yield from examine("gates", shared.gates, "Correct `gates.custom`, or the code that it names")


def _workers_checks_if_installed(config: Config, scratch: Path) -> Checks:
    try:
        from rollbook.cli.doctor.worker import workers_checks
    except ModuleNotFoundError:
        detail = "models, agents, rewards, services, sandbox, search, git host and decisions, which only a worker uses"
        yield Check(
            "not checked", None, detail, f"A trainer needs no more. For a worker, run: {install_line('server')}"
        )
    else:
        yield from workers_checks(config, scratch)

"""`doctor`: whether a run could start here, and what to do if not."""

import signal
import tempfile
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from rollbook.cli.common import config_of
from rollbook.cli.doctor.checks import Checks, Examinations
from rollbook.cli.doctor.frozen import examine_frozen
from rollbook.cli.doctor.models import examine_model
from rollbook.cli.output.checks import as_document, as_lines, require_no_failure
from rollbook.cli.output.result import print_lines, users_printing_aside
from rollbook.engine.backends.checks import Check
from rollbook.schemas.config import Config
from rollbook.schemas.errors import ConfigurationError, RollbookError
from rollbook.schemas.ignored_settings import ignored_settings

SECONDS = 120.0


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
    look, examine = Examinations(config, scratch), partial(_examine, config)
    yield Check("configuration", True, str(config.file))
    yield from (Check(ignored.key, None, ignored.detail, ignored.fix) for ignored in ignored_settings(config))
    yield from examine("frozen agent", partial(examine_frozen, config), "See docs/how-to/freeze.md")
    yield from examine("home", look.home, "Set `home` to a folder on a local disk")
    kafka_fix = "Correct the `kafka` section, or the cluster; see docs/how-to/cluster.md"
    yield from examine(
        "broker", look.broker, kafka_fix if config.kafka else "Set `home` to another folder for a new log"
    )
    yield from examine(
        "tokeniser files", look.tokenizer, "Set `model.tokenizer` to the model's folder, or its name on the hub"
    )
    yield from examine("model", look.model, "Correct the `model` section")
    yield from examine(
        "sandbox", look.sandbox, "Install it, or choose another `sandbox.kind`; see docs/how-to/sandbox.md"
    )
    if config.model and not config.agents:
        yield Check("agents", None, "there are none, so no task can run", "Add one under `agents`")
    for name in config.agents:
        key = f"agents.{name}"
        yield from examine(f"template for {name}", partial(look.template, name), "See docs/reference/gateway.md")
        yield from examine(f"agent {name}", partial(look.agent, name), f"Correct `{key}`, or the code that it names")
        yield from examine(f"reward of {name}", partial(look.reward, name), f"Correct `{key}.reward`, or its code")
    for name in config.models:
        yield from examine(f"model {name}", partial(examine_model, config, name), f"Correct `models.{name}`")
    for name in config.services:
        yield from examine(f"service {name}", partial(look.service, name), f"Correct `services.{name}`")
    yield from examine("corpus", look.corpus, "Correct `corpus`. `rollbook corpus validate` takes as long as it needs")
    yield from examine("git host", look.git_host, "Start it, or correct `git_host`; see docs/how-to/corpus.md")
    yield from examine("decisions", look.decisions, "Correct `decisions`, or its file; see docs/how-to/corpus.md")
    yield from examine("search", look.search, "Correct the `search` section. `mode: lexical` needs no model")
    yield from examine("pins", look.pins, "Correct the file, or have `rollbook pins approve` write a new one")
    yield from examine("gates", look.gates, "Correct `gates.custom`, or the code that it names")


def _examine(config: Config, name: str, examination: Callable[[], Checks], fix: str) -> list[Check]:
    try:
        with _time_limit(), users_printing_aside():
            return [replace(check, name=check.name or name) for check in examination()]
    except _OutOfTime:
        cause = f"the check did not end in {SECONDS:g} seconds"
    except RollbookError as error:
        cause = str(error).removeprefix(f"{config.file}: ")
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
    return [Check(name, False, cause, fix)]


class _OutOfTime(KeyboardInterrupt):
    """Of that kind so that event loops let it through, and everything tidies up as it does for Ctrl-C."""


@contextmanager
def _time_limit() -> Iterator[None]:
    """By a signal, since a user's module is imported on the main thread, as in a worker, and may hang there."""

    def interrupt(*_: object) -> None:
        raise _OutOfTime

    handler = signal.signal(signal.SIGALRM, interrupt)
    timer = signal.setitimer(signal.ITIMER_REAL, SECONDS, 10)  # and again, should the tidying hang too
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, *timer)
        signal.signal(signal.SIGALRM, handler)

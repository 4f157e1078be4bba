"""What `rollbook doctor` looks at for trainers and workers alike. It needs no extra."""

import os

from rollbook.cli.doctor.examining import Checks, awaited
from rollbook.cli.judging.pins_sources import Sources
from rollbook.consumers.judging.judge import Judge
from rollbook.engine.backends.checks import Check
from rollbook.engine.pinning.vetting import ADVICE
from rollbook.infra.log.opening import open_log
from rollbook.pins.files import PinsFile
from rollbook.pins.unapproved import findings_for
from rollbook.retrieval.corpus.folder import Corpus
from rollbook.schemas.config import Config
from rollbook.schemas.errors import ConfigurationError


def home(config: Config) -> Checks:
    home = config.home
    nearest = next(folder for folder in (home, *home.parents) if os.path.lexists(folder))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        raise ConfigurationError(f"{nearest} is not a folder that this user can write to")
    yield Check("", True, f"{home}{'' if nearest == home else ' will be made on first use'}")


def broker(config: Config) -> Checks:
    async def open_embedded() -> None:
        async with open_log(config):
            pass

    if config.kafka:
        from rollbook.cli.doctor.kafka import examine_kafka

        yield from awaited(examine_kafka(config, config.kafka))
    elif (config.home / "log" / "log.sqlite").exists():
        awaited(open_embedded())
        yield Check("", True, "the embedded log opens")
    else:
        yield Check("", True, "the embedded log will be made on first use")


def corpus(config: Config) -> Checks:
    if (corpus := Corpus.configured(config)) is None:
        yield Check("", True, "none is configured" + ("" if config.git_host else ", so no task may name a case"))
        return
    survey = corpus.survey()
    if faults := survey.faults:
        more = f", and {len(faults) - 1:,} more" if len(faults) > 1 else ""
        yield Check("", False, f"{faults[0]}{more}", "`rollbook corpus validate` lists every fault")
    else:
        yield Check("", True, f"no faults in {corpus.root}; cases: {len(survey.contents.cases):,}")


def pins(config: Config) -> Checks:
    if (pins := PinsFile(config.pins).current()) is None:
        fix = "Run `rollbook pins approve`, and name its file under `pins`"
        yield Check("", None, "runs are unpinned: no prompt, tool or tokeniser is held to an approved one", fix)
        return
    sources, is_whole = Sources(config, pins), True
    try:
        sources.add_configuration()
    except ModuleNotFoundError:  # a light install has no tokeniser
        is_whole = False
    except ConfigurationError:  # which the check of its subject reports
        yield Check("", None, f"{config.pins} can be read, but was not compared", "Correct what has failed first")
        return
    if findings := findings_for(sources.certain(), pins, config.gates):
        yield Check("", False, "\n".join([f"the configuration fails {config.pins}:", *findings]), ADVICE)
    elif not is_whole:
        yield Check("", None, f"{config.pins} can be read, but was compared only in part", "Run `doctor` on a worker")
    else:
        yield Check("", True, "\n".join([f"{config.pins} approves the configuration", *sources.notes]))


def gates(config: Config) -> Checks:
    if custom := config.gates.custom:
        Judge(config.model_copy(update={"pins": None}))
        yield Check("", True, ", ".join(custom))

"""Keeps a configuration that fails its pins from sampling. A row's own prompt is not configuration, and only warns."""

import logging
from collections.abc import Iterable, Iterator, Sequence

from rollbook.engine.expected import Expected
from rollbook.engine.task_claims import corpus_of, has_own_system_prompt, messages_of, skill_of, system_claims
from rollbook.pins.approved import Claim, Pins
from rollbook.pins.files import PinsFile
from rollbook.pins.unapproved import findings_for
from rollbook.schemas.config import Config
from rollbook.schemas.errors import ConfigurationError, PinsConfigurationError
from rollbook.schemas.events import Release, Task

logger = logging.getLogger(__name__)

ADVICE = "`rollbook pins diff` shows what differs, and `rollbook pins approve` approves it"


def vet_submission(config: Config, tasks: Sequence[Task], recorded: str | None) -> None:
    """Raises ConfigurationError. `recorded` is the run's record, if it has one yet."""
    if (pins := PinsFile(config.pins).current()) is None or not tasks:
        return
    expected, claims, advice = Expected(config), list[Claim](), ADVICE
    if any(task.case_id is not None for task in tasks):
        claims += filter(None, [expected.corpus()]) if recorded is None else _corpora(tasks, recorded)
        refused = [claim.value for claim in claims if findings_for([claim], pins, config.gates)]
        if refused and (now := expected.corpus()) and refused != [now.value]:
            advice += ". The corpus has changed since the run was opened: approve one of its episodes, or begin another"
    if config.model is not None:  # else a trainer's own file, which leaves all this to the workers
        claims += _of_agents(config, expected, tasks, recorded or "{}")
        claims += [Claim("logprob_mode", "raw")] if config.model.backend == "torch" else []
    _refuse(config, findings_for(claims, pins, config.gates), advice)
    _warn_of_rows(config, tasks, pins)


def _refuse(config: Config, findings: list[str], advice: str = ADVICE) -> None:
    if findings:
        listed = "".join(f"    {finding}\n" for finding in findings)
        raise ConfigurationError(f"{config.file} fails the pins in {config.pins}, so nothing is run:\n{listed}{advice}")


def _corpora(tasks: Iterable[Task], recorded: str) -> list[Claim]:
    return [
        Claim("corpus_hash", found) for found in dict.fromkeys(corpus_of(task, recorded) for task in tasks) if found
    ]


def _configured_prompt(config: Config, name: str, tasks: Iterable[Task]) -> list[Claim]:
    agent = config.agents[name]
    is_used = agent.kind == "builtin" and not all(map(has_own_system_prompt, tasks))
    return system_claims(agent) if is_used else []


def _of_agents(config: Config, expected: Expected, tasks: Sequence[Task], recorded: str) -> Iterator[Claim]:
    """What cannot be had on this machine is left to the workers."""
    causes: dict[str, None] = {}
    for name in sorted({task.agent or "" for task in tasks}):
        yield from _configured_prompt(config, name, (task for task in tasks if task.agent == name))
        try:
            yield from expected.of_every_episode(name, recorded)
        except ModuleNotFoundError:
            pass
        except ConfigurationError as error:
            causes[str(error)] = None
    for cause in causes:
        logger.warning("Not all of the pins can be checked here, so a worker will check the rest. %s", cause)


def _warn_of_rows(config: Config, tasks: Sequence[Task], pins: Pins) -> None:
    prompts = cards = 0
    for task in tasks:
        agent = config.agents[task.agent or ""]
        if config.model is not None and agent.kind == "builtin" and has_own_system_prompt(task):
            prompts += bool(findings_for(system_claims(agent, messages_of(task)), pins, config.gates))
        cards += bool(findings_for(filter(None, skill_of(task)[1:]), pins, config.gates))
    counts = {"a system prompt of their own (G2)": prompts, "a skill card (G1)": cards}
    if said := " and ".join(f"{count:,} with {what}" for what, count in counts.items() if count):
        logger.warning(
            "Of %s tasks, the pins do not approve %s. Their episodes will be quarantined under these pins."
            " `rollbook pins approve FILE` approves a task file's, and `rollbook revalidate` then judges them again.",
            f"{len(tasks):,}",
            said,
        )


class WorkerPins:
    """Making one raises PinsConfigurationError."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._file = PinsFile(config.pins)
        self._file.current()

    def require_mode(self, logprob_mode: str) -> None:
        if pins := self._file.current():
            _refuse(self._config, findings_for([Claim("logprob_mode", logprob_mode)], pins, self._config.gates))

    def objection(self, release: Release, expected: Expected, logprob_mode: str) -> str | None:
        try:
            pins = self._file.current()
        except PinsConfigurationError as error:
            return str(error)
        if pins is None:
            return None
        task, name = release.task, release.task.agent or ""
        claims = [
            *_configured_prompt(self._config, name, [task]),
            *expected.of_every_episode(name, release.config_json),
        ]
        claims += [Claim("logprob_mode", logprob_mode)]
        claims += _corpora([task], release.config_json)
        findings = findings_for(claims, pins, self._config.gates)
        return f"{self._config.file.name} fails its pins: {', '.join(findings)}. {ADVICE}" if findings else None

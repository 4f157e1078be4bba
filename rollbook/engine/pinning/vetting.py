"""Keeps a configuration that fails its pins from sampling. A row's own prompt or tools are not that, and only warn."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator

from rollbook.engine.pinning.expected import Expected
from rollbook.engine.pinning.task_claims import corpus_of, has_own_system_prompt, messages_of, skill_of, system_claims
from rollbook.pins.approved import Claim, Pins
from rollbook.pins.files import PinsFile
from rollbook.pins.locked_settings import require_frozen_settings
from rollbook.pins.unapproved import findings_for
from rollbook.schemas.config import Config
from rollbook.schemas.errors import ConfigurationError, PinsConfigurationError
from rollbook.schemas.events import Release, Task

logger = logging.getLogger(__name__)

ADVICE = "`rollbook pins diff` shows what differs, and `rollbook pins approve` approves it"

_OF_ROWS = {
    "system_prompt_hash": "a system prompt of their own (G2)",
    "tool_roster_hash": "tools of their own (G3)",
    "skill_card_hash": "a skill card (G1)",
}


def vet_submission(config: Config, tasks: Iterable[Task], recorded: str | None) -> None:
    """Raises ConfigurationError. `recorded` is the run's record, if it has one yet.

    It goes through `tasks` once and keeps none of them. Without pins, it leaves them untouched.
    """
    require_frozen_settings(config)
    if (pins := PinsFile(config.pins).current()) is None:
        return
    expected, claims, advice = Expected(config), list[Claim](), ADVICE
    survey = _Survey(config, expected, pins, recorded or "{}")
    for task in tasks:
        survey.add(task)
    if not survey.count:
        return
    if survey.corpora:
        claims += filter(None, [expected.corpus()]) if recorded is None else _corpus_claims(survey.corpora)
        refused = [claim.value for claim in claims if findings_for([claim], pins, config.gates)]
        if refused and (now := expected.corpus()) and refused != [now.value]:
            advice += ". The corpus has changed since the run was opened: approve one of its episodes, or begin another"
    if config.model is not None:  # else a trainer's own file, which leaves all this to the workers
        claims += survey.of_agents()
        claims += [Claim("logprob_mode", "raw")] if config.model.backend_kind.always_raw else []
    _refuse(config, findings_for(claims, pins, config.gates), advice)
    survey.warn_of_rows()


def _refuse(config: Config, findings: list[str], advice: str = ADVICE) -> None:
    if findings:
        listed = "".join(f"    {finding}\n" for finding in findings)
        raise ConfigurationError(f"{config.file} fails the pins in {config.pins}, so nothing is run:\n{listed}{advice}")


def _corpus_claims(hashes: Iterable[str | None]) -> list[Claim]:
    return [Claim("corpus_hash", found) for found in hashes if found]


class _Survey:
    """What a submission's tasks use of the configuration, and how many bring something unapproved of their own."""

    def __init__(self, config: Config, expected: Expected, pins: Pins, recorded: str) -> None:
        self._config = config
        self._expected = expected
        self._pins = pins
        self._recorded = recorded
        self.count = 0
        self.corpora: dict[str | None, None] = {}
        self._agents: set[str] = set()
        self._with_configured_prompt: set[str] = set()
        self._with_configured_tools: set[str] = set()
        self._with_tools_unknown_here: set[str] = set()
        self._unapproved = Counter[str]()

    def add(self, task: Task) -> None:
        self.count += 1
        if task.case_id is not None:
            self.corpora[corpus_of(task, self._recorded)] = None
        name, own = task.agent_name, list(filter(None, skill_of(task)[1:]))
        self._agents.add(name)
        if self._config.model is not None and (agent := self._config.agents[name]).kind == "builtin":
            if has_own_system_prompt(task):
                own += system_claims(agent, messages_of(task))
            else:
                self._with_configured_prompt.add(name)
            if task.tools_json is None:
                self._with_configured_tools.add(name)
            else:
                own += self._rows_tools(name, task.tools_json)
        for key in {claim.key for claim in own if findings_for([claim], self._pins, self._config.gates)}:
            self._unapproved[key] += 1

    def _rows_tools(self, name: str, tools_json: str) -> list[Claim]:
        if name not in self._with_tools_unknown_here:
            try:
                return [self._expected.tools(name, tools_json)]
            except (ModuleNotFoundError, ConfigurationError):
                self._with_tools_unknown_here.add(name)
        return []

    def of_agents(self) -> Iterator[Claim]:
        """What cannot be had on this machine is left to the workers."""
        causes: dict[str, None] = {}
        for name in sorted(self._agents):
            if name in self._with_configured_prompt:
                yield from system_claims(self._config.agents[name])
            with_own_tools = name in self._with_configured_tools
            try:
                yield from self._expected.of_episodes(name, self._recorded, with_own_tools=with_own_tools)
            except ModuleNotFoundError:
                pass
            except ConfigurationError as error:
                causes[str(error)] = None
        for cause in causes:
            logger.warning("Not all of the pins can be checked here, so a worker will check the rest. %s", cause)

    def warn_of_rows(self) -> None:
        if said := [f"{count:,} with {what}" for key, what in _OF_ROWS.items() if (count := self._unapproved[key])]:
            logger.warning(
                "Of %s tasks, the pins do not approve %s. Their episodes will be quarantined under these pins."
                " `rollbook pins approve FILE` approves a task file's, and `rollbook revalidate RUN` then judges them"
                " again.",
                f"{self.count:,}",
                " and ".join(said),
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
        task, name = release.task, release.task.agent_name
        agent = self._config.agents[name]
        claims = [
            *(system_claims(agent) if agent.kind == "builtin" and not has_own_system_prompt(task) else ()),
            *expected.of_episodes(name, release.config_json, with_own_tools=task.tools_json is None),
            Claim("logprob_mode", logprob_mode),
            *_corpus_claims([corpus_of(task, release.config_json)]),
        ]
        findings = findings_for(claims, pins, self._config.gates)
        return f"{self._config.file.name} fails its pins: {', '.join(findings)}. {ADVICE}" if findings else None

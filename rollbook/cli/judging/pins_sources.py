"""Gathers what `pins approve` and `pins diff` work on: from the configuration, a file or episodes."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from rollbook.cli.common import run_async
from rollbook.engine.backends.logprob_mode import DEFAULT, logprob_mode_of
from rollbook.engine.pinning.expected import Expected
from rollbook.engine.pinning.task_claims import messages_of, skill_of, system_claims
from rollbook.pins import exported
from rollbook.pins.approved import Claim, Pins, is_skipped
from rollbook.pins.polar_reading import Json, spelt
from rollbook.pins.recorded import episode_claims, polar_claims
from rollbook.pins.result_files import read_results
from rollbook.pins.unapproved import approved_tails
from rollbook.producers.checking import read_tasks
from rollbook.producers.routing import Router
from rollbook.schemas.config import Config
from rollbook.schemas.errors import InputError, ModelError
from rollbook.schemas.events import Callback, Task
from rollbook.schemas.sections.model import ModelConfig


class Wanted(NamedTuple):
    claim: Claim
    origin: str
    is_certain: bool  # whether episodes fail without it


@dataclass
class Sources:
    config: Config
    pins: Pins
    wanted: dict[tuple[str, str], Wanted] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    @cached_property
    def _expected(self) -> Expected:
        return Expected(self.config)

    def certain(self) -> list[Claim]:
        return [each.claim for each in self.wanted.values() if each.is_certain]

    def _add(self, origin: str, claims: Iterable[Claim], *, is_certain: bool = True) -> None:
        for claim in claims:
            first = self.wanted.setdefault(claim[:2], Wanted(claim, origin, is_certain))
            with_text = claim if first.claim.text is None else first.claim
            self.wanted[claim[:2]] = Wanted(with_text, first.origin, first.is_certain or is_certain)

    def add_file(self, file: Path, reading: dict[str, Any]) -> None:
        if not _holds_results(file):
            tasks = read_tasks(self.config, file, "pins", **reading)
            agents = sorted({placement.agent for placement in tasks.placements})
            self.add_configuration(agents if reading["agent"] else None)
            return self._add_rows(tasks)
        if flag := next((name for name, value in reading.items() if value), None):
            raise InputError(f"{file}: holds results, and --{flag.replace('_', '-')} is for tasks")
        for place, result in read_results(file):
            self._add_result(f"session {spelt(result['session_id'])}" if "session_id" in result else place, result)

    def add_configuration(self, only: Sequence[str] | None = None) -> None:
        config, expected = self.config, self._expected
        for name in only or ():
            Router(config).check_agent(name)
        if config.model is None:
            self.notes.append(f"{config.file.name} has no `model`, so only its corpus can be told from it.")
        else:
            for name in only or config.agents:
                self._add_agent(name, expected)
            self._add_logprob_mode(config.model)
        self._add("the corpus", filter(None, [expected.corpus()]))

    def _add_agent(self, name: str, expected: Expected) -> None:
        """An outside agent may or may not pass on what it is handed."""
        agent, origin = self.config.agents[name], f"agents.{name}"
        if not agent.is_program:
            self._add(origin, [*system_claims(agent), expected.tools(name)], is_certain=agent.kind == "builtin")
        elif agent.kind == "command" and agent.system_prompt:
            self._add(origin, system_claims(agent), is_certain=False)
        self._add(origin, (conditions := expected.conditions(name)).claims)
        if not conditions.tails:
            self.notes.append(f"{origin}: the template opens no turn with ids of its own. Add G6 to `gates.skip`.")
        if agent.kind != "builtin":
            self.notes.append(
                f"{origin}: the prompt, tools and settings that {agent.kind} makes itself cannot be told from the"
                " configuration. Run a task, and name one of its episodes with --episode."
            )

    def _add_logprob_mode(self, model: ModelConfig) -> None:
        try:
            self._add("the back end", [Claim("logprob_mode", run_async(logprob_mode_of(self.config, model)))])
        except ModelError as error:
            if self.pins.listed.get("logprob_mode"):
                self.notes.append(f"The logprob mode is left as it is approved, since it cannot be learnt: {error}")
            else:
                self._add("assumed", [Claim("logprob_mode", DEFAULT)])
                self.notes.append(f"The logprob mode is taken to be {DEFAULT}, since it cannot be learnt: {error}")

    def _add_rows(self, tasks: Iterable[Task]) -> None:
        for task in tasks:
            agent, origin = self.config.agents[task.agent_name], f"task {task.task_id}"
            if self.config.model is not None and (task.tools_json is not None or not agent.is_program):
                claims = system_claims(agent, messages_of(task))
                if claims[0][:2] not in self.wanted:
                    claims += self._expected.opening_tail(task.agent_name, claims[0].text or "")
                claims.append(self._expected.tools(task.agent_name, task.tools_json))
                self._add(origin, claims, is_certain=agent.kind == "builtin")
            self._add(origin, filter(None, skill_of(task)[1:]))

    def add_episode(self, callback: Callback, texts: Iterable[Claim]) -> None:
        origin = f"episode {callback.outcome.episode_id}"
        if callback.polar_json is None:
            self._add_own(origin, callback, texts)
        else:
            self._add_result(origin, json.loads(callback.polar_json))

    def _add_own(self, origin: str, callback: Callback, texts: Iterable[Claim]) -> None:
        if callback.evidence is None:
            raise InputError(f"{origin} was sampled by a release that recorded no evidence, so it cannot be approved")
        known = {claim[:2]: claim for claim in texts}
        claims = episode_claims(callback, callback.evidence, approved_tails(self.pins))
        self._add(origin, (known.get(claim[:2], claim) for claim in claims))
        if not callback.traces:
            self.notes.append(f"{origin} sampled nothing, so it shows no system prompt and no tools.")

    def _add_result(self, origin: str, result: Json) -> None:
        gates = self.config.gates
        claims = polar_claims(result, gates.polar, approved_tails(self.pins))
        if exported.is_ours(result):
            try:
                return self._add_own(origin, exported.callback_in(result), claims)
            except exported.Malformed as error:
                raise InputError(f"{origin}: {error}: is not as `export` writes it") from None
        for claim in claims:
            self._add(origin, [claim], is_certain=not is_skipped(claim.key, gates, from_polar=True))


def _holds_results(file: Path) -> bool:
    if str(file) == "-" or not file.is_file():  # a pipe can be read only once
        return str(file) == "-"
    try:
        return bool(next(read_results(file)))
    except InputError:
        return False

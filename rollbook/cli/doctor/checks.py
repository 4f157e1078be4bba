"""What `rollbook doctor` looks at. Each examination stands alone, and uses a worker's own start-up code."""

import asyncio
import os
import socket
from collections.abc import Coroutine, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn, TypeVar
from urllib.parse import urlsplit

from rollbook.cli.common import run_async
from rollbook.cli.judging.pins_sources import Sources
from rollbook.consumers.judging.judge import Judge
from rollbook.engine.agents.choosing import checked_renderer, open_agents
from rollbook.engine.backends.checks import Check
from rollbook.engine.backends.examining import examine_model
from rollbook.engine.coding.commits import Commits
from rollbook.engine.pinning.vetting import ADVICE
from rollbook.engine.rewards import Grader
from rollbook.engine.robot.agent import try_robot
from rollbook.engine.sandbox.base import Furnishing, Sandbox, check
from rollbook.engine.sandbox.opening import configured_sandbox
from rollbook.engine.services.client import Service
from rollbook.engine.stage import Stage
from rollbook.engine.tokens.chat_tokenizer import ChatTokenizer
from rollbook.engine.tools.builtin import tools_of
from rollbook.engine.user_code.loop import DaemonThreads
from rollbook.infra.log.opening import open_log
from rollbook.pins.files import PinsFile
from rollbook.pins.unapproved import findings_for
from rollbook.retrieval.corpus.folder import Corpus
from rollbook.retrieval.git.source import GitHost
from rollbook.retrieval.search.decisions import read_decisions
from rollbook.retrieval.search.library import Library
from rollbook.schemas.config import Config
from rollbook.schemas.errors import ConfigurationError, SandboxError
from rollbook.schemas.sections.reward import parts_of
from rollbook.schemas.sections.service import KINEMATICS

T = TypeVar("T")
Checks = Iterator[Check]

CONNECT_SECONDS = 20


def _run(work: Coroutine[Any, Any, T]) -> T:
    async def without_waiting_for_threads() -> T:
        asyncio.get_running_loop().set_default_executor(DaemonThreads())
        return await work

    return run_async(without_waiting_for_threads())


class _NoSandbox:
    def open(self, furnishing: Furnishing) -> NoReturn:
        raise SandboxError("it cannot be tried until the sandbox works")


@dataclass
class Examinations:
    """Each method yields checks, or raises if its subject has failed. A check that needs no name has an empty one."""

    config: Config
    scratch: Path
    _tokenizer: ChatTokenizer | None = None
    _sandbox: Sandbox | None = None

    def home(self) -> Checks:
        home = self.config.home
        nearest = next(folder for folder in (home, *home.parents) if os.path.lexists(folder))
        if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
            raise ConfigurationError(f"{nearest} is not a folder that this user can write to")
        yield Check("", True, f"{home}{'' if nearest == home else ' will be made on first use'}")

    def broker(self) -> Checks:
        async def open_embedded() -> None:
            async with open_log(self.config):
                pass

        if self.config.kafka:
            from rollbook.cli.doctor.kafka import examine_kafka

            yield from _run(examine_kafka(self.config, self.config.kafka))
        elif (self.config.home / "log" / "log.sqlite").exists():
            _run(open_embedded())
            yield Check("", True, "the embedded log opens")
        else:
            yield Check("", True, "the embedded log will be made on first use")

    def tokenizer(self) -> Checks:
        if self.config.model:
            self._tokenizer = ChatTokenizer.configured(self.config)
            yield Check("", True, f"{self.config.model.tokenizer or self.config.model.name}, with a chat template")

    def model(self) -> Checks:
        yield from _run(examine_model(self.config, self._tokenizer))

    def template(self, name: str) -> Checks:
        if self._tokenizer is None:
            yield Check("", None, "not checked, for want of a tokeniser", "Correct the `model` section first")
            return
        config, agent = self.config, self.config.agents[name]
        try:
            if not agent.is_program:
                tools_of(config, name)
        except ConfigurationError:  # the agent's own check reports it
            config = config.model_copy(update={"agents": {name: agent.model_copy(update={"tools": ["read"]})}})
        renderer = checked_renderer(config, name, self._tokenizer)
        if agent.kind == "builtin" and not (agent.tools or agent.service):
            yield Check("", True, "renders the prompt; the agent has no tools")
        else:
            where = "by the template" if renderer.template_shows_tools else "in the system prompt"
            yield Check("", True, f"calls are in the {renderer.call_format} format, and tools are described {where}")

    def sandbox(self) -> Checks:
        settings = self.config.sandbox
        if not any(agent.runs_commands for agent in self.config.agents.values()):
            yield Check("", True, "not needed, since no agent or reward runs a command")
            return
        self._sandbox = _run(configured_sandbox(self.config, self.scratch))
        if settings.kind == "unsandboxed":
            _run(check(self._sandbox))
            detail = "unsandboxed: a model's commands can read later pages, answers and all else that this user can"
            yield Check("", None, detail, "Set `sandbox.kind` to bubblewrap, podman, docker or apptainer")
        elif settings.is_container and settings.image is None:
            yield Check("", None, f"{settings.kind} answers, but no image was tried", "Set `sandbox.image`")
        else:
            reach = f", which may reach {', '.join(settings.hosts)}" if settings.hosts else ""
            yield Check("", True, f"{settings.kind} runs a command{reach}")

    def agent(self, name: str) -> Checks:
        agent, sandbox = self.config.agents[name], self._sandbox or _NoSandbox()
        config = self.config.model_copy(update={"agents": {name: agent}})

        async def build() -> None:
            stage = Stage(config, Library(config), None, sandbox, sandbox, Commits(self.scratch))
            async with open_agents(config, stage):
                if agent.embodiment is not None:
                    await try_robot(config, name, sandbox)

        _run(build())
        yield Check("", True, f"{agent.kind}{', with ' if agent.tools else ''}{', '.join(agent.tools)}")

    def reward(self, name: str) -> Checks:
        Grader(self.config, name)
        parts = parts_of(self.config.agents[name].reward)
        for part in parts:
            if part.kind == "http" and not _is_listening(part.url):
                yield Check("", False, f"nothing answers at the `url` of {part.label}", "Start it, or correct `url`")
                return
        yield Check("", True, ", ".join(part.label for part in parts) or "none, so episodes are ungraded")

    def service(self, name: str) -> Checks:
        service = self.config.services[name]
        users = [
            each
            for each, agent in self.config.agents.items()
            if name in (agent.service, *agent.services) or (name == KINEMATICS and agent.embodiment)
        ]
        if not users:
            key = f"services: [{name}]" if service.code else f"service: {name}"
            yield Check("", None, "no agent uses it", f"Give an agent `{key}`")
            return
        if not service.url:
            yield Check("", True, f"is started with the policy, for {', '.join(users)}, and checked then")
            return
        Service(self.config, name)
        if _is_listening(service.url):
            yield Check("", True, f"takes connections, for {', '.join(users)}")
        else:
            yield Check("", False, "nothing answers at its `url`", f"Start it, or correct `services.{name}.url`")

    def corpus(self) -> Checks:
        if (corpus := Corpus.configured(self.config)) is None:
            yield Check(
                "", True, "none is configured" + ("" if self.config.git_host else ", so no task may name a case")
            )
            return
        survey = corpus.survey()
        if faults := survey.faults:
            more = f", and {len(faults) - 1:,} more" if len(faults) > 1 else ""
            yield Check("", False, f"{faults[0]}{more}", "`rollbook corpus validate` lists every fault")
        else:
            yield Check("", True, f"no faults in {corpus.root}; cases: {len(survey.contents.cases):,}")

    def git_host(self) -> Checks:
        if self.config.git_host:
            GitHost(self.config.git_host, self.scratch, self.config.file.parent).check()
            yield Check("", True, "it answers")

    def decisions(self) -> Checks:
        if self.config.decisions:
            yield Check("", True, f"{len(read_decisions(self.config.decisions)):,} in {self.config.decisions}")

    def search(self) -> Checks:
        config, has_cases = self.config, self.config.corpus or self.config.git_host
        if not any((agent.searches_case and has_cases) or agent.reads_decisions for agent in config.agents.values()):
            return
        library = Library(config.model_copy(update={"home": self.scratch, "decisions": None}))
        try:
            library.prepare()
        finally:
            library.close()
        if library.mode == (config.search.mode or "hybrid"):
            yield Check("", True, library.mode + ("" if library.mode == "lexical" else f", with {config.search.model}"))
        else:
            fix = "Install '.[embeddings]' and let it download, or set `search: {mode: lexical}`"
            yield Check("", None, f"lexical only, since {config.search.model} cannot be loaded", fix)

    def pins(self) -> Checks:
        config = self.config
        if (pins := PinsFile(config.pins).current()) is None:
            fix = "Run `rollbook pins approve`, and name its file under `pins`"
            yield Check("", None, "runs are unpinned: no prompt, tool or tokeniser is held to an approved one", fix)
            return
        sources = Sources(config, pins)
        try:
            sources.add_configuration()
        except ConfigurationError:  # which the check of its subject reports
            yield Check("", None, f"{config.pins} can be read, but was not compared", "Correct what has failed first")
            return
        if findings := findings_for(sources.certain(), pins, config.gates):
            yield Check("", False, "\n".join([f"the configuration fails {config.pins}:", *findings]), ADVICE)
        else:
            yield Check("", True, "\n".join([f"{config.pins} approves the configuration", *sources.notes]))

    def gates(self) -> Checks:
        if custom := self.config.gates.custom:
            Judge(self.config.model_copy(update={"pins": None}))
            yield Check("", True, ", ".join(custom))


def _is_listening(url: str) -> bool:
    """Nothing is sent, since a verifier may count or charge for a request."""
    parts = urlsplit(url)
    port = parts.port or (443 if parts.scheme == "https" else 80)
    with suppress(OSError, UnicodeError), socket.create_connection((parts.hostname, port), CONNECT_SECONDS):
        return True
    return False

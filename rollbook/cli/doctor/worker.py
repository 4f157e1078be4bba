"""What `rollbook doctor` looks at for a worker, with the worker's own start-up code."""

import socket
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NoReturn
from urllib.parse import urlsplit

from rollbook.cli.doctor import models
from rollbook.cli.doctor.examining import Checks, awaited, examined
from rollbook.cli.doctor.frozen import examine_frozen
from rollbook.engine.agents.choosing import checked_renderer, open_agents
from rollbook.engine.backends.checks import Check
from rollbook.engine.backends.examining import examine_model
from rollbook.engine.coding.commits import Commits
from rollbook.engine.rewards import Grader
from rollbook.engine.robot.agent import try_robot
from rollbook.engine.sandbox.base import Furnishing, Sandbox, check
from rollbook.engine.sandbox.opening import configured_sandbox
from rollbook.engine.services.client import Service
from rollbook.engine.stage import Stage
from rollbook.engine.tokens.chat_tokenizer import ChatTokenizer
from rollbook.engine.tools.builtin import tools_of
from rollbook.retrieval.git.source import GitHost
from rollbook.retrieval.search.decisions import read_decisions
from rollbook.retrieval.search.library import Library
from rollbook.schemas.config import Config
from rollbook.schemas.errors import ConfigurationError, SandboxError
from rollbook.schemas.sections.reward import parts_of
from rollbook.schemas.sections.service import KINEMATICS

CONNECT_SECONDS = 20


def workers_checks(config: Config, scratch: Path) -> Checks:
    look, examine = _Examinations(config, scratch), partial(examined, config)
    yield from examine("frozen agent", partial(examine_frozen, config), "See docs/how-to/freeze.md")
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
        yield from examine(f"model {name}", partial(models.examine_model, config, name), f"Correct `models.{name}`")
    for name in config.services:
        yield from examine(f"service {name}", partial(look.service, name), f"Correct `services.{name}`")
    yield from examine("git host", look.git_host, "Start it, or correct `git_host`; see docs/how-to/corpus.md")
    yield from examine("decisions", look.decisions, "Correct `decisions`, or its file; see docs/how-to/corpus.md")
    yield from examine("search", look.search, "Correct the `search` section. `mode: lexical` needs no model")


class _NoSandbox:
    def open(self, furnishing: Furnishing) -> NoReturn:
        raise SandboxError("it cannot be tried until the sandbox works")


@dataclass
class _Examinations:
    config: Config
    scratch: Path
    _tokenizer: ChatTokenizer | None = None
    _sandbox: Sandbox | None = None

    def tokenizer(self) -> Checks:
        if self.config.model:
            self._tokenizer = ChatTokenizer.configured(self.config)
            yield Check("", True, f"{self.config.model.tokenizer or self.config.model.name}, with a chat template")

    def model(self) -> Checks:
        yield from awaited(examine_model(self.config, self._tokenizer))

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
        self._sandbox = awaited(configured_sandbox(self.config, self.scratch))
        if settings.kind == "unsandboxed":
            awaited(check(self._sandbox))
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

        awaited(build())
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


def _is_listening(url: str) -> bool:
    """Nothing is sent, since a verifier may count or charge for a request."""
    parts = urlsplit(url)
    port = parts.port or (443 if parts.scheme == "https" else 80)
    with suppress(OSError, UnicodeError), socket.create_connection((parts.hostname, port), CONNECT_SECONDS):
        return True
    return False

"""An agent that is a program: it gets its task and a key to the gateway, and is judged by what the gateway saw."""

import json
import logging
import re
import shlex
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from itertools import takewhile
from typing import Any
from urllib.parse import urlsplit

from rollbook.engine.agents.base import Ending, conclude
from rollbook.engine.agents.programs.command import command_program
from rollbook.engine.agents.programs.echo import masked
from rollbook.engine.agents.programs.launch import Output, folder_in, launch, or_fail
from rollbook.engine.agents.programs.mini_swe import mini_swe_program
from rollbook.engine.agents.programs.pi import pi_program
from rollbook.engine.agents.programs.tool_calls import ToolCalls
from rollbook.engine.agents.toolbox import Toolbox
from rollbook.engine.dialects.door import Door
from rollbook.engine.gateway.conversation import Message, ToolSchema, as_chat, with_system_prompt
from rollbook.engine.gateway.gateway import Gateway
from rollbook.engine.sandbox.base import Furnishing, Room, Sandbox
from rollbook.engine.scope import UNTIL_STOPPED, Scope
from rollbook.schemas.config import Config
from rollbook.schemas.errors import AgentError, ConfigurationError, EpisodeFailure, InputError
from rollbook.schemas.sections.hosts import AllowList, Host

logger = logging.getLogger(__name__)

_PROGRAMS = {"command": command_program, "pi": pi_program, "mini-swe-agent": mini_swe_program}
_KEY_VARIABLES = ("ROLLBOOK_GATEWAY_KEY", "OPENAI_API_KEY", "ANTHROPIC_API_KEY")
_MODEL_VARIABLES = ("ROLLBOOK_MODEL", "OPENAI_MODEL", "ANTHROPIC_MODEL")
_MAX_VARIABLE_BYTES = 120_000  # with more than 128 KiB in one, Linux starts no program at all
_TRIAL_SECONDS = 300
_GO_ON = Message("user", "Continue.")  # the presets can start only from a user's message


class ProgramAgent:
    def __init__(self, config: Config, name: str, door: Door) -> None:
        self.config = config.agents[name]
        self._program = program = _PROGRAMS[self.config.kind](config, self.config)
        self._toolbox = Toolbox(config, name) if self.config.kind == "command" else None  # presets run their own
        self._door = door
        self._max_tokens = config.sampling.max_tokens
        self._is_confined = config.sandbox.kind != "unsandboxed"
        self._furnishing = Furnishing(sockets={"ROLLBOOK_GATEWAY_SOCKET": door.socket}, mounts=program.mounts)

    async def run(self, task: list[Message], gateway: Gateway, scope: Scope) -> Ending:
        if self.config.reads_decisions and scope.case is None:
            raise InputError(f"{self.config.kind} reaches the decisions over MCP, which serves only a task with a case")
        room = await scope.room(self._furnishing)
        reported: dict[str, Any] = {}

        def hear(report: dict[str, Any]) -> None:
            if self.config.kind != "command":
                reported.update(report)
                if gateway.last_answer is None and isinstance(settings := report.get("settings"), dict):
                    scope.agent_settings = {
                        "format": 1,
                        "kind": self.config.kind,
                        **masked(settings, self.config.options),
                    }

        async def work(key: str) -> str | None:
            variables = self._variables(key, gateway.model_name, gateway.context_window)
            output = Output(hear, [key, *self.config.environment.values()], is_confined=self._is_confined)
            scope.with_last_words = output.explain
            await self._launch(room, self._program.line, task, scope.roster, variables, UNTIL_STOPPED, output)
            if error := reported.get("error"):
                raise AgentError(output.explain(f"{self.config.kind} gave up: {error!r:.500}"))
            if gateway.last_answer is None:
                raise AgentError(output.explain("the program ended without an answer from the model"))
            submission = reported.get("submission")
            return (submission.strip() or _last_words(gateway)) if isinstance(submission, str) else None

        calls = self._toolbox and ToolCalls(self._toolbox, gateway, scope)
        async with calls.served() if calls else nullcontext():
            with self._door.admitting(gateway, calls.use if calls else None) as key:
                ending = await conclude(gateway, work(key))
        return replace(ending, reason="max_turns") if reported.get("ran_out") else ending

    async def try_out(self, sandbox: Sandbox) -> None:
        """Raises EpisodeFailure if every episode would."""
        variables = self._variables("none", "trial", 4096) | {"ROLLBOOK_TRIAL": "1"}
        trial = "".join(
            or_fail(f"[ -r {shlex.quote(str(path))} ]", f"the sandbox's user may not read {path}; see `chmod o+rX`")
            for path, source in self._program.mounts.items()
            if path == source
        )
        reported: dict[str, Any] = {}
        task, output = [Message("user", "Hello.")], Output(reported.update, [*self.config.environment.values()])
        async with sandbox.open(self._furnishing) as room:
            try:
                await self._launch(room, trial + self._program.trial, task, (), variables, _TRIAL_SECONDS, output)
            except AgentError as error:
                raise AgentError(
                    re.sub(r"^the program exited with status \d+", "it cannot start", str(error))
                ) from None
        if self.config.kind != "command" and "settings" not in reported:
            raise AgentError(output.explain(f"its program reports no settings, so it is not {self.config.kind}"))

    def _variables(self, key: str, model: str, context_window: int) -> dict[str, str]:
        sizes = {"ROLLBOOK_CONTEXT_WINDOW": str(context_window), "ROLLBOOK_MAX_TOKENS": str(self._max_tokens)}
        return dict.fromkeys(_KEY_VARIABLES, key) | dict.fromkeys(_MODEL_VARIABLES, model) | sizes

    async def _launch(
        self,
        room: Room,
        line: str,
        task: list[Message],
        tools: Sequence[ToolSchema],
        variables: dict[str, str],
        seconds: float,
        output: Output,
    ) -> None:
        messages = with_system_prompt(self.config.system_prompt, task)
        opening = list(takewhile(lambda message: message.role == "system", messages))
        system, rest = "\n\n".join(message.content for message in opening), messages[len(opening) :]
        if rest[-1].role == "tool" and self.config.kind != "command":
            rest.append(_GO_ON)
        prompt = rest[0].content if len(rest) == 1 else "\n\n".join(map(_as_text, rest))
        chat = list(map(as_chat, ([Message("system", system)] if system else []) + rest))
        files = {"messages.json": json.dumps(chat), "tools.json": json.dumps(tools), "prompt.txt": prompt}
        files |= {"system.txt": system, **self._program.files}
        variables = variables | {
            "ROLLBOOK_MESSAGES_FILE": f"{folder_in(room)}/messages.json",
            "ROLLBOOK_TOOLS_FILE": f"{folder_in(room)}/tools.json",
            "ROLLBOOK_PROMPT_FILE": f"{folder_in(room)}/prompt.txt",
        }
        for name, text in {"ROLLBOOK_PROMPT": prompt, "ROLLBOOK_SYSTEM_PROMPT": system}.items():
            if "\0" not in text and len(text.encode(errors="replace")) <= _MAX_VARIABLE_BYTES:
                variables[name] = text
            elif re.search(rf"\b{name}\b", line):
                raise InputError(f"the task is too long for ${name}, or has a NUL; read $ROLLBOOK_MESSAGES_FILE")
        await launch(
            room, line, files, variables | self._program.environment | self.config.environment, seconds, output
        )


def _as_text(message: Message) -> str:
    calls = [f"{call.name}({json.dumps(call.arguments, ensure_ascii=False)})" for call in message.calls]
    return f"{message.role}: " + "\n".join(filter(None, [message.content, *calls]))


def _last_words(gateway: Gateway) -> str:
    """mini-swe-agent is told to submit nothing but its signal, so its answer stands beside that call."""
    return gateway.last_answer.message.content.strip() if gateway.last_answer else ""


async def program_agent(config: Config, name: str, sandbox: Sandbox, door: Door) -> ProgramAgent:
    """Raises ConfigurationError unless the program starts in the sandbox."""
    try:
        agent = ProgramAgent(config, name, door)
        if config.sandbox.image or not config.sandbox.is_container:  # else only the tasks name images
            await agent.try_out(sandbox)
    except (ConfigurationError, EpisodeFailure, InputError) as error:
        raise ConfigurationError(f"{config.file}: agents.{name}: {error}") from None
    if _can_go_round_the_worker(config, name):
        logger.warning(
            "agents.%s: `sandbox.hosts` lets its program reach its service directly. Calls made so are outside the"
            " session that /verify grades, and can ask /verify itself. Take the host out: a program of kind command"
            " calls the tools at $OPENAI_BASE_URL/tool_calls",
            name,
        )
    return agent


def _can_go_round_the_worker(config: Config, name: str) -> bool:
    if service := config.agents[name].service:
        url = urlsplit(config.services[service].url)
        with suppress(ValueError):  # an address that no entry could spell
            port = url.port or (443 if url.scheme == "https" else 80)
            return AllowList(config.sandbox.hosts).allows(Host.read(url.netloc)._replace(port=port))
    return False

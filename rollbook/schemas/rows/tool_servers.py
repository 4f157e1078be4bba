"""Who serves the tools that a row brings: its agent's tool of that name, or its agent's service."""

from collections.abc import Iterable
from typing import Any

from rollbook.schemas.config import Config
from rollbook.schemas.errors import InputError, did_you_mean
from rollbook.schemas.sections.agent import AgentConfig
from rollbook.schemas.sections.service import fault_in_tool_name

RowTool = str | dict[str, Any]  # a name, or `{"type": "function", "function": {"name": ..., ...}}`


def name_of(tool: RowTool) -> str:
    return tool if isinstance(tool, str) else str(tool["function"]["name"])


def check_served(config: Config, name: str, tools: Iterable[RowTool]) -> None:
    """Raises InputError with the key and the cause. `name` is a configured agent's."""
    agent = config.agents[name]
    if agent.is_program and agent.kind != "command":
        raise InputError(
            f"tools: agent {name!r} is of kind {agent.kind}, which brings its own."
            " Give the row to an agent of kind builtin, command or module:Class"
        )
    own, seen = agent.tool_names, set[str]()
    for tool in tools:
        if (called := name_of(tool)) in seen:
            raise InputError(f"tools: two are named {called!r:.80}")
        seen.add(called)
        if called not in own and (cause := _way_to_serve(config, agent, tool)):
            listed = config.services[agent.service].tools if agent.service else None
            close = did_you_mean(called[:200], [each for each in (*own, *(listed or ())) if each != called])
            raise InputError(f"tools: agent {name!r} cannot serve {called!r:.80}{close}. {cause}")


def _way_to_serve(config: Config, agent: AgentConfig, tool: RowTool) -> str | None:
    """None if its service does. A program has no `tools` that could be added to."""
    own = "Take it out of the row" if agent.is_program else "Give it a tool of that name"
    if (service := agent.service) is None:
        return "Give it a `service` that has it" if agent.is_program else f"{own}, or a `service` that has one"
    if fault := fault_in_tool_name(name_of(tool)):
        return f"{own}, since {fault}"
    if (listed := config.services[service].tools) is not None and name_of(tool) not in listed:
        return f"{own}, or add it to `services.{service}.tools`"
    if isinstance(tool, str):
        return f"{own}, or give the row the tool's schema, which a service does not tell"
    return None

"""Who serves the tools that a row brings: its agent's tool of that name, or its agent's service."""

from collections.abc import Iterable
from typing import Any

from rollbook.schemas.config import Config
from rollbook.schemas.errors import InputError, did_you_mean

RowTool = str | dict[str, Any]  # a name, or `{"type": "function", "function": {"name": ..., ...}}`


def name_of(tool: RowTool) -> str:
    return tool if isinstance(tool, str) else str(tool["function"]["name"])


def check_served(config: Config, name: str, tools: Iterable[RowTool]) -> None:
    """Raises InputError with the key and the cause. `name` is a configured agent's."""
    agent = config.agents[name]
    if agent.is_program:
        raise InputError(f"tools: agent {name!r} is of kind {agent.kind}, which cannot be given a row's tools")
    service = config.services[agent.service] if agent.service else None
    for tool in tools:
        called = name_of(tool)
        by_service = service and not isinstance(tool, str) and (service.tools is None or called in service.tools)
        if called not in agent.tool_names and not by_service:
            raise InputError(
                f"tools: agent {name!r} cannot serve {called!r}{did_you_mean(called, agent.tool_names)}."
                " Give it a tool of that name, or a `service` that has one"
            )

"""The routing table, which says what agent a row gets. Contract tests hold it."""

from collections.abc import Collection, Mapping
from typing import Annotated, Literal, NamedTuple

from pydantic import BeforeValidator

from rollbook.schemas.errors import InputError

DEFAULT = "_default"

Rule = Literal["map", "default", "row"]  # the map's entry for the row's agent, its `_default`, or the row's own


class Route(NamedTuple):
    asked: str | None
    agent: str
    rule: Rule


def route_of(asked: str | None, agent_map: Mapping[str, str], agents: Collection[str] = ()) -> Route | None:
    """The first hit wins, and is not looked up again. The only one of `agents` is a default for rows that name none."""
    if asked is not None and asked != DEFAULT and asked in agent_map:
        return Route(asked, agent_map[asked], "map")
    if DEFAULT in agent_map:
        return Route(asked, agent_map[DEFAULT], "default")
    if asked is None and len(agents) == 1:
        return Route(None, min(agents), "default")
    return None if asked is None else Route(asked, asked, "row")


def _names(agent_map: object) -> dict[str, str]:
    if not isinstance(agent_map, Mapping):
        raise ValueError(f"should map rows' agents to yours, as in {{theirs: reader}}, not {agent_map!r:.60}")
    for name in (*agent_map, *agent_map.values()):
        if type(name) not in (str, int) or not str(name).strip() or not str(name).isprintable():
            raise ValueError(f"should hold names of agents, not {name!r:.60}")
    return {str(old): str(new) for old, new in agent_map.items()}


AgentMap = Annotated[dict[str, str], BeforeValidator(_names)]


def merged_map(configured: Mapping[str, str], given: Mapping[str, str] | None, agent: str | None) -> dict[str, str]:
    """Entries that are `given` go before the configured ones, and `agent` is `_default`."""
    try:
        merged = {**configured, **_names({} if given is None else given)}
        default = {} if agent is None else _names({DEFAULT: agent})
    except ValueError as error:
        raise InputError(f"agent_map: {error}") from None
    if default and merged.get(DEFAULT, default[DEFAULT]) != default[DEFAULT]:
        raise InputError(
            f"--agent {agent} means `{DEFAULT}: {agent}`, but agent_map has `{DEFAULT}: {merged[DEFAULT]}`."
            f" Give one of them, or replace a configured one with --agent-map {DEFAULT}={agent}"
        )
    return merged | default

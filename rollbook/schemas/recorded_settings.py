"""The settings that a run records when it is opened. Nothing may be sampled for it under others."""

import json
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any

from rollbook.schemas.config import Config
from rollbook.schemas.files.text import object_in
from rollbook.schemas.sections.agent import OPTIONAL
from rollbook.schemas.sections.model import EXTRAS


def record_of(config: Config, corpus_hash: str | None = None) -> str:
    """As JSON, without paths or addresses: they differ between machines, and may hold secrets."""
    record: dict[str, object] = {}
    if config.model is not None:  # else a trainer's or a scheduler's own file, which leaves all this to the workers
        record["model"] = config.model.recorded()
        record["sampling"] = config.sampling.model_dump(mode="json")
        record["agents"] = {name: _agent_record(config, name) for name in config.agents}
        record["sandbox"] = config.sandbox.model_dump(mode="json", exclude={"options"})
        record["search"] = {"mode": config.search.mode or "hybrid", "model": config.search.model}
        record["from_git_host"] = config.git_host is not None
        record |= {"agent_identity": config.identity} if config.identity else {}
    # The hash is not compared, since a corpus may grow. Each task holds the part that it sees to its own fingerprint.
    return json.dumps(record | ({"corpus_hash": corpus_hash} if corpus_hash else {}), separators=(",", ":"))


def _agent_record(config: Config, name: str) -> dict[str, object]:
    """With the other models that it calls, as text, so that an option which is added is a change."""
    models = {key: json.dumps(settings, sort_keys=True) for key, settings in config.models_of(name).items()}
    return config.agents[name].recorded() | ({"models": models} if models else {})


@lru_cache(128)
def searches_lexically(recorded_json: str) -> bool:
    """Whether the run was opened by a release that had no other search, so that it ends as it began."""
    recorded = json.loads(recorded_json)
    return "model" in recorded and "search" not in recorded


@lru_cache(128)
def calls_in_hermes(recorded_json: str, agent: str) -> bool:
    """`hermes` was once the default. A run that recorded it ends as it began, though the agent now says `auto`."""
    return bool(json.loads(recorded_json).get("agents", {}).get(agent, {}).get("tool_format") == "hermes")


def rewards_turns(recorded_json: str) -> bool:
    """Whether any of the run's agents has an environment, or a reward for each turn."""
    match object_in(recorded_json):
        case {"agents": dict(agents)}:
            return any(map(_rewards_turns, agents.values()))
    return False


def _rewards_turns(agent: object) -> bool:
    match agent:
        case {"env": str()}:
            return True
        case {"reward": list(parts)}:
            return any(isinstance(part, dict) and part.get("per") == "turn" for part in parts)
    return False


def changes_since(recorded_json: str, config: Config, agents: set[str]) -> list[str]:
    """How `config` would run these agents differently from the record."""
    try:
        recorded = dict(json.loads(recorded_json))
    except (ValueError, TypeError):
        return ["its recorded settings cannot be read"]
    now = json.loads(record_of(config))
    now["agents"] = {name: agent for name, agent in now.get("agents", {}).items() if name in agents}
    for name, agent in now["agents"].items():
        if agent["tool_format"] == "auto" and calls_in_hermes(recorded_json, name):
            agent["tool_format"] = "hermes"
        _spell_out(recorded.get("agents", {}).get(name), agent, ("service", *OPTIONAL), None)
    _spell_out(recorded.get("sampling"), now.get("sampling"), EXTRAS, "off")
    _spell_out(recorded.get("sandbox"), now.get("sandbox"), ["hosts"], [])
    if "model" in recorded and "model" in now:
        _spell_out(recorded, now, ["agent_identity"], "not frozen")
    return [*differences(recorded, now), *(f"there is no agent {name!r}" for name in sorted(agents - {*config.agents}))]


def _spell_out(before: object, now: object, keys: Iterable[str], unset: object) -> None:
    """For settings that are recorded only when they are set, so that setting one counts as a change."""
    if isinstance(before, dict) and isinstance(now, dict):
        for key in keys:
            before.setdefault(key, unset)
            now.setdefault(key, unset)


def differences(before: Any, now: Any, path: str = "") -> Iterator[str]:
    """Over the keys that both have, so that a newer release's setting is no change."""
    if isinstance(before, dict) and isinstance(now, dict):
        for key in sorted(before.keys() & now.keys()):
            yield from differences(before[key], now[key], f"{path}.{key}".lstrip("."))
    elif before != now:
        yield f"{path} was {before!r:.80}, is now {now!r:.80}"

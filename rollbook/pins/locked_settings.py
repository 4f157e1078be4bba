"""The part of a lock that the configuration alone tells. The recipe is a stored format.

The keys that are listed here always count, so that a later release may change their defaults. Any other counts only
when it is not at its default, so that a later release may add keys.
"""

from collections.abc import Collection, Mapping
from typing import Any

from rollbook.pins.free_options import sort_options
from rollbook.pins.hashes import text_hash
from rollbook.pins.lock import Lock, differences, entry, hashed, identity_of
from rollbook.schemas.config import Config
from rollbook.schemas.errors import ConfigurationError
from rollbook.schemas.frozen_agent import FrozenAgent
from rollbook.schemas.sections.agent import AgentConfig
from rollbook.schemas.sections.base import Section, names_code
from rollbook.schemas.sections.model import OF_THE_DEPLOYMENT
from rollbook.schemas.sections.reward import parts_of
from rollbook.schemas.sections.service import KINEMATICS

_LIMITS = ("command_timeout", "max_output_bytes", "max_memory_bytes", "max_processes", "max_disk_bytes")
ALWAYS = {
    "agent": ("kind", "max_turns", "timeout"),
    "sampling": ("temperature", "top_p", "max_tokens"),
    "sandbox": (*_LIMITS, "max_artifact_bytes"),
    "service": ("role",),
}
# Each belongs to a deployment, or is in the lock by what it resolves to.
_NEVER = {
    "agent": (
        *("on_interruption", "unsafe_to_repeat", "poll_seconds", "observation_timeout", "program", "search_hits"),
        *("tool_format", "system_prompt", "reward", "options", "environment", "mounts", "files", "embodiment"),
        *("env", "user"),
    ),
    "model": (*OF_THE_DEPLOYMENT, "name", "weights", "tokenizer", "backend", "options"),
    "env": ("options", "timeout", "isolated"),
    "models": ("url", "api_key_env", "timeout", "options"),
    "sandbox": ("kind", "options"),
    "gates": ("timeout", "polar"),
    "service": ("url", "timeout", "token_env", "gpu_memory", "mode", "python", "start_timeout", "weights", "options"),
}
_SECTIONS = ("agent.", "model.", "models.", "sampling.", "sandbox.", "search.", "gates.", "services.")


def searches(agent: AgentConfig) -> bool:
    return agent.searches_case or agent.reads_decisions


def services_used(agent: AgentConfig) -> list[str]:
    """The kinematics are the embodiment's, and their entry only says where they run."""
    return [name for name in dict.fromkeys([agent.service, *agent.services]) if name not in (None, KINEMATICS) and name]


def chosen(section: Section, always: Collection[str] = (), never: Collection[str] = ()) -> dict[str, Any]:
    """Those of its settings that are not at their defaults, and the ones in `always`."""
    given = section.model_dump(mode="json", exclude={*never}, exclude_defaults=True)
    return section.model_dump(mode="json", include={*always, *given})


def settings_lock(config: Config, name: str) -> Lock:
    agent, model = config.agents[name], config.model
    assert model is not None
    parts = _counted("agent", agent) | _counted("model", model) | _counted("sampling", config.sampling)
    parts |= _counted("sandbox", config.sandbox) | _counted("gates", config.gates)
    parts |= _options("agent.options", agent.options, on_host=not agent.is_program)
    parts |= _options("agent.environment", agent.environment, on_host=False)
    parts["agent.reward"] = [chosen(part, never=("url", "token_env", "timeout")) for part in parts_of(agent.reward)]
    if names_code(model.backend):
        parts |= {"model.backend": model.backend} | _options("model.options", model.options)
    if agent.env:
        parts |= _counted("env", agent.env, "agent.env") | _options("agent.env.options", agent.env.options)
    if agent.user:
        parts |= _counted("user", agent.user, "agent.user")
    for _, each in agent.other_models:
        parts |= _counted("models", config.models[each], f"models.{each}")
        parts |= _options(f"models.{each}.options", config.models[each].options)
    if searches(agent):
        parts |= {"agent.search_hits": agent.search_hits, "search.mode": config.search.mode or "hybrid"}
    for each in services_used(agent):
        parts |= _counted("service", service := config.services[each], f"services.{each}")
        parts |= _options(f"services.{each}.options", service.options)
    prompt = {} if agent.system_prompt is None else {"agent.system_prompt": hashed(text_hash(agent.system_prompt))}
    return {part: entry(value) for part, value in parts.items()} | prompt


def _counted(kind: str, section: Section, prefix: str | None = None) -> dict[str, object]:
    settings = chosen(section, ALWAYS.get(kind, ()), _NEVER.get(kind, ()))
    return {f"{prefix or kind}.{key}": value for key, value in settings.items()}


def _options(key: str, options: Mapping[str, object], on_host: bool = True) -> dict[str, object]:
    return {f"{key}.{name}": value for name, value in sort_options({**options}, key, on_host=on_host).counted.items()}


class NotTheFrozenAgent(ConfigurationError):
    def __init__(self, config: Config, changes: list[str]) -> None:
        self.changes = changes
        weights = ("model.weights: ", *(f"services.{name}.weights: " for name in config.services))
        self.has_other_weights = any(change.startswith(weights) for change in changes)
        listed = "".join(f"    {change}\n" for change in changes)
        super().__init__(
            f"{config.file}: this is not the agent that {config.frozen} froze, so nothing is run:\n{listed}"
            "Undo that, or make it a new agent with `rollbook freeze`, in a configuration without `frozen`"
        )


def edits_of(frozen: FrozenAgent) -> list[str]:
    is_whole = identity_of(frozen.lock) == frozen.identity
    return [] if is_whole else ["identity: is not the hash of `lock`, so one of the two has been edited"]


def require_frozen_settings(config: Config) -> None:
    """Raises NotTheFrozenAgent. It reads no file, so a machine that only submits needs none of the agent's."""
    if (frozen := config.frozen_agent) is None:
        return
    of_files = {"model.name", "model.weights", "search.model"}
    of_files |= {f"services.{name}.weights" for name in frozen.settings.get("services", {})}
    before = {part: value for part, value in frozen.lock.items() if part.startswith(_SECTIONS) and part not in of_files}
    if changes := [*edits_of(frozen), *differences(before, settings_lock(config, frozen.name))]:
        raise NotTheFrozenAgent(config, changes)

"""One agent's settings as a partial configuration that holds nothing of this machine."""

import os
from pathlib import Path
from typing import Any

from rollbook.pins.free_options import sort_options
from rollbook.pins.locked_settings import ALWAYS, chosen, searches, services_used
from rollbook.schemas.config import Config
from rollbook.schemas.files.paths import expanded
from rollbook.schemas.sections.model import OF_THE_DEPLOYMENT
from rollbook.schemas.sections.reward import parts_of
from rollbook.schemas.sections.service import KINEMATICS

Settings = dict[str, Any]


def inside(root: Path, path: str | Path) -> Path | None:
    """The path from `root`, unless it lies elsewhere."""
    root = Path(os.path.normpath(root))
    whole = Path(os.path.normpath(root / expanded(path)))
    return whole.relative_to(root) if whole.is_relative_to(root) else None


class Portable:
    def __init__(self, config: Config, name: str) -> None:
        self._config, self._root = config, config.agent_folder
        self.left_out: list[str] = []  # the keys that a project which uses the agent has to set
        agent = config.agents[name]
        sandbox = chosen(config.sandbox, ALWAYS["sandbox"], never=("kind", "options", "hosts"))
        services = {each: self._service(each) for each in services_used(agent)}
        services |= {KINEMATICS: {}} if KINEMATICS in agent.services else {}
        settings = {
            "model": self._model(),
            "sampling": chosen(config.sampling, ALWAYS["sampling"]),
            "models": {each: self._other_model(each) for each in config.models_of(name)},
            "agents": {name: self._agent(name)},
            "services": services,
            "sandbox": ({"kind": config.sandbox.kind} if config.sandbox.is_container else {}) | sandbox,
            "search": self._search() if searches(agent) else None,
            "gates": chosen(config.gates, never=("polar",)),
            "pins": config.pins and os.path.relpath(config.pins, self._root),
        }
        self.settings: Settings = {key: section for key, section in settings.items() if section}
        self.left_out += ["decisions"] * agent.reads_decisions + ["sandbox.hosts"] * bool(config.sandbox.hosts)

    def _model(self) -> Settings:
        model = self._config.model
        assert model is not None
        settings = chosen(model, ("backend",), never=OF_THE_DEPLOYMENT)
        settings["name"] = self._relative(model.name) or Path(model.name).name
        if self._relative(model.name) is None and model.weights is None:
            self.left_out.append("model.weights")
        self._move(settings, "model", "weights", "tokenizer")
        self._sort(settings, "model", "options")
        return settings

    def _agent(self, name: str) -> Settings:
        agent, key = self._config.agents[name], f"agents.{name}"
        # What was given fits the agent's kind, where some defaults would be refused.
        always = {*ALWAYS["agent"], "tool_format", "mcp", *agent.model_fields_set} - {"reward"}
        always |= {"search_hits"} if searches(agent) and not agent.is_program else set()
        settings = chosen(agent, always, never=("reward",))
        self._move(settings, key, "program", "mounts", "files")
        self._sort(settings, key, "options", on_host=not agent.is_program)
        self._sort(settings, key, "environment", on_host=False)
        if agent.env:
            settings["env"] = chosen(agent.env)
            self._sort(settings["env"], f"{key}.env", "options")
        if agent.embodiment and expanded(agent.embodiment).is_absolute():
            settings["embodiment"] = os.path.relpath(expanded(agent.embodiment), self._root)
        rewards = [chosen(part, never=("url", "token_env")) for part in parts_of(agent.reward)]
        self.left_out += [f"{key}.reward"] * any(part.url for part in parts_of(agent.reward))
        return settings | {"reward": rewards[0] if len(rewards) == 1 else rewards or None}

    def _other_model(self, name: str) -> Settings:
        settings = chosen(self._config.models[name], never=("url", "api_key_env"))
        self.left_out.append(f"models.{name}.url")
        self._sort(settings, f"models.{name}", "options")
        return settings

    def _service(self, name: str) -> Settings:
        service, key = self._config.services[name], f"services.{name}"
        settings = chosen(service, ALWAYS["service"], never=("url", "token_env", "mode", "python"))
        self.left_out += [f"{key}.url"] * (service.code is None)
        self._move(settings, key, "weights")
        self._sort(settings, key, "options")
        return settings

    def _search(self) -> Settings:
        search = self._config.search
        settings = {"mode": search.mode or "hybrid"} | ({} if search.mode == "lexical" else {"model": search.model})
        self._move(settings, "search", "model")
        return settings

    def _relative(self, place: str) -> str | None:
        """A name, or a relative path, is that already."""
        if not expanded(place).is_absolute():
            return place
        return None if (path := inside(self._root, place)) is None else str(path)

    def _move(self, settings: Settings, section: str, *keys: str) -> None:
        for key in keys:
            if not (given := settings.pop(key, None)):
                continue
            places = [*map(self._relative, given if isinstance(given, list) else [given])]
            self.left_out += [f"{section}.{key}"] * (None in places)
            if kept := [*filter(None, places)]:
                settings[key] = kept if isinstance(given, list) else kept[0]

    def _sort(self, settings: Settings, section: str, key: str, on_host: bool = True) -> None:
        options = sort_options(settings.pop(key, {}), f"{section}.{key}", on_host=on_host)
        self.left_out += options.left_out
        settings |= {key: options.stored} if options.stored else {}

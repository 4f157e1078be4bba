"""Lays a project's own settings over those of the frozen agent that it names. Both are still plain documents."""

import copy
import os
from pathlib import Path
from typing import Any

from rollbook.schemas.files.paths import expanded, is_folder
from rollbook.schemas.frozen_agent import FrozenAgent
from rollbook.schemas.sections.base import names_code

Document = dict[str, Any]


def laid_over(frozen: FrozenAgent, root: Path, own: Document, folder: Path) -> Document:
    """The frozen agent's paths start at `root`, and those in `own` at `folder`. What is malformed stays so."""
    base, own = copy.deepcopy(frozen.settings), copy.deepcopy(own)
    if "pins" in base:
        base["pins"] = str(root / base["pins"])
    if isinstance(weights := base["model"].get("weights"), str) and not is_folder(root / weights):
        del base["model"]["weights"]  # they do not travel with the agent, and may be on the hub or behind a URL
    if isinstance(agents := own.get("agents"), dict):
        own["agents"] = {name: agent for name, agent in agents.items() if name == frozen.name}
    if isinstance(services := own.get("services"), dict):  # a heading whose lines are all comments
        own["services"] = {name: service for name, service in services.items() if service is not None}
    if root != folder:
        _rebase(own, folder, root)
    merged: Document = _merged(base, own)
    if isinstance(model := merged["model"], dict):
        _choose_backend(model, is_chosen="backend" in _section(own, "model"))
    return merged


def own_model_folders(own: Document, folder: Path) -> dict[str, Path]:
    """By the names that the project gives them. A run records those, so they cannot be made absolute."""
    model = _section(own, "model")
    names = [model.get("name"), model.get("tokenizer"), _section(own, "search").get("model")]
    return {name: folder / expanded(name) for name in names if isinstance(name, str) and "\0" not in name}


def _section(document: Document, key: str) -> Document:
    return section if isinstance(section := document.get(key), dict) else {}


def _merged(base: Any, own: Any, depth: int = 0) -> Any:
    if not isinstance(base, dict):
        return own
    if own is None and depth < 3:  # a section whose lines are all comments
        return base
    if not isinstance(own, dict):
        return own
    merged = base | {key: _merged(base.get(key), value, depth + 1) for key, value in own.items()}
    if depth == 2 and isinstance(reward := own.get("reward"), dict) and "kind" in reward:
        merged["reward"] = reward  # the settings of one kind do not fit another
    return merged


def _choose_backend(model: Document, is_chosen: bool) -> None:
    if not is_chosen and not names_code(str(model.get("backend"))) and (model.get("urls") or model.get("launch")):
        model["backend"] = "vllm"
    if model.get("backend") == "vllm" and not model.get("urls"):
        model.setdefault("launch", True)


def _rebase(own: Document, folder: Path, root: Path) -> None:
    def moved(value: object, is_path: bool) -> object:
        """Unless `is_path`, it may be a name: on the hub, on the PATH, or of a built-in embodiment."""
        if isinstance(value, list):
            return [moved(each, is_path) for each in value]
        if not isinstance(value, str) or not value or "\0" in value:
            return value
        path = Path(os.path.normpath(folder / expanded(value)))
        if not (is_path or value.startswith(".") or os.path.exists(path)):  # noqa: PTH110  It never raises.
            return value
        return str(path.relative_to(root) if path.is_relative_to(root) and os.path.exists(path) else path)  # noqa: PTH110

    places: list[tuple[Any, tuple[str, ...], bool]] = [(_section(own, "model"), ("weights",), True)]
    for agent in _section(own, "agents").values():
        places += [(agent, ("program", "mounts", "files"), True), (agent, ("embodiment",), False)]
    places += [(service, ("weights", "python"), False) for service in _section(own, "services").values()]
    for section, keys, is_path in places:
        if isinstance(section, dict):
            section.update({key: moved(section[key], is_path) for key in keys if key in section})

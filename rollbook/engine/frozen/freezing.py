"""Freezes one of a configuration's agents."""

import logging
from dataclasses import dataclass
from pathlib import Path

from rollbook.engine.frozen.build import this_build
from rollbook.engine.frozen.git_state import GitState, state_of
from rollbook.engine.frozen.portable import Portable, inside
from rollbook.engine.frozen.resolving import MODEL, Resolved
from rollbook.engine.frozen.weights import Weights
from rollbook.pins.lock import identity_of
from rollbook.pins.locked_settings import NotTheFrozenAgent
from rollbook.schemas.config import Config
from rollbook.schemas.errors import ConfigurationError, did_you_mean
from rollbook.schemas.frozen_agent import DEFAULT_NAME, FrozenAgent

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Freezing:
    frozen: FrozenAgent  # for a file in the agent's folder
    files: list[Path]  # from there: all that it needs but weights, the tokeniser and the embodiment's files
    folders: list[Path]  # those that count whole, so that a new file in one makes another agent
    weights: dict[str, Weights]  # by "model", or a service's name


def no_such_agent(config: Config, name: str) -> str:
    return f"{config.file} has no agent {name!r:.60}{did_you_mean(name, config.agents)}"


def tree_of(config: Config, *outputs: Path) -> GitState:
    """What Rollbook itself writes there, `outputs` included, does not make the agent's folder dirty."""
    return state_of(config.agent_folder, [config.home, Path(DEFAULT_NAME), *outputs])


def freeze(config: Config, name: str, tree: GitState | None = None) -> Freezing:
    """Raises ConfigurationError."""
    if name not in config.agents:
        raise ConfigurationError(no_such_agent(config, name))
    resolved = Resolved(config, name).with_weights()
    if resolved.changes:
        raise NotTheFrozenAgent(config, resolved.changes)
    if config.frozen_agent:
        frozen = config.frozen_agent.model_copy(update={"root": "."})
    else:
        frozen = _document(config, name, resolved, tree or tree_of(config))
    pins = inside(config.agent_folder, config.pins) if config.pins else None
    files = sorted({*resolved.code.files, *filter(None, [pins])})
    return Freezing(frozen, files, resolved.code.folders, resolved.weights)


def _document(config: Config, name: str, resolved: Resolved, git: GitState) -> FrozenAgent:
    portable = Portable(config, name)
    if resolved.weights[MODEL].hash is None:
        logger.warning(
            "The model is known only by its name, so the identity does not cover its weights."
            " Name a folder of them as `model.weights`."
        )
    if portable.left_out:
        logger.warning("Left out, for the project that uses the agent to set: %s", ", ".join(portable.left_out))
    return FrozenAgent(
        name=name,
        identity=identity_of(resolved.lock),
        root=".",
        settings=portable.settings,
        left_out=portable.left_out,
        lock=resolved.lock,
        revisions=resolved.revisions,
        commit=git.commit,
        dirty=bool(git.changes),
        rollbook=this_build(),
    )

"""Holds a configuration to its frozen agent, before anything of it is loaded."""

import logging

from rollbook.engine.frozen.build import this_build
from rollbook.engine.frozen.resolving import MODEL, Resolved
from rollbook.engine.user_code.plugins import UserCode
from rollbook.pins.locked_settings import NotTheFrozenAgent
from rollbook.schemas.config import Config
from rollbook.schemas.frozen_agent import FrozenAgent

logger = logging.getLogger(__name__)


def thawed(config: Config, *, loads_model: bool = True) -> Config:
    """The configuration with its weights located, or as it is if it has no frozen agent. Raises ConfigurationError.

    Without `loads_model`, the language model's weights are not fetched.
    """
    if (frozen := config.frozen_agent) is None or config.is_verified:
        return config
    resolved = Resolved(config, frozen.name).with_weights(fetches_model=loads_model, fetches_services=True)
    return _verified(config, frozen, resolved, loads_model)


async def thawed_in_loop(config: Config) -> Config:
    """The same for a worker. Its tools are imported on this thread, and the loop goes on while weights are hashed."""
    if (frozen := config.frozen_agent) is None or config.is_verified:
        return config
    resolved = Resolved(config, frozen.name)
    await UserCode(resolved.with_weights)(fetches_model=True, fetches_services=True)  # so a stop need not wait for it
    return _verified(config, frozen, resolved, loads_model=True)


def _verified(config: Config, frozen: FrozenAgent, resolved: Resolved, loads_model: bool) -> Config:
    if resolved.changes:
        raise NotTheFrozenAgent(config, resolved.changes)
    for doubt in doubts(frozen, resolved, besides=() if loads_model else (MODEL,)):
        logger.warning("%s: %s.", config.frozen, doubt)
    assert config.model is not None
    found = {part: {"weights": str(each.path)} for part, each in resolved.weights.items() if each.path}
    model = config.model.model_copy(update=found.pop(MODEL, None))
    services = {name: service.model_copy(update=found.get(name)) for name, service in config.services.items()}
    located = config.model_copy(update={"model": model, "services": services})
    return located.as_verified() if loads_model else located


def doubts(frozen: FrozenAgent, resolved: Resolved, besides: tuple[str, ...] = ()) -> list[str]:
    """What may differ although the identity is the same."""
    said = []
    parts = [part for part, each in resolved.weights.items() if not each.is_checked and part not in besides]
    if unchecked := ["the model" if part == MODEL else f"the service {part}" for part in parts]:
        said.append(f"the weights of {' and '.join(unchecked)} are unchecked, since there is no copy here to compare")
    if (then := frozen.rollbook) != (now := this_build()):
        said.append(
            f"it was frozen by Rollbook {then.version:.40} ({then.fingerprint:.12}),"
            f" and this is {now.version} ({now.fingerprint:.12})"
        )
    return said

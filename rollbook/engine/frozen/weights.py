"""Finds the weights of a model or a service, in a folder, on the hub or only behind a URL, and hashes them."""

import logging
from dataclasses import dataclass
from pathlib import Path

from rollbook.engine.frozen import weight_files
from rollbook.engine.frozen.hub import HubError, NotOnTheHub, Repository, has_an_owner
from rollbook.engine.frozen.weight_files import Choose, content_hash, hash_over, names_in, of_a_model, of_a_service
from rollbook.schemas.config import Config
from rollbook.schemas.errors import ConfigurationError
from rollbook.schemas.files.paths import expanded, is_file, is_folder

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Weights:
    hash: str | None = None  # None if nothing but a server's name for them is known
    source: str | None = None  # their name on the hub
    revision: str | None = None
    path: Path | None = None
    is_checked: bool = True  # whether a worker compares them with a frozen agent's hash


def model_weights(config: Config, *, fetches: bool) -> Weights:
    """With `fetches`, a frozen agent's are downloaded if this machine is to load them."""
    model, frozen = config.model, config.frozen_agent
    assert model is not None
    folder = Path(config.model_source)
    path = folder if folder.is_absolute() and is_folder(folder) else None
    loads = model.backend_kind.holds_weights or model.launch is not None
    if frozen is None:
        if path is None:
            return _of_a_name(config, must_be_there=loads or model.tokenizer is None)
        if (found := content_hash(path, of_a_model)) is None and (loads or model.weights):
            raise ConfigurationError(f"model: {path} holds no weights, such as model.safetensors")
        return Weights(found, path=path if found else None)
    if (locked := frozen.lock.get("model.weights")) is None:
        return Weights(is_checked=False)
    name = frozen.settings["model"].get("name")
    source, revision = _origin(config, name)
    if path and ((found := content_hash(path, of_a_model)) or loads or model.weights):
        return Weights(found, source, revision, path)
    if loads and fetches:
        if model.name not in frozen.revisions and (model.name == name or not has_an_owner(model.name)):
            raise ConfigurationError("model.weights: the frozen agent's weights are not here; name a folder of them")
        return _fetched(Repository(model.name, frozen.revisions.get(model.name)), locked, is_model=True)
    if model.name != name and not path and (other := _of_a_name(config, must_be_there=False)).hash:
        return other
    return Weights(locked, source, revision, is_checked=loads and revision is not None)


def service_weights(config: Config, name: str, *, fetches: bool) -> Weights | None:
    """None if it has none."""
    service, frozen, key = config.services[name], config.frozen_agent, f"services.{name}.weights"
    locked = frozen.lock.get(key) if frozen else None
    settings = frozen.settings.get("services", {}).get(name) if frozen else None
    before = settings.get("weights") if isinstance(settings, dict) else None
    source, revision = _origin(config, before)
    if (given := service.weights) is None and locked is None:
        return None
    if given and (is_folder(path := config.agent_folder / expanded(given)) or is_file(path)):
        if (found := content_hash(path, of_a_service)) is None:
            raise ConfigurationError(f"{key}: {path} is empty")
        return Weights(found, source, revision, path)
    on_hub, _, wanted = (given or "").partition("@")
    is_on_hub = source is not None if given == before else has_an_owner(on_hub)
    if locked and (service.url or not fetches) and (given == before or not is_on_hub):
        return Weights(locked, source, revision, is_checked=not service.url and revision is not None)
    if not (given and is_on_hub):
        missing = f"there is no file or folder {config.agent_folder / expanded(given)}" if given else "are not here"
        raise ConfigurationError(f"{key}: {missing}; name the weights' folder, or their OWNER/NAME on the hub")
    try:
        repository = Repository(on_hub, (frozen.revisions.get(on_hub) if frozen else None) or wanted)
        if locked and fetches and not service.url:
            return _fetched(repository, locked, is_model=False)
        return _listed(repository, of_a_service)
    except HubError as error:
        raise ConfigurationError(f"{key}: {error}") from None


def _origin(config: Config, name: object) -> tuple[str | None, str | None]:
    revisions = config.frozen_agent.revisions if config.frozen_agent else {}
    on_hub = str(name).partition("@")[0]
    return (on_hub, revisions[on_hub]) if on_hub in revisions else (None, None)


def _of_a_name(config: Config, must_be_there: bool) -> Weights:
    """A server may call its model anything, and the hub is asked only for what looks like a name of its own."""
    assert config.model is not None
    if not (must_be_there or has_an_owner(config.model.name)):
        return Weights()
    try:
        repository = Repository(config.model.name)
    except NotOnTheHub:
        if must_be_there:
            raise
        return Weights()
    try:
        return _listed(repository, of_a_model)
    except HubError:  # as on a cluster that has only the cache
        if not (repository.cached and weight_files.is_whole_model(names_in(repository.cached))):
            raise
        return Weights(content_hash(repository.cached, of_a_model), repository.name, repository.revision)


def _listed(repository: Repository, choose: Choose) -> Weights:
    return Weights(hash_over(repository.hashes(choose(repository.names()))), repository.name, repository.revision)


def _fetched(repository: Repository, locked: str, is_model: bool) -> Weights:
    choose = of_a_model if is_model else of_a_service
    folder = repository.cached
    is_usable = folder and (not is_model or is_file(folder / "tokenizer.json"))  # which vLLM reads too
    if not (folder and is_usable and (found := content_hash(folder, choose)) == locked):
        logger.info("Fetching %s at %s", repository.name, repository.revision[:12])
        folder = repository.fetch((weight_files.to_load_a_model if is_model else choose)(repository.names()))
        found = content_hash(folder, choose)
    return Weights(found, repository.name, repository.revision, folder)

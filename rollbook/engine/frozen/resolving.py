"""Resolves an agent into its lock: the same for freezing it and for holding a worker to it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

from rollbook.engine.frozen.code import Code
from rollbook.engine.frozen.hub import HubError, Repository
from rollbook.engine.frozen.weight_files import content_hash, of_a_model
from rollbook.engine.frozen.weights import Weights, model_weights, service_weights
from rollbook.engine.pinning.expected import Expected
from rollbook.engine.pinning.settings import tokens_of
from rollbook.engine.tokens.chat_tokenizer import ChatTokenizer
from rollbook.engine.tokens.renderer import Renderer
from rollbook.pins.files import read_document
from rollbook.pins.hashes import json_hash, text_hash
from rollbook.pins.lock import CODE, Lock, differences, entry, hashed
from rollbook.pins.locked_settings import edits_of, searches, services_used, settings_lock
from rollbook.schemas.config import Config
from rollbook.schemas.embodiment import load_embodiment
from rollbook.schemas.errors import ConfigurationError
from rollbook.schemas.files.paths import is_folder
from rollbook.schemas.rows.tool_servers import name_of
from rollbook.schemas.sections.base import names_code

MODEL = "model"


class WeightsNotFound(ConfigurationError):
    pass


class Resolved:
    """Raises ConfigurationError. The lock is whole only after `with_weights`, which may take long."""

    def __init__(self, config: Config, name: str) -> None:
        if config.model is None:
            raise ConfigurationError(f"{config.file}: model: is required to freeze an agent")
        self._config, self._name, self._model, self._frozen = config, name, config.model, config.frozen_agent
        self.lock: Lock = settings_lock(config, name)
        self.weights: dict[str, Weights] = {}
        self.revisions: dict[str, str] = {}
        self.code = Code(config, name, kinematics=self._add_embodiment())
        self.lock |= self.code.lock
        if config.pins:
            self.lock["pins"] = hashed(json_hash(read_document(config.pins)["pins"]))
        self._add_tools()
        with self._named():
            self._add_tokenizer()

    def with_weights(self, *, fetches_model: bool = False, fetches_services: bool = False) -> Self:
        """With those, a frozen agent's are downloaded if this machine is to load them."""
        is_same = self._frozen is None or self.lock.items() <= self._frozen.lock.items()  # or it is not worth it
        with self._named():
            self._add_search()
        with self._named(WeightsNotFound):
            self._add_weights(fetches_model and is_same, fetches_services and is_same)
        self.lock = dict(sorted(self.lock.items()))
        return self

    @property
    def changes(self) -> list[str]:
        """From the configuration's frozen agent."""
        return [*edits_of(self._frozen), *differences(self._frozen.lock, self.lock)] if self._frozen else []

    def _add_embodiment(self) -> str | None:
        """Gives the class of its kinematics, if that is the user's own."""
        if (named := self._config.agents[self._name].embodiment) is None:
            return None
        embodiment = load_embodiment(named, self._config.agent_folder)
        self.lock |= {f"embodiment.{key}": entry(value) for key, value in embodiment.locked().items()}
        return embodiment.kinematics if names_code(embodiment.kinematics or "") else None

    def _add_tools(self) -> None:
        """A schema comes from running a tool's module, and code that is not the frozen agent's is never run."""
        if (frozen := self._frozen) and any(
            frozen.lock.get(key) != self.lock.get(key) for key in (CODE, "agent.tools")
        ):
            self.lock |= {part: value for part, value in frozen.lock.items() if part.startswith("tools.")}
            return
        for schema in Expected(self._config).roster(self._name):
            self.lock[f"tools.{name_of(schema)}"] = hashed(json_hash(schema))

    def _add_tokenizer(self) -> None:
        tokenizer = ChatTokenizer.configured(self._config)
        self.lock |= {"tokenizer": tokenizer.blob_id, "template": hashed(text_hash(tokenizer.template.source))}
        self.lock |= {f"tokenizer.{key}": entry(value) for key, value in tokens_of(tokenizer).items()}
        self.lock["tool_format"] = Renderer(tokenizer, self._config.agents[self._name].tool_format).call_format
        if not is_folder(Path(source := self._config.tokenizer_source)):
            self.revisions[source] = Repository(source, self._config.revision_of(source)).revision

    def _add_search(self) -> None:
        search = self._config.search
        if searches(self._config.agents[self._name]) and search.mode != "lexical":
            folder = Path(self._config.locate_model(search.model))
            found = content_hash(folder, of_a_model) if is_folder(folder) else None
            self.lock["search.model"] = found or entry(search.model)

    def _add_weights(self, fetches_model: bool, fetches_services: bool) -> None:
        try:
            self.weights[MODEL] = weights = model_weights(self._config, fetches=fetches_model)
        except HubError as error:
            raise ConfigurationError(f"model.name: {error}. A folder of its files can be `model.weights`") from None
        if weights.hash:
            self.lock["model.weights"] = weights.hash
        elif not (self._frozen and "model.weights" in self._frozen.lock):
            name = self._model.name
            self.lock["model.name"] = entry(Path(name).name if name.startswith(("/", "~")) else name)
        for name in services_used(self._config.agents[self._name]):
            if (found := service_weights(self._config, name, fetches=fetches_services)) is None:
                continue
            if name == MODEL:
                raise ConfigurationError(f"services.{MODEL}: a frozen agent keeps that name for its language model")
            self.weights[name] = found
            self.lock |= {f"services.{name}.weights": found.hash} if found.hash else {}
        self.revisions |= {
            each.source: each.revision for each in self.weights.values() if each.source and each.revision
        }

    @contextmanager
    def _named(self, kind: type[ConfigurationError] = ConfigurationError) -> Iterator[None]:
        try:
            yield
        except ConfigurationError as error:
            file = self._config.file
            raise kind(f"{file}: {str(error).removeprefix(f'{file}: ')}") from None

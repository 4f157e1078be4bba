"""What `rollbook.yaml` may say. Unknown keys are errors, and paths are relative to the file."""

from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, PrivateAttr, ValidationError, ValidationInfo, field_validator, model_validator
from pydantic_core import InitErrorDetails

from rollbook.schemas.errors import ConfigurationError, did_you_mean
from rollbook.schemas.files.paths import expanded, is_folder
from rollbook.schemas.frozen_agent import FrozenAgent
from rollbook.schemas.rows.routes import AgentMap
from rollbook.schemas.sections.agent import AgentConfig
from rollbook.schemas.sections.base import Count, Seconds, Section
from rollbook.schemas.sections.blobs import Blobs
from rollbook.schemas.sections.gates import GateConfig
from rollbook.schemas.sections.kafka import KafkaConfig
from rollbook.schemas.sections.model import ModelConfig, Sampling
from rollbook.schemas.sections.monitoring import MonitoringConfig
from rollbook.schemas.sections.other_models import OtherModel
from rollbook.schemas.sections.receiver import ReceiverConfig
from rollbook.schemas.sections.sandbox import SandboxConfig
from rollbook.schemas.sections.search import SearchConfig
from rollbook.schemas.sections.service import KINEMATICS, ServiceConfig

# As a heading is whose lines are all comments.
MAY_BE_BLANK = (
    "search",
    "sampling",
    "models",
    "agents",
    "agent_map",
    "services",
    "sandbox",
    "gates",
    "receiver",
    "monitoring",
)
# Read as absent, a slip of indentation would quietly give the embedded log, or an unpinned or unfrozen run.
_INSTEAD_OF_BLANK = {
    "kafka": "give its `bootstrap`, or leave it out for the embedded log",
    "pins": "name a pins file, or leave it out to run unpinned",
    "frozen": "name the file that `rollbook freeze` wrote, or leave it out",
}


class Config(Section):
    home: Path = Path(".rollbook")
    """The folder of the embedded log, the ledger, stored embeddings and the local broker. Keep it on a local disk."""
    kafka: KafkaConfig | None = None
    """The brokers that hold the log. Without this section, it is a SQLite file under `home`."""
    blobs: Blobs | None = None
    """Where weights and artifacts go: a folder, or an fsspec URL such as `s3://bucket/folder`. By default `home`."""
    corpus: Path | None = None
    """The corpus's folder. Leave it out if no task names a case."""
    git_host: str | None = None
    """The URL or folder from which workers take each case, as `git_host/CASE.git`. Submitting still reads `corpus`."""
    decisions: Path | None = None
    """The JSON or JSON lines file behind `search_decisions` and `decision_stats`."""
    pins: Path | None = None
    """The file of approved prompts, tools and settings. `--pins` and `ROLLBOOK_PINS_PATH` go before it."""
    frozen: Path | None = None
    """The `agent.json` of a frozen agent, whose settings are then the defaults."""
    search: SearchConfig = SearchConfig()
    """How a case's pages are searched."""
    concurrency: Count = 64
    """Episodes in flight in each engine worker. Give all workers a quarter more than the sampler has slots."""
    drain_seconds: Seconds = 20.0
    """How long a worker may go on after `SIGTERM`. Keep it above twice the longest model call."""
    partitions: Annotated[Count, Field(le=1024)] = 4
    """The most engine workers that can share the work. It is read only when the log is made."""
    model: ModelConfig | None = None
    """The model that is sampled."""
    sampling: Sampling = Sampling()
    """How it is sampled, whatever an agent's request or the model's `generation_config.json` says."""
    models: dict[str, OtherModel] = {}
    """Other models, behind OpenAI's Chat Completions, for simulated users and judges."""
    agents: dict[str, AgentConfig] = {}
    """The agents, by the names that tasks give."""
    agent_map: AgentMap = {}
    """Sends rows that name one agent to another, as in `{theirs: reader}`. `_default` takes all other rows."""
    services: dict[str, ServiceConfig] = {}
    """HTTP servers of tools and rewards, and models that a robot's programs call."""
    sandbox: SandboxConfig = SandboxConfig()
    """Where commands run, and their limits."""
    gates: GateConfig = GateConfig()
    """The limits that episodes are judged by. Give the validator and the trainer the same."""
    receiver: ReceiverConfig | None = None
    """Where Polar's results are taken. With this section, plain `serve` runs the receiver too."""
    monitoring: MonitoringConfig = MonitoringConfig()
    """Metrics, health and logs of `serve` and `run`."""

    _file: Path = PrivateAttr(Path("rollbook.yaml"))
    _agent_folder: Path | None = PrivateAttr(None)
    _frozen_agent: FrozenAgent | None = PrivateAttr(None)
    _revisions: dict[str, str] = PrivateAttr({})
    _own_models: dict[str, Path] = PrivateAttr({})
    _verified: dict[str, object] | None = PrivateAttr(None)

    @field_validator(*MAY_BE_BLANK, mode="before")
    @classmethod
    def _blank_is_default(cls, section: object) -> object:
        return {} if section is None else section

    @field_validator(*_INSTEAD_OF_BLANK, mode="before")
    @classmethod
    def _is_not_blank(cls, value: object, info: ValidationInfo) -> object:
        if value is None or value == "":
            raise ValueError(f"is empty; {_INSTEAD_OF_BLANK[info.field_name or '']}")
        return value

    @model_validator(mode="after")
    def _tools_have_their_decisions(self) -> Self:
        for name, agent in self.agents.items():
            if agent.reads_decisions and self.decisions is None:
                raise ValueError(f"agents.{name}.tools: search_decisions and decision_stats need a `decisions` file")
        return self

    @model_validator(mode="after")
    def _agents_have_their_services_and_models(self) -> Self:
        causes: list[tuple[tuple[str, ...], str]] = []  # each with a place, which a plain ValueError would not have
        for name, service in self.services.items():
            if not (service.url or service.code or name == KINEMATICS):
                causes.append((("services", name), "needs a `url`, or the `code` for Rollbook to start"))
        for name, agent in self.agents.items():
            for key, wanted in [("service", agent.service), *(("services", each) for each in agent.services)]:
                if wanted is not None and wanted not in self.services:
                    cause = f"`services` has no {wanted!r:.60}{did_you_mean(wanted, self.services)}"
                    causes.append((("agents", name, key), cause))
            for key, wanted in agent.other_models:
                if wanted not in self.models:
                    cause = f"`models` has no {wanted!r:.60}{did_you_mean(wanted, self.models)}"
                    causes.append((("agents", name, key), cause))
            if agent.service in self.services and (served := self.services[agent.service]).code and not served.url:
                causes.append((("agents", name, "service"), "a service of tools and rewards needs a `url`"))
        problems: list[InitErrorDetails] = [
            {"type": "value_error", "loc": place, "input": None, "ctx": {"error": cause}} for place, cause in causes
        ]
        if problems:
            raise ValidationError.from_exception_data(type(self).__name__, problems)
        return self

    @property
    def file(self) -> Path:
        """Where this configuration was read from, for messages."""
        return self._file

    @property
    def agent_folder(self) -> Path:
        """Where the agents' modules and files are."""
        return self._agent_folder or self._file.parent

    @property
    def frozen_agent(self) -> FrozenAgent | None:
        """As its file has it. Only `thawed` verifies it."""
        return self._frozen_agent

    @property
    def identity(self) -> str | None:
        return self._frozen_agent.identity if self._frozen_agent else None

    @property
    def is_verified(self) -> bool:
        """A copy with other settings is not."""
        return self._verified == dict(self)

    def as_verified(self) -> Self:
        verified = self.model_copy()
        verified._verified = dict(self)
        return verified

    def frozen_as(self, agent: FrozenAgent, file: Path, root: Path, own_models: dict[str, Path]) -> Self:
        """`own_models` has the folders that this configuration names itself, and so not from `root`."""
        frozen = self.model_copy(update={"frozen": file})
        frozen._frozen_agent, frozen._agent_folder = agent, root
        frozen._revisions, frozen._own_models = agent.revisions, own_models
        return frozen

    def unfrozen(self) -> Self:
        """The same settings, folders and revisions, with no identity to keep."""
        unfrozen = self.model_copy(update={"frozen": None})
        unfrozen._frozen_agent = None
        return unfrozen

    def anchored_at(self, file: Path) -> Self:
        """This configuration with its paths made absolute, as if it had been read from `file`."""
        folder = file.absolute().parent
        paths = {"home": self.home, "corpus": self.corpus, "decisions": self.decisions, "pins": self.pins}
        anchored = self.model_copy(update={key: folder / expanded(path) for key, path in paths.items() if path})
        anchored._file = file.absolute()
        return anchored

    def locate_model(self, name: str) -> str:
        """The folder of that name beside the configuration if there is one, else the name itself, for the hub."""
        folders = (self._own_models.get(name), self.agent_folder / expanded(name))
        return next((str(folder) for folder in folders if folder and is_folder(folder)), name)

    def models_of(self, agent: str) -> dict[str, object]:
        """What decides the answers of the other models that it calls."""
        return {key: self.models[key].recorded() for _, key in self.agents[agent].other_models}

    def revision_of(self, name: str) -> str | None:
        """The one at which that model on the hub was frozen."""
        return self._revisions.get(name)

    @property
    def model_source(self) -> str:
        """The folder of the model's files, or else its name. Raises ConfigurationError."""
        assert self.model is not None
        if self.model.weights is None:
            return self.locate_model(self.model.name)
        if not is_folder(folder := self.agent_folder / expanded(self.model.weights)):
            raise ConfigurationError(f"model.weights: there is no folder {folder}")
        return str(folder)

    @property
    def tokenizer_source(self) -> str:
        assert self.model is not None
        return self.locate_model(self.model.tokenizer) if self.model.tokenizer else self.model_source

"""A run's life, on `control`."""

from typing import Annotated, Any, Self

from pydantic import Field

from rollbook.schemas.config import Config
from rollbook.schemas.events.base import Natural, Pointer, Positive, RunEvent, Samples, Source
from rollbook.schemas.recorded_settings import record_of
from rollbook.schemas.topics import Topic

MAX_REPLACEMENTS = 16
MAX_STALENESS = 10**6
DEFAULT_FAILURE_RATE = 0.5


class RunOpened(RunEvent):
    """A run begins. If it is opened twice, the first record counts."""

    topic = Topic.CONTROL
    format_version = 5
    seed: int
    """Of sampling."""
    samples: Samples
    """Episodes for a task that names no number."""
    max_ahead: Positive | None
    config_json: str
    """The settings that it is sampled under, without paths, addresses or secrets."""
    policy: str | None = None
    """None is the policy with the run's own name."""
    source: Source = "rollbook"
    data_seed: int | None = None
    """None keeps its tasks in the order given."""
    max_staleness: Natural | None = None
    max_replacements: Annotated[int, Field(ge=0, le=MAX_REPLACEMENTS)] = 0
    max_failure_rate: float = 1.0
    """1 never halts it."""
    collects: bool = False
    """Its tasks come from calls of `collect`."""

    @classmethod
    def of(cls, run: str, config: Config, corpus_hash: str | None = None, **settings: Any) -> Self:
        defaults = {"seed": 0, "samples": 1, "max_ahead": None, "max_failure_rate": DEFAULT_FAILURE_RATE}
        return cls(run=run, config_json=record_of(config, corpus_hash), **defaults | settings)


class RunSealed(RunEvent):
    """No more tasks will come: the run's tasks all lie before these ends of the tasks topic."""

    topic = Topic.CONTROL
    task_ends: list[Pointer]


class RunReleased(RunEvent):
    """The scheduler has released the last task of a sealed run. These counts are final."""

    topic = Topic.CONTROL
    tasks: int
    episodes: int
    task_ends: list[Pointer]


class RunHeld(RunEvent):
    """A worker leaves this run's tasks unfinished, because its settings are not the run's."""

    topic = Topic.CONTROL
    cause: str


class RunRevalidated(RunEvent):
    """Quarantined episodes were accepted, by verdicts in this record's transaction. The run's data may go on."""

    topic = Topic.CONTROL
    accepted: int

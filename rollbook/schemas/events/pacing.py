"""How a run keeps step with its trainer: what is asked for, and when it halts."""

from rollbook.schemas.events.base import Pointer, RunEvent
from rollbook.schemas.topics import Topic


class BatchWanted(RunEvent):
    """A trainer with a staleness bound waits for a batch. Its place on `control` tells under which policy version."""

    topic = Topic.CONTROL
    group: str
    batch: int


class TrainerConfigured(RunEvent):
    """A trainer's own settings, for audits to compare. It is written again when a restart changes them."""

    topic = Topic.CONTROL
    group: str
    settings_json: str


class TasksWanted(RunEvent):
    """What the scheduler must know of a trainer group's batches, where the run is paced."""

    topic = Topic.UPDATES
    group: str
    passed_over: int
    """Groups that it will never be served."""
    tasks: int
    """Under a staleness bound, how many the run may have released in all."""
    version: int
    """In service when the trainer asked, so the oldest that those can be sampled from."""


class Halted(RunEvent):
    """Too many of a run's episodes have failed. None is released or begun until it is resumed."""

    topic = Topic.CONTROL
    cause: str


class Resumed(RunEvent):
    """A halt is lifted."""

    topic = Topic.CONTROL


class Collecting(RunEvent):
    """A call of `collect`. The first record of each `call` counts, and the nth of a run makes its epoch n."""

    topic = Topic.CONTROL
    call: str
    """Its key, or else a random one."""
    digest: str
    """Of its rows."""
    episodes: int
    task_starts: list[Pointer]
    """None of its tasks lies before these."""
    verdict_starts: list[Pointer]

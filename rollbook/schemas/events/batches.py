"""What a trainer group asks for, is served, and signs for."""

from typing import Literal

from rollbook.schemas.events.base import Natural, Pointer, Positive, RunEvent, Struct, TaskKey
from rollbook.schemas.topics import Topic

Order = Literal["completion", "task"]
OnFailure = Literal["keep", "drop"]


class TrainerSubscribed(RunEvent):
    """A trainer group asks for batches. If it asks twice, the first record counts."""

    topic = Topic.CONTROL
    format_version = 2
    group: str
    groups_per_batch: Positive
    order: Order = "completion"
    on_failure: OnFailure = "keep"
    drop_zero_variance: bool = False
    max_staleness: Natural | None = None
    """None gives a run's first group the run's own."""


class Member(Struct):
    """An episode in a batch."""

    episode_id: str
    callback: Pointer
    fingerprint: str


class Group(Struct):
    """A task's episodes, as far as they are served."""

    task_id: str
    members: list[Member]
    epoch: int = 0

    @property
    def task_key(self) -> TaskKey:
        return self.task_id, self.epoch


class LeftOut(Struct):
    """An episode that a trainer group is not served, and why."""

    task_id: str
    episode_id: str
    reason: str


class Batch(RunEvent):
    """Whole groups for one trainer group, and the episodes that were passed over since the batch before."""

    topic = Topic.BATCHES
    format_version = 3
    group: str
    """The trainer group."""
    batch: int
    groups: list[Group]
    groups_so_far: int
    left_out: list[LeftOut]
    fingerprint: str
    policy_version: int | None = None
    """Against which staleness was counted."""
    mean_reward: float | None = None
    """With the sound training episodes in `left_out`."""


class DataEnded(RunEvent):
    """A trainer group has had its last batch, unless the run is revalidated or resumed once more."""

    topic = Topic.BATCHES
    format_version = 3
    group: str
    batches: int
    left_out: list[LeftOut]
    revalidations: int = 0
    """The run's `RunRevalidated`, `Resumed` and `RunCancelled` so far."""
    failure: str | None = None
    """Why the run has halted."""


class Update(RunEvent):
    """A trainer's receipt for a batch. Its group goes on from the `next_batch` of its latest receipt."""

    topic = Topic.UPDATES
    format_version = 2
    group: str
    batch: int
    groups_so_far: int
    fingerprint: str
    update: int
    """The number given to `commit`, or else the batch's."""
    next_batch: int
    metrics: dict[str, float]
    restored: bool = False
    """It is the first since a checkpoint was loaded."""

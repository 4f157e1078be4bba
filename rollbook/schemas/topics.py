"""The topics, and how a record on one is addressed."""

from enum import StrEnum
from typing import NamedTuple


class Topic(StrEnum):
    CONTROL = "control"
    """The lives of runs, trainer groups and policies. Commands, clients and roles all write and read it."""
    TASKS = "tasks"
    """Written by `submit`, `collect` or any producer, and read by the scheduler. Its order is a run's data order."""
    RELEASES = "releases"
    """Written by the scheduler, and read by engine workers."""
    ATTEMPTS = "attempts"
    """Written by engine workers and the receiver, for whoever takes over their partition."""
    STEPS = "steps"
    """Written by engine workers, and read by the validator and by a worker that resumes an episode."""
    CALLBACKS = "callbacks"
    """Written by engine workers, the receiver and `regrade`, and read by the validator and trainers."""
    VERDICTS = "verdicts"
    """Written by the validator, `revalidate` and `regrade`, and read by the batcher and the scheduler."""
    BATCHES = "batches"
    """Written by the batcher, and read by trainers."""
    UPDATES = "updates"
    """Written by trainers and the batcher, and read by trainers, the batcher and the scheduler."""
    DEAD_LETTERS = "dead-letters"
    """Written by whoever meets a record or a row that cannot be used, and shown by `status`."""


# An episode's records lie in the same-numbered partition of each of these. The other topics are made with one.
EPISODE_TOPICS = (Topic.RELEASES, Topic.ATTEMPTS, Topic.STEPS, Topic.CALLBACKS, Topic.VERDICTS)


class Partition(NamedTuple):
    topic: str
    number: int


class Position(NamedTuple):
    topic: str
    partition: int
    offset: int

    def __str__(self) -> str:
        return f"{self.topic} partition {self.partition} offset {self.offset}"

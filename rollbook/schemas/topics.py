"""The topics, and how a record on one is addressed."""

from enum import StrEnum
from typing import NamedTuple


class Topic(StrEnum):
    CONTROL = "control"
    TASKS = "tasks"
    RELEASES = "releases"
    ATTEMPTS = "attempts"
    STEPS = "steps"
    CALLBACKS = "callbacks"
    VERDICTS = "verdicts"
    BATCHES = "batches"
    UPDATES = "updates"
    DEAD_LETTERS = "dead-letters"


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

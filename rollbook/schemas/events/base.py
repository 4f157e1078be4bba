"""What every event is made of."""

from collections.abc import Mapping
from typing import Annotated, ClassVar, Literal, Self

from pydantic import BaseModel, ConfigDict, Field

from rollbook.schemas.topics import Partition, Position, Topic

Positive = Annotated[int, Field(ge=1)]
MAX_SAMPLES = 4096
Samples = Annotated[int, Field(ge=1, le=MAX_SAMPLES)]
Natural = Annotated[int, Field(ge=0)]
Source = Literal["rollbook", "polar"]  # who runs the episodes
TaskKey = tuple[str, int]  # a task's id and its epoch, which together name one group of a run


class Struct(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


class Event(Struct):
    topic: ClassVar[Topic]
    format_version: ClassVar[int] = 1

    @property
    def key(self) -> bytes | None:
        """The run's name, which lets a reader pass over other runs without decoding them."""
        return None


class RunEvent(Event):
    run: str

    @property
    def key(self) -> bytes:
        return self.run.encode()


class Pointer(Struct):
    """A place in a topic that the field's name tells."""

    partition: int
    offset: int

    @classmethod
    def to(cls, position: Position) -> Self:
        return cls(partition=position.partition, offset=position.offset)

    def on(self, topic: str) -> Position:
        return Position(topic, self.partition, self.offset)


def pointers(offsets: Mapping[Partition, int]) -> list[Pointer]:
    return [Pointer(partition=partition.number, offset=offset) for partition, offset in offsets.items()]


def offsets_on(topic: str, places: list[Pointer]) -> dict[Partition, int]:
    return {Partition(topic, place.partition): place.offset for place in places}


class DeadLetter(Event):
    """A record that could not be used, whole, with the cause."""

    topic = Topic.DEAD_LETTERS
    run: str | None
    source_topic: str
    source: Pointer
    source_key: bytes | None
    value: bytes
    cause: str

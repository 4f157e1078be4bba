"""How a run is stopped for good or removed, and how a log says that it is a copy."""

from rollbook.schemas.events.base import Event, Pointer, RunEvent
from rollbook.schemas.topics import Position, Topic

CANCELLED = "cancelled"  # the end reason of its episodes that were released and had not finished


class RunCancelled(RunEvent):
    """No more of the run's tasks are released, and workers end its episodes at once."""

    topic = Topic.CONTROL


class RunPruned(RunEvent):
    """The run is in a verified archive. Its records on other topics count for nothing, and any of them may be gone.

    `control` is never pruned: what it says of policies follows from all of its records.
    """

    topic = Topic.CONTROL
    archive: str
    """Where it was written."""
    ends: dict[str, list[Pointer]]
    """By topic: past the run's last record, in each partition that had one."""

    def covers(self, position: Position) -> bool:
        """For one of the run's records. A later task is someone's use of the name, and its dead letter says so."""
        if position.topic not in (Topic.TASKS, Topic.DEAD_LETTERS):
            return position.topic != Topic.CONTROL
        ends = self.ends.get(position.topic, [])
        return any(end.partition == position.partition and position.offset < end.offset for end in ends)

    def in_words(self) -> str:
        return f"run {self.run!r} was pruned, and archived in {self.archive!r}"


class LogImported(Event):
    """The records before this one are a verified copy of an embedded log's."""

    topic = Topic.CONTROL
    source: str
    """That log's identity."""

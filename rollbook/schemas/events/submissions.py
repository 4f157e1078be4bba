"""Where a run's tasks came from, and which rows were left behind."""

from rollbook.schemas.events.base import RunEvent, Struct
from rollbook.schemas.topics import Topic


class TasksSubmitted(RunEvent):
    """One file or list of rows, and how tasks were chosen from it. It is written before them."""

    topic = Topic.CONTROL
    submission_id: str
    """The same for the same tasks, chosen in the same way."""
    source: str
    """A file's name, without its folder."""
    format: str
    rows: int
    """All that it holds."""
    skipped: int
    tasks: int
    """Those chosen, over all epochs."""
    limit: int | None
    split: str | None
    epochs: int
    data_seed: int | None
    agent_map: dict[str, str]


class SkippedRow(Struct):
    """A row that could not be made a task."""

    number: int
    """Its line in a text file, else its row."""
    cause: str


class RowsSkipped(RunEvent):
    """Some of the rows that a submission left out as invalid."""

    topic = Topic.DEAD_LETTERS
    submission_id: str
    rows: list[SkippedRow]

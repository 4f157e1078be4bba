"""How a run is stopped for good."""

from rollbook.schemas.events import Event, RunEvent
from rollbook.schemas.topics import Topic

CANCELLED = "cancelled"  # the end reason of its episodes that were released and had not finished


class RunCancelled(RunEvent):
    """No more of the run's tasks are released, and workers end its episodes at once."""

    topic = Topic.CONTROL


UPKEEP_EVENTS: tuple[type[Event], ...] = (RunCancelled,)

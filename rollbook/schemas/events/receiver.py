"""What the receiver records of Polar's results, beside their callbacks."""

from rollbook.schemas.events.base import RunEvent
from rollbook.schemas.events.tasks import Task
from rollbook.schemas.topics import Topic


class Received(RunEvent):
    """An episode has taken its place in a group. It is written with the callback, so that a restart reads only this."""

    topic = Topic.ATTEMPTS
    format_version = 3
    polar_task_id: str
    task_id: str
    """Another one, where Polar's names a full group already."""
    task_index: int
    sample: int
    session_id: str | None
    """None for the placeholder of a member that never came."""
    digest: str
    """Of the result, to tell a repeat from another body."""
    accepted: bool
    """What the sender was told."""
    task: Task | None
    """With a group's first member, and its first that shows a prompt."""

"""What an episode's next attempt must know of this one, beside its steps."""

from rollbook.schemas.events import Event, RunEvent
from rollbook.schemas.topics import Topic


class EffectBegun(RunEvent):
    """A tool that is unsafe to repeat is about to run. It goes through the claim, so only one attempt can write it."""

    topic = Topic.ATTEMPTS
    episode_id: str
    attempt: int
    call_id: str
    tool: str


class AttemptSuspended(RunEvent):
    """An attempt was stopped on purpose, so it did not kill its worker. It follows the last of its steps."""

    topic = Topic.STEPS
    episode_id: str
    attempt: int


ATTEMPT_EVENTS: tuple[type[Event], ...] = (EffectBegun, AttemptSuspended)

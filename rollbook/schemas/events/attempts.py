"""What an episode's next attempt must know of this one, beside its steps."""

from rollbook.schemas.events.base import RunEvent
from rollbook.schemas.events.steps import Attempt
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
    format_version = 2
    episode_id: str
    attempt: int
    worker: str | None = None
    """With `steps_from`, as in its `Attempt`. If that was never committed, the partition's next owner has used its
    number again."""
    steps_from: int | None = None

    def is_of(self, attempt: Attempt) -> bool:
        return self.worker is None or (self.worker, self.steps_from) == (attempt.worker, attempt.steps_from)

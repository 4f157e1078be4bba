"""What a worker records while an episode runs."""

from rollbook.schemas.events.base import RunEvent
from rollbook.schemas.events.calls import EnvCall, ModelCall, OtherCall, ToolCall
from rollbook.schemas.topics import Topic


class Attempt(RunEvent):
    """A worker is about to execute an episode. Attempts count from 1, also across crashes."""

    topic = Topic.ATTEMPTS
    format_version = 2
    episode_id: str
    attempt: int
    worker: str | None = None
    """Its name in the engine's group."""
    steps_from: int | None = None
    """None of its steps lies before this offset. Without it, they are not resumed."""
    resumes: bool = False
    """Whether the steps of the attempt before it stand."""
    alone: bool = False
    """Nothing else runs in its worker, so that a death can be laid to it."""
    rollbacks: int = 0
    """How often its policy had gone back."""


class Step(RunEvent):
    """One call, of one of four kinds. A model call holds only the tokens that are new since the one before."""

    topic = Topic.STEPS
    format_version = 4
    episode_id: str
    attempt: int
    step: int
    seconds: float
    model: ModelCall | None
    tool: ToolCall | None
    replayed: bool = False
    """It is an earlier attempt's."""
    changed: bool = False
    """The tool's output or the agent's question was another this time. The recorded one stands."""
    env: EnvCall | None = None
    other: OtherCall | None = None


class PinnedText(RunEvent):
    """The text behind a hash in an episode's evidence. A worker writes it once for a run, not with each episode."""

    topic = Topic.STEPS
    pin: str
    """A key of a pins file."""
    value: str
    text: str

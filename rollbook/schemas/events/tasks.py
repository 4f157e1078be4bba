"""A task as it is submitted, and as it is released to a worker."""

from rollbook.schemas.events.base import Natural, RunEvent, Samples, TaskKey
from rollbook.schemas.rows.routes import Rule
from rollbook.schemas.topics import Topic


class Task(RunEvent):
    """One prompt, with the episodes to sample from it. Unless it is `routed` already, the scheduler checks it."""

    topic = Topic.TASKS
    format_version = 5
    task_id: str
    messages_json: str
    agent: str | None
    samples: Samples | None
    """None takes its run's."""
    case_id: str | None
    timestep: int | None
    split: str | None
    answer_json: str | None
    metadata_json: str
    routed: bool
    image: str | None = None
    snapshot: str | None = None
    """The fingerprint of its pages and instructions when it was routed."""
    corpus_hash: str | None = None
    """Of the corpus that those belong to. None stands for its run's."""
    epoch: int = 0
    tools_json: str | None = None
    """Names and function schemas, offered instead of its agent's tools."""
    asked_agent: str | None = None
    routed_by: Rule | None = None
    workspace_json: str | None = None
    """Its files or commit, its set-up and its hidden tests."""

    @property
    def task_key(self) -> TaskKey:
        return self.task_id, self.epoch

    @property
    def agent_name(self) -> str:
        """Routing gives every task an agent. Until then this may be empty, which names none."""
        return self.agent or ""


class Release(RunEvent):
    """A task, routed and with its defaults filled in, that a worker with the run's settings may now run."""

    topic = Topic.RELEASES
    format_version = 7
    task: Task
    task_index: int
    """Its place in the run's data order, from 0."""
    seed: int
    config_json: str
    policy: str | None = None
    """None is the policy with the run's own name."""
    replacement: Natural | None = None
    """The only sample to run. It stands in for the one `samples` below it."""

    @property
    def policy_name(self) -> str:
        return self.policy or self.run

    @property
    def samples(self) -> int:
        return self.task.samples or 1

    @property
    def sample_numbers(self) -> range:
        return range(self.samples) if self.replacement is None else range(self.replacement, self.replacement + 1)

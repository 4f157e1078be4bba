"""Every record that Rollbook writes, but for those in the other `*_events.py` files.

Tokens are stored twice and no more: as they are sampled, in `Step`s, and whole, in the episode's `Callback`, so that a
trainer reads an episode with one fetch. Everything downstream points at the callback.

A released shape never changes. To change an event, give new fields defaults, raise its `format_version` and run
`make schemas`. Fields named `*_json` hold JSON text, so that users' values come back exactly as they were given.
"""

from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

from pydantic import Field

from rollbook.schemas.arrays import Float32s, Int32s, UInt8s
from rollbook.schemas.calls import EnvCall, OtherCall, TokenArray
from rollbook.schemas.calls import ModelCall as ModelCall
from rollbook.schemas.calls import Struct as Struct
from rollbook.schemas.calls import ToolCall as ToolCall
from rollbook.schemas.calls import TraceEvidence as TraceEvidence
from rollbook.schemas.config import Config
from rollbook.schemas.experiment import record_of
from rollbook.schemas.routes import Rule
from rollbook.schemas.topics import Partition, Position, Topic

if TYPE_CHECKING:
    from numpy.typing import NDArray

Positive = Annotated[int, Field(ge=1)]
MAX_SAMPLES = 4096
Samples = Annotated[int, Field(ge=1, le=MAX_SAMPLES)]
Natural = Annotated[int, Field(ge=0)]
MAX_REPLACEMENTS = 16
MAX_STALENESS = 10**6
Order = Literal["completion", "task"]
OnFailure = Literal["keep", "drop"]
Source = Literal["rollbook", "polar"]  # who runs the episodes
TaskKey = tuple[str, int]  # a task's id and its epoch, which together name one group of a run
DEFAULT_FAILURE_RATE = 0.5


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


class RunOpened(RunEvent):
    """A run begins. If it is opened twice, the first record counts."""

    topic = Topic.CONTROL
    format_version = 5
    seed: int
    samples: Samples
    max_ahead: Positive | None
    config_json: str
    policy: str | None = None  # None is the policy with the run's own name
    source: Source = "rollbook"
    data_seed: int | None = None  # None keeps its tasks in the order given
    max_staleness: Natural | None = None
    max_replacements: Annotated[int, Field(ge=0, le=MAX_REPLACEMENTS)] = 0
    max_failure_rate: float = 1.0  # 1 never halts it
    collects: bool = False  # its tasks come from calls of `collect`

    @classmethod
    def of(cls, run: str, config: Config, corpus_hash: str | None = None, **settings: Any) -> Self:
        defaults = {"seed": 0, "samples": 1, "max_ahead": None, "max_failure_rate": DEFAULT_FAILURE_RATE}
        return cls(run=run, config_json=record_of(config, corpus_hash), **defaults | settings)


class RunSealed(RunEvent):
    """No more tasks will come: the run's tasks all lie before these ends of the tasks topic."""

    topic = Topic.CONTROL
    task_ends: list[Pointer]


class RunReleased(RunEvent):
    """The scheduler has released the last task of a sealed run. These counts are final."""

    topic = Topic.CONTROL
    tasks: int
    episodes: int
    task_ends: list[Pointer]


class RunHeld(RunEvent):
    """A worker leaves this run's tasks unfinished, because its settings are not the run's."""

    topic = Topic.CONTROL
    cause: str


class RunRevalidated(RunEvent):
    """Quarantined episodes were accepted, by verdicts in this record's transaction. The run's data may go on."""

    topic = Topic.CONTROL
    accepted: int


class TrainerSubscribed(RunEvent):
    """A trainer group asks for batches. If it asks twice, the first record counts."""

    topic = Topic.CONTROL
    format_version = 2
    group: str
    groups_per_batch: Positive
    order: Order = "completion"
    on_failure: OnFailure = "keep"
    drop_zero_variance: bool = False
    max_staleness: Natural | None = None  # None gives a run's first group the run's own


class Task(RunEvent):
    """One prompt, with the episodes to sample from it. Unless it is `routed` already, the scheduler checks it."""

    topic = Topic.TASKS
    format_version = 5
    task_id: str
    messages_json: str
    agent: str | None
    samples: Samples | None
    case_id: str | None
    timestep: int | None
    split: str | None
    answer_json: str | None
    metadata_json: str
    routed: bool
    image: str | None = None
    snapshot: str | None = None  # the fingerprint of its pages and instructions when it was routed
    corpus_hash: str | None = None  # of the corpus that those belong to. None stands for its run's
    epoch: int = 0
    tools_json: str | None = None  # names and function schemas, offered instead of its agent's tools
    asked_agent: str | None = None
    routed_by: Rule | None = None
    workspace_json: str | None = None  # its files or commit, its set-up and its hidden tests

    @property
    def task_key(self) -> TaskKey:
        return self.task_id, self.epoch


class Release(RunEvent):
    """A task, routed and with its defaults filled in, that a worker with the run's settings may now run."""

    topic = Topic.RELEASES
    format_version = 7
    task: Task
    task_index: int
    seed: int
    config_json: str
    policy: str | None = None  # None is the policy with the run's own name
    replacement: Natural | None = None  # the only sample to run. It stands in for the one `samples` below it

    @property
    def samples(self) -> int:
        return self.task.samples or 1

    @property
    def sample_numbers(self) -> range:
        return range(self.samples) if self.replacement is None else range(self.replacement, self.replacement + 1)


class Attempt(RunEvent):
    """A worker is about to execute an episode. Attempts count from 1, also across crashes."""

    topic = Topic.ATTEMPTS
    format_version = 2
    episode_id: str
    attempt: int
    worker: str | None = None  # its name in the engine's group
    steps_from: int | None = None  # none of its steps lies before this offset. Without it, they are not resumed
    resumes: bool = False  # whether the steps of the attempt before it stand
    alone: bool = False  # nothing else runs in its worker, so that a death can be laid to it
    rollbacks: int = 0  # how often its policy had gone back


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
    replayed: bool = False  # it is an earlier attempt's
    changed: bool = False  # the tool's output or the agent's question was another this time. The recorded one stands
    env: EnvCall | None = None
    other: OtherCall | None = None


class PinnedText(RunEvent):
    """The text behind a hash in an episode's evidence. A worker writes it once for a run, not with each episode."""

    topic = Topic.STEPS
    pin: str  # a key of a pins file
    value: str
    text: str


class Trace(Struct):
    """One unbroken token sequence. Mask and logprobs align with `response_ids`; what was not sampled has 0 in both.

    Each run of ones in the mask is a span. It has one entry in `policy_versions`, the oldest version that may have
    sampled any of it, and one in `last_policy_versions`, the newest. The second list is empty in older records.
    """

    prompt_ids: Int32s
    response_ids: Int32s
    loss_mask: UInt8s
    response_logprobs: Float32s
    finish_reason: str
    policy_versions: list[int]
    last_policy_versions: list[int] = []
    extras: list[TokenArray] | None = None

    @cached_property
    def top_ids(self) -> "NDArray[Any] | None":
        """Aligned with `response_ids`, most likely first. What was not sampled has 0, here and in `top_logprobs`."""
        return self._extra("top_ids")

    @cached_property
    def top_logprobs(self) -> "NDArray[Any] | None":
        return self._extra("top_logprobs")

    @property
    def routed_experts(self) -> "NDArray[Any] | None":
        """Tokens, layers, experts: for the prompt and the response, but for the last token."""
        return self._extra("routed_experts")

    def _extra(self, name: str) -> "NDArray[Any] | None":
        from rollbook.schemas.extras import lined_up  # with numpy, which many commands do without

        return lined_up(self, name)


class Workspace(Struct):
    """The pages that an episode was given, and those that its searches returned."""

    first_page: int
    last_page: int
    page_count: int
    searched_pages: list[int]
    snapshot: str | None = None


class Artifact(Struct):
    """Something that an agent left in `out/`. It is kept at `file` under its worker's home, or else `left_out`."""

    path: str
    size: int
    sha256: str | None
    file: str | None
    left_out: str | None


class Outcome(Struct):
    """Which episode this is and how it ended."""

    task_id: str
    task_index: int
    episode_id: str
    sample: int
    samples: Samples
    attempt: int
    agent: str
    case_id: str | None
    timestep: int | None
    split: str
    status: Literal["COMPLETED", "TIMEOUT", "ERROR"]
    end_reason: str
    error: str | None
    reward: float | None
    turns: int
    tool_calls: int
    seconds: float
    search: str | None = None  # the method of its case search
    artifacts: list[Artifact] = []
    reward_parts: dict[str, float | None] = {}  # before weighting
    agent_settings_json: str | None = None  # what an outside agent really ran with
    policy: str | None = None
    policy_version: int | None = None  # of its oldest token, from which staleness counts
    last_policy_version: int | None = None
    grader_output: str | None = None  # the end of each reward command's
    source: Source = "rollbook"
    session_id: str | None = None  # Polar's
    epoch: int = 0
    replayed_calls: int = 0  # to the model, taken from earlier attempts
    changed_steps: int = 0
    turn_rewards: list[float | None] | None = None  # one for each span, trace after trace
    own_reward: float | None = None  # what it had before its group's reward was applied
    regraded_json: str | None = None  # the reward's settings, if `regrade` wrote this

    @property
    def task_key(self) -> TaskKey:
        return self.task_id, self.epoch


class Evidence(Struct):
    """What an episode was sampled under, as the hashes that pins approve, and what its steps add up to."""

    traces: list[TraceEvidence]
    prompt_source: str  # `free`, or `skill:NAME`
    skill_card: str | None
    settings: list[str]
    tokenizer: str
    chat_template: str
    tails: list[list[int]]  # the ids with which its template opens a turn; only for approving them
    corpus: str | None  # None without a case
    step_checksums: list[int]
    step_offsets: list[int] = []  # of its model calls, in the partition of `steps` with its callback's number


class Callback(RunEvent):
    """A finished episode, whole, with the evidence that the gates need."""

    topic = Topic.CALLBACKS
    format_version = 7
    outcome: Outcome
    traces: list[Trace]
    workspace: Workspace | None
    model: str
    sampling_json: str
    logprob_mode: str
    evidence: Evidence | None = None
    polar_json: str | None = None  # the result as Polar sent it, from which `outcome` and `traces` were read
    reply: str | None = None  # the text that was graded


class Verdict(RunEvent):
    """An episode is accepted if it has no findings, and quarantined otherwise. Its highest revision counts."""

    topic = Topic.VERDICTS
    format_version = 7
    outcome: Outcome
    callback: Pointer
    findings: list[str]
    tokens: int
    sampled_tokens: int
    fingerprint: str
    traces: int | None = None
    logprob_mode: str | None = None
    sampling_json: str | None = None
    pins_hash: str | None = None  # None if it was judged unpinned
    revision: int = 0
    skipped: list[str] = []  # the gates that its judge's settings left out

    @property
    def accepted(self) -> bool:
        return not self.findings

    @property
    def trainable(self) -> bool:
        return self.accepted and self.outcome.split == "train"


class Member(Struct):
    episode_id: str
    callback: Pointer
    fingerprint: str


class Group(Struct):
    task_id: str
    members: list[Member]
    epoch: int = 0

    @property
    def task_key(self) -> TaskKey:
        return self.task_id, self.epoch


class LeftOut(Struct):
    task_id: str
    episode_id: str
    reason: str


class Batch(RunEvent):
    """Whole groups for one trainer group, and the episodes that were passed over since the batch before."""

    topic = Topic.BATCHES
    format_version = 3
    group: str
    batch: int
    groups: list[Group]
    groups_so_far: int
    left_out: list[LeftOut]
    fingerprint: str
    policy_version: int | None = None  # against which staleness was counted
    mean_reward: float | None = None  # with the sound training episodes in `left_out`


class DataEnded(RunEvent):
    """A trainer group has had its last batch, unless the run is revalidated or resumed once more."""

    topic = Topic.BATCHES
    format_version = 3
    group: str
    batches: int
    left_out: list[LeftOut]
    revalidations: int = 0  # the run's `RunRevalidated`, `Resumed` and `RunCancelled` so far
    failure: str | None = None  # why the run has halted


class Update(RunEvent):
    """A trainer's receipt for a batch. Its group goes on from the `next_batch` of its latest receipt."""

    topic = Topic.UPDATES
    format_version = 2
    group: str
    batch: int
    groups_so_far: int
    fingerprint: str
    update: int
    next_batch: int
    metrics: dict[str, float]
    restored: bool = False  # it is the first since a checkpoint was loaded


class DeadLetter(Event):
    """A record that could not be used, whole, with the cause."""

    topic = Topic.DEAD_LETTERS
    run: str | None
    source_topic: str
    source: Pointer
    source_key: bytes | None
    value: bytes
    cause: str


RUN_EVENTS: tuple[type[Event], ...] = (
    RunOpened,
    RunSealed,
    RunReleased,
    RunHeld,
    RunRevalidated,
    TrainerSubscribed,
    Task,
    Release,
    Attempt,
    Step,
    PinnedText,
    Callback,
    Verdict,
    Batch,
    DataEnded,
    Update,
    DeadLetter,
)

"""A finished episode, and its verdict."""

from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

from rollbook.schemas.arrays import Float32s, Int32s, UInt8s
from rollbook.schemas.events.base import Pointer, RunEvent, Samples, Source, Struct, TaskKey
from rollbook.schemas.events.calls import TokenArray, TraceEvidence
from rollbook.schemas.topics import Topic

if TYPE_CHECKING:
    from numpy.typing import NDArray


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
    """Something that an agent left in `out/`. It is kept at `file` in the blob store, or else `left_out`."""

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
    """None if it failed or is ungraded."""
    turns: int
    tool_calls: int
    seconds: float
    search: str | None = None
    """The method of its case search."""
    artifacts: list[Artifact] = []
    reward_parts: dict[str, float | None] = {}
    """Before weighting."""
    agent_settings_json: str | None = None
    """What an outside agent really ran with."""
    policy: str | None = None
    policy_version: int | None = None
    """Of its oldest token, from which staleness counts."""
    last_policy_version: int | None = None
    grader_output: str | None = None
    """The end of each reward command's output and judge's answer, and a verifier's other keys as a line of JSON."""
    source: Source = "rollbook"
    session_id: str | None = None
    """Polar's."""
    epoch: int = 0
    replayed_calls: int = 0
    """To the model, taken from earlier attempts."""
    changed_steps: int = 0
    turn_rewards: list[float | None] | None = None
    """One for each span, trace after trace."""
    own_reward: float | None = None
    """What it had before its group's reward was applied."""
    regraded_json: str | None = None
    """The reward's settings, if `regrade` wrote this."""

    @property
    def task_key(self) -> TaskKey:
        return self.task_id, self.epoch


class Evidence(Struct):
    """What an episode was sampled under, as the hashes that pins approve, and what its steps add up to."""

    traces: list[TraceEvidence]
    prompt_source: str
    """`free`, or `skill:NAME`."""
    skill_card: str | None
    settings: list[str]
    tokenizer: str
    chat_template: str
    tails: list[list[int]]
    """The ids with which its template opens a turn; only for approving them."""
    corpus: str | None
    """None without a case."""
    step_checksums: list[int]
    step_offsets: list[int] = []
    """Of its model calls, in the partition of `steps` with its callback's number."""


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
    polar_json: str | None = None
    """The result as Polar sent it, from which `outcome` and `traces` were read."""
    reply: str | None = None
    """The text that was graded."""

    def with_evidence(self, **changes: list[int]) -> "Callback":
        evidence = self.evidence and self.evidence.model_copy(update=changes)
        return self.model_copy(update={"evidence": evidence})


class Verdict(RunEvent):
    """An episode is accepted if it has no findings, and quarantined otherwise. Its highest revision counts."""

    topic = Topic.VERDICTS
    format_version = 7
    outcome: Outcome
    callback: Pointer
    """Where its tokens lie."""
    findings: list[str]
    tokens: int
    sampled_tokens: int
    fingerprint: str
    traces: int | None = None
    logprob_mode: str | None = None
    sampling_json: str | None = None
    pins_hash: str | None = None
    """None if it was judged unpinned."""
    revision: int = 0
    skipped: list[str] = []
    """The gates that its judge's settings left out."""

    @property
    def accepted(self) -> bool:
        return not self.findings

    @property
    def trainable(self) -> bool:
        return self.accepted and self.outcome.split == "train"

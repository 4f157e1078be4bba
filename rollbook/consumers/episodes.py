"""Episodes and batches as a trainer holds them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

from numpy.typing import NDArray

from rollbook.consumers.trainer import tensors
from rollbook.schemas.errors import InputError, needs_torch_alone
from rollbook.schemas.events import Callback, LeftOut, Trace
from rollbook.schemas.files.text import object_in

if TYPE_CHECKING:
    import torch


@dataclass(frozen=True, eq=False)
class Episode:
    """`reward` is None if the episode failed or had nothing to be graded by. A trace's arrays are read-only."""

    run: str
    task_id: str
    episode_id: str
    sample: int
    agent: str
    case_id: str | None
    timestep: int | None
    split: str
    accepted: bool
    findings: list[str]
    reward: float | None
    end_reason: str
    traces: list[Trace] = field(repr=False)
    policy: str | None = None
    policy_version: int | None = None  # of its oldest token; None if nothing was sampled
    last_policy_version: int | None = None
    reward_parts: dict[str, float | None] | None = None
    logprob_mode: str | None = None
    sampling: dict[str, Any] = field(default_factory=dict)
    agent_settings: dict[str, Any] | None = field(default=None, repr=False)
    _polar_json: str | None = field(default=None, repr=False)
    epoch: int = 0
    turn_rewards: list[float | None] | None = None  # one for each span of the mask, trace after trace
    own_reward: float | None = None  # what it had before its group's reward was applied

    @property
    def polar_result(self) -> dict[str, Any] | None:
        """The result as Polar sent it, with its messages. None for an episode that Rollbook ran."""
        return object_in(self._polar_json)

    @classmethod
    def of(cls, callback: Callback, findings: list[str]) -> Self:
        outcome, traces = callback.outcome, [_with_ranges(trace) for trace in callback.traces]
        versions: set[int] = set()
        for trace in traces:
            versions.update(trace.policy_versions, trace.last_policy_versions)
        return cls(
            run=callback.run,
            task_id=outcome.task_id,
            episode_id=outcome.episode_id,
            sample=outcome.sample,
            agent=outcome.agent,
            case_id=outcome.case_id,
            timestep=outcome.timestep,
            split=outcome.split,
            accepted=not findings,
            findings=findings,
            reward=outcome.reward,
            end_reason=outcome.end_reason,
            traces=traces,
            policy=outcome.policy or callback.run,
            policy_version=min(versions, default=None),
            last_policy_version=max(versions, default=None),
            reward_parts=outcome.reward_parts or None,
            logprob_mode=callback.logprob_mode,
            sampling=object_in(callback.sampling_json) or {},
            agent_settings=object_in(outcome.agent_settings_json) if outcome.agent_settings_json else None,
            _polar_json=callback.polar_json,
            epoch=outcome.epoch,
            turn_rewards=outcome.turn_rewards,
            own_reward=outcome.own_reward,
        )


def _with_ranges(trace: Trace) -> Trace:
    """Older records have one version for each span."""
    if trace.last_policy_versions:
        return trace
    return trace.model_copy(update={"last_policy_versions": trace.policy_versions})


@dataclass(frozen=True, eq=False)
class Batch:
    """One rank's share of a recorded batch. Everything but `groups` is the whole batch's."""

    run: str
    index: int
    fingerprint: str
    groups: Sequence[Sequence[Episode]] = field(repr=False)
    policy_version: int | None = None  # in service when it was cut; None without a staleness bound
    mean_reward: float | None = None  # also over the training groups left out since the batch before
    left_out: Sequence[LeftOut] = field(default_factory=list, repr=False)
    _layout: tensors.Layout = field(default=tensors.Layout(), repr=False)

    @property
    def episodes(self) -> list[Episode]:
        return [episode for group in self.groups for episode in group]

    def to_numpy(self, pad_id: int = 0, packed: bool = False) -> dict[str, NDArray[Any]]:
        """One row a trace, padded on the right, or else all traces `packed` end to end in one row.

        `loss_mask[i, t]` and `logprobs[i, t]` belong to `input_ids[i, t]`. A missing reward is NaN, and its advantage
        0. A rank with no episodes gets one row without loss, whose indexes are -1.
        """
        try:
            pad = int(pad_id)
        except (TypeError, ValueError):  # a tokenizer's `pad_token_id` is often None
            raise InputError(f"pad_id must be a token id, not {pad_id!r:.60}") from None
        return (tensors.packed if packed else tensors.padded)(self.groups, pad, self._layout.widened_by(self.episodes))

    def to_torch(
        self, pad_id: int = 0, device: "torch.device | str | None" = None, packed: bool = False
    ) -> dict[str, "torch.Tensor"]:
        """`to_numpy`, as tensors."""
        with needs_torch_alone("to_torch, unlike to_numpy,"):
            import torch
        return {name: torch.from_numpy(array).to(device) for name, array in self.to_numpy(pad_id, packed).items()}

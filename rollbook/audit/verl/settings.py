"""What a verl configuration says about the ratio in its loss."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from rollbook.audit.findings import Report, UnusableEvidence
from rollbook.schemas.dotted_settings import flatten

LOG_PROBS = "actor_rollout_ref.rollout.calculate_log_probs"
_ACTOR = "actor_rollout_ref.actor."
_CORRECTION = "algorithm.rollout_correction."
_SIZES = (f"{_ACTOR}ppo_epochs", f"{_ACTOR}ppo_mini_batch_size", "data.train_batch_size")


class Loss(NamedTuple):
    """None is for what the configuration does not say."""

    is_bypassed: bool | None = None  # the ratio is taken against the sampler
    is_weighted: bool | None = None
    steps_per_batch: int | None = None

    @property
    def has_ratio_of_one(self) -> bool:
        return self.steps_per_batch == 1 and not self.is_bypassed

    @classmethod
    def of(cls, config: Mapping[str, Any] | None) -> "Loss":
        flat = flatten(config or {})
        switches = [f"{_CORRECTION}bypass_mode", f"{_CORRECTION}bypass_old_logprob_for_rollout"]
        switches += [] if switches[0] in flat else [f"{_ACTOR}use_rollout_log_probs"]
        is_bypassed = any(_is_on(flat.get(key)) for key in switches) if config else None
        # When it is bypassed, PPO's loss computes the weights and logs them, and does not use them.
        has_use_for_weights = not is_bypassed or flat.get(f"{_CORRECTION}loss_type") == "reinforce"
        has_use_for_weights |= any(
            flat.get(_CORRECTION + key) for key in ("use_policy_gradient", "use_pure_rollout_correction")
        )
        return cls(is_bypassed, has_use_for_weights and _has_weights(flat), _steps_per_batch(flat))


def _is_on(value: object) -> bool:
    return bool(value) and str(value).lower() not in ("none", "null", "false")


def _has_weights(flat: dict[str, Any]) -> bool | None:
    for section in (_CORRECTION, "algorithm."):  # the second is verl 0.6.0's
        if f"{section}rollout_is" in flat:
            return _is_on(flat[f"{section}rollout_is"]) and _is_on(flat.get(f"{section}rollout_is_threshold", True))
    cap = flat.get(f"{_ACTOR}tis_imp_ratio_cap")  # between 0.5 and 0.6
    return cap > 0 if isinstance(cap, int | float) else None


def _steps_per_batch(flat: dict[str, Any]) -> int | None:
    epochs, mini_batch, batch = (flat.get(key) for key in _SIZES)
    if isinstance(epochs, int) and isinstance(mini_batch, int) and isinstance(batch, int):
        return epochs * -(-batch // mini_batch) if min(epochs, mini_batch, batch) > 0 else None
    return None


def static_check(cfg: Mapping[str, Any] | None) -> Report:
    """What a resolved configuration alone shows. Whether the sampler lags, it cannot."""
    if cfg is not None and not isinstance(cfg, Mapping):
        raise UnusableEvidence(f"cfg should be verl's configuration as a mapping, not {cfg!r:.60}")
    loss, flat = Loss.of(cfg), flatten(cfg or {})
    report = Report(subject="verl's configuration", stats=loss._asdict())
    if loss.is_bypassed:
        report.add(1, "info", "the ratio is taken against the sampler's logprobs")
    elif loss.steps_per_batch is None:
        report.lacks(1, f"what the ratio is taken against follows from {', '.join(_SIZES)}")
    elif loss.has_ratio_of_one:
        right = "and importance weights are on" if loss.is_weighted else "which is right while the sampler does not lag"
        report.add(1, "info", "the PPO ratio is 1 by construction", f"Each batch gets one optimiser step, {right}.")
    else:
        detail = (
            f"The clip sees the drift over a batch's {loss.steps_per_batch} optimiser steps, not the sampler's lag."
        )
        report.add(1, "info", "the ratio is taken against the learner's recomputed logprobs", detail)
    if loss.is_weighted and flat.get(LOG_PROBS) is False:
        report.add(1, "warn", "importance weights are set, and cannot be computed", f"Set {LOG_PROBS}=True.")
    return report

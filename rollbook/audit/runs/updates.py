"""What the ledger knows of each trainer's updates, as columns."""

from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from rollbook.audit.runs.design import Design
from rollbook.consumers.ledger.reader import Ledger

# Ours first, then verl's, slime's and TRL's. A bare `kl` is not among them: it is mostly the KL to a reference model.
CLIP_METRICS = (
    "clip_fraction", "clip_frac", "clipfrac", "pg_clipfrac", "actor/pg_clipfrac", "train/pg_clipfrac",
    "clip_ratio/region_mean",
)  # fmt: skip
KL_METRICS = ("sampler_kl", "kl_sampler_to_old", "rollout_corr/k3_kl", "rollout_corr/kl")
_LOSS_METRICS = ("loss", "actor/pg_loss", "train/loss")
# What shows that a loss is weighted by the sampler's probabilities: ours, verl's and TRL's.
_WEIGHT_METRICS = r"importance_weight.*|rollout_corr/rollout_is_mean|sampling/importance_sampling_ratio/.*"

_FIRST_METRIC = "list_filter(list_transform(?::VARCHAR[], lambda name: metrics[name]), lambda value: value NOT NULL)[1]"
_COLUMNS = f"""
SELECT run, trainer_group, "update", batch,
    min(update_index) OVER (PARTITION BY run, trainer_group, fingerprint, epochs) AS first_use,
    age::DOUBLE AS age, staleness::DOUBLE AS staleness, reward, sampled_tokens,
    {_FIRST_METRIC} AS clip_fraction, {_FIRST_METRIC} AS sampler_kl,
    coalesce(NOT isfinite({_FIRST_METRIC}), false) AS diverged, coalesce(revision, 0) AS revision, update_index,
    len(list_filter(map_keys(metrics), lambda name: regexp_full_match(name, ?))) > 0 AS logs_weights
FROM update_summaries ASOF LEFT JOIN (
    SELECT run, trainer_group, "at", max(revision) AS revision FROM trainer_settings GROUP BY ALL
) USING (run, trainer_group, "at")
WHERE list_contains(?, run) ORDER BY run, trainer_group, update_index
"""
_METRICS = """
SELECT run, trainer_group, entry.key AS name, arg_max(entry.value, log_offset) AS last,
    bool_or(NOT isfinite(entry.value)) AS is_broken
FROM (
    SELECT run, trainer_group, log_offset, unnest(map_entries(metrics)) AS entry FROM stored.receipts
    WHERE NOT superseded AND list_contains(?, run)
) GROUP BY ALL
"""
_REWINDS = """
SELECT run, trainer_group, count(*) FILTER (superseded) AS replayed,
    list("update" ORDER BY log_offset) FILTER (rewound AND "update" > before) AS counting_on,
    list(batch) FILTER (rewound) AS restored_to
FROM (
    SELECT *, lag("update") OVER (PARTITION BY run, trainer_group ORDER BY log_offset) AS before FROM stored.receipts
    WHERE list_contains(?, run)
) GROUP BY ALL ORDER BY min(log_offset)
"""


@dataclass(frozen=True)
class Updates:
    """Those that no restore superseded, in order. What is unknown is NaN."""

    update: NDArray[np.int64]
    batch: NDArray[np.int64]
    first_use: NDArray[np.int64]  # the index of the first that trained on the same data
    age: NDArray[np.float64]
    staleness: NDArray[np.float64]
    reward: NDArray[np.float64]
    sampled_tokens: NDArray[np.float64]
    clip_fraction: NDArray[np.float64]
    sampler_kl: NDArray[np.float64]
    diverged: NDArray[np.bool_]  # its loss was not finite
    metrics: dict[str, float]  # the last value of each
    broken_metrics: set[str]  # with a value that was not finite
    replayed: int  # updates that restores undid
    counting_on: list[int]  # updates that went back in the data, but not in their numbers
    restored_to: list[int] = field(default_factory=list)  # the first batch after each restore
    revision: NDArray[np.int64] = field(default_factory=lambda: np.zeros(0, np.int64))  # of the trainer's settings
    logs_weights: NDArray[np.bool_] = field(default_factory=lambda: np.zeros(0, np.bool_))

    @property
    def numbers(self) -> NDArray[np.int64]:
        """The trainer's own where they rise throughout. A loop that restarts, or gives none, repeats them."""
        return self.update if (np.diff(self.update) > 0).all() else np.arange(len(self.update))


def metric_names(design: Design) -> tuple[list[str], list[str]]:
    """Of the clip fraction, and of the sampler's KL."""
    return (
        [design.clip_metric] if design.clip_metric else [*CLIP_METRICS],
        [design.kl_metric] if design.kl_metric else [*KL_METRICS],
    )


def read_updates(ledger: Ledger, runs: list[str], design: Design) -> dict[str, dict[str, Updates]]:
    """By run, and by trainer group in the order of their first commits."""
    rewinds, metrics = ledger.rows(_REWINDS, [runs]), defaultdict(list)
    for row in ledger.rows(_METRICS, [runs]):
        metrics[row["run"], row["trainer_group"]].append(row)
    table = ledger.query(_COLUMNS, [*metric_names(design), [*_LOSS_METRICS], _WEIGHT_METRICS, runs])
    columns = {name: table[name].to_numpy() for name in table.column_names[2:]}
    starts = np.flatnonzero(columns.pop("update_index") == 0).tolist()
    spans = {
        (table["run"][start].as_py(), table["trainer_group"][start].as_py()): slice(start, end)
        for start, end in zip(starts, [*starts[1:], len(table)], strict=False)
    }
    found: dict[str, dict[str, Updates]] = defaultdict(dict)
    for row in rewinds:
        trainer = row["run"], row["trainer_group"]
        found[row["run"]][row["trainer_group"]] = Updates(
            **{name: column[spans[trainer]] for name, column in columns.items()},
            metrics={each["name"]: each["last"] for each in metrics[trainer]},
            broken_metrics={each["name"] for each in metrics[trainer] if each["is_broken"]},
            replayed=row["replayed"],
            counting_on=row["counting_on"] or [],
            restored_to=row["restored_to"] or [],
        )
    return found

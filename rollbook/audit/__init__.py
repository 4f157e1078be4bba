"""Checks of an experiment's harness. The names in `__all__` are public, and the modules behind them may change."""

from rollbook.audit import verl
from rollbook.audit.arms import DEFAULT_IGNORE, check_arms, flatten, load_config
from rollbook.audit.batches import BatchLedger, batch_fingerprint, check_batch_ids
from rollbook.audit.findings import (
    IDLE_CLIP,
    LOST_SEED,
    ROGUE_NORMALISER,
    STUCK_BATCH,
    Finding,
    HarnessCheckError,
    Report,
    UnusableEvidence,
)
from rollbook.audit.loss import check_loss, random_batch
from rollbook.audit.orders import check_data_orders, data_order_fingerprint
from rollbook.audit.paired import paired_differences
from rollbook.audit.ratios import ratio_report, scan_clip_vs_kl
from rollbook.audit.stability import stable_range
from rollbook.audit.tables.results import read_results_csv

__all__ = [
    "DEFAULT_IGNORE",
    "IDLE_CLIP",
    "LOST_SEED",
    "ROGUE_NORMALISER",
    "STUCK_BATCH",
    "BatchLedger",
    "Finding",
    "HarnessCheckError",
    "Report",
    "UnusableEvidence",
    "batch_fingerprint",
    "check_arms",
    "check_batch_ids",
    "check_data_orders",
    "check_loss",
    "data_order_fingerprint",
    "flatten",
    "load_config",
    "paired_differences",
    "random_batch",
    "ratio_report",
    "read_results_csv",
    "scan_clip_vs_kl",
    "stable_range",
    "verl",
]

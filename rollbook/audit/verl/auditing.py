"""Every harness check that a set of logs has evidence for."""

from dataclasses import asdict, replace
from typing import Any, NamedTuple

from rollbook.audit.findings import Report
from rollbook.audit.verl.between_runs import check_orders, check_settings
from rollbook.audit.verl.comparison import Comparison
from rollbook.audit.verl.design import Design
from rollbook.audit.verl.health import check_stability
from rollbook.audit.verl.logged_runs import LoggedRun, read_runs
from rollbook.audit.verl.pairs import Pair, check_pairs
from rollbook.audit.verl.scores import scored_metrics

BEYOND_LOGS = {
    3: "a log does not say which batch each update had. `rollbook audit batches` takes their fingerprints",
    4: "a log cannot show that a loss is right. `rollbook.audit.check_loss` tests its code",
    7: "claims are answered only for runs in a ledger, by `rollbook audit runs --claims`",
}


class LogAudit(NamedTuple):
    report: Report
    comparison: Comparison
    metrics: list[str]  # that the runs are scored by
    pairs: list[Pair]


def audit_logs(design: Design) -> LogAudit:
    report = Report(subject="verl logs")
    comparison = Comparison(design, read_runs(design, report))
    metrics = scored_metrics(comparison)
    settings, stability = check_settings(comparison), check_stability(comparison)
    for found in (settings, check_orders(comparison), stability):
        report.extend(replace(found, stats={}))
    paired, pairs = check_pairs(comparison, metrics, report)
    report.extend(paired).no_evidence += BEYOND_LOGS.items()
    ranges = stability.stats.get("runs", {})
    report.stats |= settings.stats
    report.stats["experiment"] = {  # under one key, since the others are the logs' own names
        "are_arms_inferred": not design.arms,
        "arms": {arm: [run.name for run in its] for arm, its in comparison.arms.items()},
        "runs": [_entry(run, comparison, ranges.get(run.name)) for run in comparison.every_run],
        "pairs": [*map(asdict, pairs)],
    }
    return LogAudit(report, comparison, metrics, pairs)


def _entry(run: LoggedRun, comparison: Comparison, stable_range: dict[str, Any] | None) -> dict[str, Any]:
    return {
        "name": run.name,
        "files": run.paths,
        "arm": comparison.arm_of.get(run.name),
        "setting": comparison.setting_of.get(run.name) or None,
        "seeds": comparison.seeds_of(run),
        "paired_as": comparison.seed_of.get(run.name),
        "data_order": run.order,
        "first_step": run.first_step,
        "last_step": run.last_step,
        "stable_range": stable_range,
    }

"""Every harness check that a set of logs has evidence for."""

from dataclasses import replace
from typing import NamedTuple

from rollbook.audit.findings import Report
from rollbook.audit.verl.between_runs import check_orders, check_settings
from rollbook.audit.verl.comparison import Comparison
from rollbook.audit.verl.design import Design
from rollbook.audit.verl.logged_runs import read_runs
from rollbook.audit.verl.outcomes import check_pairs, check_stability, scored_metrics

_UNSEEN = {
    3: "a log does not say which batch each update had. `rollbook audit batches` takes their fingerprints",
    4: "a log cannot show that a loss is right. `rollbook.audit.check_loss` tests its code",
    7: "claims are answered only for runs in a ledger, by `rollbook audit runs --claims`",
}


class LogAudit(NamedTuple):
    report: Report
    comparison: Comparison
    metrics: list[str]  # that the runs are scored by


def audit_logs(design: Design) -> LogAudit:
    report = Report(subject="verl logs")
    comparison = Comparison(design, read_runs(design, report))
    metrics = scored_metrics(comparison)
    runs = {
        run.name: report.stats[run.name] | {"files": run.paths, "last_step": run.last_step, "data_order": run.order}
        for run in comparison.every_run
    }
    for found in (check_settings(comparison), check_orders(comparison)):
        report.extend(replace(found, stats={})).stats.update(found.stats)
    report.extend(replace(check_stability(comparison), subject="stable_range"))
    report.extend(replace(check_pairs(comparison, metrics, report), subject="paired"))
    report.no_evidence += _UNSEEN.items()
    arms = {arm: [run.name for run in its] for arm, its in comparison.arms.items()}
    report.stats |= {"arms": arms, "are_arms_inferred": not design.arms, "seeds": comparison.seed_of, "runs": runs}
    return LogAudit(report, comparison, metrics)

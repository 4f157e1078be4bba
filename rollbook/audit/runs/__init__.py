"""Every harness check that the ledger has evidence for."""

from collections.abc import Sequence
from typing import NamedTuple

from rollbook.audit.findings import Report
from rollbook.audit.runs.between_runs import check_orders, check_settings
from rollbook.audit.runs.claim_file import Claim
from rollbook.audit.runs.claims import check_claims
from rollbook.audit.runs.comparison import Comparison, chosen_runs
from rollbook.audit.runs.design import Design
from rollbook.audit.runs.evidence import Run, read_openings, read_runs
from rollbook.audit.runs.outcomes import check_pairs, check_stability
from rollbook.audit.runs.updates import Updates
from rollbook.audit.runs.within_runs import check_clip, check_data
from rollbook.consumers.ledger.reader import Ledger
from rollbook.schemas.phrases import some

__all__ = ["Audit", "Design", "Run", "Updates", "audit_runs"]


class Audit(NamedTuple):
    report: Report
    runs: list[Run]
    arm_of: dict[str, str]
    baseline: str | None = None


def audit_runs(ledger: Ledger, design: Design, claims: Sequence[Claim] = ()) -> Audit:
    openings = read_openings(ledger)
    declared = chosen_runs(design, openings)
    comparison = Comparison(design, read_runs(ledger, openings, [*declared], design), declared)
    arms = {arm: [run.name for run in comparison.in_arm(arm)] for arm in comparison.arms}
    report = Report(subject=_subject(arms), stats={"arms": arms, "seeds": comparison.seed_of, "runs": {}})
    for run in comparison.runs:
        _add_trainers(report, run, design)
    for found in (check_settings(comparison), check_orders(comparison)):
        _add(report, found, "settings")
    report.lacks(4, "the ledger cannot see a loss. Test yours with `rollbook.audit.check_loss`")
    _add(report, check_stability(comparison), "stable_range")
    _add(report, check_pairs(comparison), "paired")
    if claims:
        report.extend(answered := check_claims(comparison, claims))
        report.stats["claims"] = report.stats.pop(answered.subject)["claims"]
    else:
        report.lacks(7, "no file of claims was given with --claims")
    return Audit(report, comparison.runs, comparison.arm_of, design.baseline)


def _subject(arms: dict[str, list[str]]) -> str:
    return "; ".join(arm if runs == [arm] else f"arm {arm}: {some(runs)}" for arm, runs in arms.items())


def _add(report: Report, found: Report, key: str) -> None:
    report.extend(Report(found.findings, found.stats, key, found.no_evidence))


def _add_trainers(report: Report, run: Run, design: Design) -> None:
    stats: dict[str, dict[str, object]] = {group: {} for group in run.trainers}
    report.stats["runs"][run.name] = {"data_order": run.order, "trainers": stats}
    if not run.trainers:
        for check in (1, 3):
            report.lacks(check, f"{run.name}: no trainer has committed an update")
    for group in run.trainers:
        for found in (check_clip(run, group, design), check_data(run, group, design)):
            stats[group] |= found.stats
            report.extend(Report(found.findings, no_evidence=found.no_evidence), f"{run.label(group)}: ")

"""What the terminal and the pages say alike about a whole report."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import replace

from rollbook.audit.findings import CHECKS, Report
from rollbook.schemas.phrases import some


def in_words(checks: Iterable[int]) -> str:
    return ", ".join(CHECKS[check] for check in sorted({*checks}))


def unchecked(report: Report, beyond_logs: Collection[int] = ()) -> str:
    """Checks that no log could answer are set apart, since nobody left their evidence out."""
    lacking = dict(report.no_evidence).keys() - {*beyond_logs}
    missing = f"Evidence is missing for {in_words(lacking)}, which is not a pass." if lacking else ""
    return f"{missing} No log can settle these checks: {in_words(beyond_logs)}.".strip() if beyond_logs else missing


def with_each_lack_once(report: Report, runs: Collection[str]) -> Report:
    """What several runs lack alike is said once, of all of them."""
    groups: dict[tuple[int, str, str], list[str]] = defaultdict(list)
    for check, reason in report.no_evidence:
        before, run, after = _around_run(reason, runs)
        groups[check, before, after].append(run)
    lacking = []
    for (check, before, after), named in groups.items():
        names = [*dict.fromkeys(named)]
        who = f"the {len(runs)} runs" if len(names) == len(runs) else some(names)
        lacking.append((check, before + (f"each of {who}" if len(names) > 1 else names[0]) + after))
    return replace(report, no_evidence=lacking)


def _around_run(reason: str, runs: Iterable[str]) -> tuple[str, str, str]:
    """Where a clause has a run for its subject."""
    clauses = f": {reason}"
    for run in runs:
        for subject in (f": {run}: ", f": {run} has "):
            if (start := clauses.find(subject)) >= 0:
                return reason[:start], run, reason[start + len(run) :]
    return "", "", reason

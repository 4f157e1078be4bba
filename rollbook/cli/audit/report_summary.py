"""What `report` says in the terminal, beside the page."""

from collections.abc import Iterator

from rollbook.audit.findings import LEVELS
from rollbook.audit.learning import Learning
from rollbook.audit.runs import Audit
from rollbook.audit.wording import in_words
from rollbook.schemas.phrases import counted

_BETWEEN_RUNS, _CLAIMS = {2, 6}, 7
_MOST_RUNS = 4


def summary_lines(output: str, audit: Audit, learning: Learning, has_claims: bool) -> Iterator[str]:
    report = audit.report
    failures, warnings = (len(report.by_level(level)) for level in LEVELS[:2])
    tags = f" Found: {', '.join(report.tags)}." if report.tags else ""
    yield f"Wrote {output}: {failures} failed, {warnings} warned.{tags}"
    for each in learning.held_out[:_MOST_RUNS]:
        yield f"{each.label}: {each}"
    for run, words in [*learning.habits.items()][:_MOST_RUNS]:
        yield f"{run}: {words}"
    for row in [row for row in learning.groups if row["equal_batches"]][:_MOST_RUNS]:
        batches = counted(row["batches"], "batch", "batches")
        yield f"{row['run']}: in {row['equal_batches']} of {batches}, each group's rewards were all equal."
    if unchecked := _unchecked(audit, has_claims):
        yield f"Not checked, for want of evidence: {unchecked}. The page says what each needs."


def _unchecked(audit: Audit, has_claims: bool) -> str:
    """Without those that nobody asked for: a comparison of a single run, or claims where none were made."""
    unasked = (_BETWEEN_RUNS if len(audit.runs) == 1 else set()) | (set() if has_claims else {_CLAIMS})
    return in_words(dict(audit.report.no_evidence).keys() - unasked)

"""A report's findings, sorted into the parts of a page's verdict."""

from collections.abc import Collection

from rollbook.audit.findings import BUGS, CHECKS, LEVELS, Finding, Report
from rollbook.audit.wording import in_words, unchecked

_PAIRS, _CLAIMS = 6, 7


def verdict_of(report: Report, command: str, beyond_logs: Collection[int] = ()) -> dict[str, object]:
    """`command` prints the findings for which the page has no room."""
    findings = sorted(report.findings, key=_worst_first)
    return {
        "command": command,
        "report": report,
        "checks": CHECKS,
        "bugs": BUGS,
        "unchecked": unchecked(report, beyond_logs),
        "findings": [each for each in findings if each.check != _CLAIMS and each.level != "info"],
        "notes": [each for each in findings if each.check not in (_PAIRS, _CLAIMS) and each.level == "info"],
        "pairs": [each for each in findings if each.check == _PAIRS and each.level == "info"],
        "passed": in_words(_passed(report)),
        "claims": [each for each in findings if each.check == _CLAIMS],
    }


def _worst_first(finding: Finding) -> tuple[int, bool, int]:
    return LEVELS.index(finding.level), not finding.tag, finding.check


def _passed(report: Report) -> list[int]:
    """The checks that measured something, lacked nothing and found no fault."""
    doubted = {each.check for each in report.findings if each.level != "info" or each.evidence.get("doubted_by")}
    return sorted({each.check for each in report.findings} - doubted - dict(report.no_evidence).keys())

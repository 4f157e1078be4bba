"""An audit of logs for people to read: which files it is about, and what several logs of an arm share, said once."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from rollbook.audit.findings import Report
from rollbook.audit.verl.auditing import LogAudit
from rollbook.schemas.phrases import counted, some

_FIGURE = re.compile(r"(?<![\w.])(\d+(?:\.\d+)?(?:e[-+]\d+)?)(?!\w|\.\d)")
_PLACES = re.compile(r"\d, \d|\d to \d|line \d")  # a range would misstate these


def heading(audit: LogAudit) -> Iterator[str]:
    comparison = audit.comparison
    if len(comparison.every_run) > 1:
        source = "as given" if comparison.design.arms else "inferred from names and settings; --arm NAME=GLOB sets them"
        yield f"{counted(len(comparison.runs), 'run')} in {counted(len(comparison.arms), 'arm')}, {source}"
        for arm, runs in comparison.arms.items():
            yield f"  {arm}"
            for run in runs:
                files = " + ".join(map(str, run.paths))
                yield f"    {files}  (seed {comparison.seed_label(run)}, to step {run.last_step})"


def condensed(audit: LogAudit) -> Report:
    """Findings that differ only in their figures become one, with each figure's range."""
    report = audit.report
    findings = _merged(
        audit, [((each.check, each.level, each.tag), f"{each.title}\n{each.detail}") for each in report.findings]
    )
    lacking = _merged(audit, [(check, reason) for check, reason in report.no_evidence])
    return replace(
        report,
        findings=[
            replace(report.findings[index], title=text.partition("\n")[0], detail=text.partition("\n")[2])
            for index, text in findings
        ],
        no_evidence=[(report.no_evidence[index][0], text) for index, text in lacking],
    )


def _merged(audit: LogAudit, entries: list[tuple[object, str]]) -> list[tuple[int, str]]:
    """Each entry has a kind and a text. Gives the place of the first of each group, and the group's text."""
    comparison = audit.comparison
    groups: dict[object, list[tuple[int, str, str]]] = defaultdict(list)
    for index, (kind, text) in enumerate(entries):
        name = next((name for name in comparison.arm_of if text.startswith(f"{name}: ") and "\n" not in name), "")
        rest = text.removeprefix(f"{name}: ")
        wording = rest if _PLACES.search(rest) else tuple(_FIGURE.split(rest)[::2])
        groups[(kind, comparison.arm_of[name], wording) if name else index].append((index, name, rest))
    merged = []
    for group in groups.values():
        indices, names, texts = zip(*group, strict=True)
        if len({*names}) < max(len(names), 2):
            merged += [(index, entries[index][1]) for index in indices]
        else:
            arm = comparison.arm_of[names[0]]
            who = f"{arm}, all {len(names)} runs" if len(names) == len(comparison.arms[arm]) else some(names)
            merged.append((indices[0], f"{who}: {_with_ranges(texts)}"))
    return merged


def _with_ranges(texts: tuple[str, ...]) -> str:
    def spanned(parts: tuple[str, ...]) -> str:
        return parts[0] if len({*parts}) == 1 else f"{min(parts, key=float)} to {max(parts, key=float)}"

    return "".join(map(spanned, zip(*map(_FIGURE.split, texts), strict=True)))

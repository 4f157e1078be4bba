"""An audit of logs for people to read: which files it is about, and what several logs of an arm share, said once."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from rollbook.audit.findings import Finding, Report
from rollbook.audit.verl.auditing import LogAudit
from rollbook.audit.verl.comparison import Comparison
from rollbook.audit.wording import with_each_lack_once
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
    report = with_each_lack_once(audit.report, [run.name for run in audit.comparison.every_run])
    return replace(report, findings=[*_merged(audit.comparison, report.findings)])


def _merged(comparison: Comparison, findings: list[Finding]) -> Iterator[Finding]:
    groups: dict[object, list[tuple[Finding, str, str]]] = defaultdict(list)
    for index, finding in enumerate(findings):
        text = f"{finding.title}\n{finding.detail}"
        name = next((name for name in comparison.arm_of if text.startswith(f"{name}: ") and "\n" not in name), "")
        rest = text.removeprefix(f"{name}: ")
        wording = rest if _PLACES.search(rest) else tuple(_FIGURE.split(rest)[::2])
        kind = (finding.check, finding.level, finding.tag, comparison.arm_of[name], wording) if name else index
        groups[kind].append((finding, name, rest))
    for group in groups.values():
        alike, names, texts = zip(*group, strict=True)
        if len({*names}) < max(len(names), 2):
            yield from alike
        else:
            arm = comparison.arm_of[names[0]]
            who = f"{arm}, all {len(names)} runs" if len(names) == len(comparison.arms[arm]) else some(names)
            title, _, detail = _with_ranges(texts).partition("\n")
            yield replace(alike[0], title=f"{who}: {title}", detail=detail)


def _with_ranges(texts: tuple[str, ...]) -> str:
    def spanned(parts: tuple[str, ...]) -> str:
        return parts[0] if len({*parts}) == 1 else f"{min(parts, key=float)} to {max(parts, key=float)}"

    return "".join(map(spanned, zip(*map(_FIGURE.split, texts), strict=True)))

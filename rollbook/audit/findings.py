"""What every harness check gives back."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Self

from rollbook.schemas.errors import CheckFailed, InputError
from rollbook.schemas.showing import plain, printable

IDLE_CLIP = "Idle Clip"
LOST_SEED = "Lost Seed"
STUCK_BATCH = "Stuck Batch"
ROGUE_NORMALISER = "Rogue Normaliser"

BUGS = {
    IDLE_CLIP: "The sampler's weights lag behind the learner's, and nothing in the loss corrects for it.",
    LOST_SEED: "Runs that are counted as independent share a seed or a data order.",
    STUCK_BATCH: "One batch is trained on again and again.",
    ROGUE_NORMALISER: "The loss divides by something other than its equation does.",
}

LEVELS = ("fail", "warn", "info")
CHECKS = {
    1: "the clip",
    2: "arms and seeds",
    3: "each update's data",
    4: "the loss",
    5: "stable range",
    6: "paired differences",
    7: "claims",
}
_FORMAT = 1
_COLOURS = {"fail": 31, "warn": 33, "info": 36, "none": 35}


class HarnessCheckError(CheckFailed, AssertionError):
    """A report has a finding at the level `fail`."""


class UnusableEvidence(InputError, ValueError):
    """What a check was given cannot be checked."""


@dataclass
class Finding:
    """`fail` contradicts the design, `warn` may, and `info` is a measurement. `tag` names a known bug."""

    check: int
    level: str
    title: str
    detail: str = ""
    evidence: dict[str, Any] = field(default_factory=dict)
    tag: str = ""

    def __post_init__(self) -> None:
        if self.level not in LEVELS:
            raise UnusableEvidence(f"a finding's level is fail, warn or info, not {self.level!r:.60}")


@dataclass
class Report:
    """`no_evidence` has what could not be checked, as (check, reason). That is neither a failure nor a pass."""

    findings: list[Finding] = field(default_factory=list)
    stats: dict[str, Any] = field(default_factory=dict)
    subject: str = ""
    no_evidence: list[tuple[int, str]] = field(default_factory=list)

    def add(self, check: int, level: str, title: str, detail: str = "", tag: str = "", **evidence: Any) -> Finding:
        self.findings.append(Finding(check, level, title, detail, evidence, tag))
        return self.findings[-1]

    def lacks(self, check: int, reason: str) -> Self:
        self.no_evidence.append((check, reason))
        return self

    def extend(self, other: "Report", prefix: str = "") -> Self:
        """Takes in another's findings, and its stats under the prefix, or else under its subject."""
        self.findings += [replace(finding, title=prefix + finding.title) for finding in other.findings]
        self.no_evidence += [(check, prefix + reason) for check, reason in other.no_evidence]
        if other.stats:
            self.stats.setdefault(prefix.removesuffix(": ") or other.subject, {}).update(other.stats)
        return self

    def by_level(self, level: str) -> list[Finding]:
        return [finding for finding in self.findings if finding.level == level]

    @property
    def ok(self) -> bool:
        return all(finding.level != "fail" for finding in self.findings)

    @property
    def tags(self) -> list[str]:
        """The bugs that its failures name."""
        return sorted({finding.tag for finding in self.by_level("fail")} - {""})

    def raise_on_fail(self) -> None:
        if not self.ok:
            raise HarnessCheckError(self.format())

    def to_dict(self) -> dict[str, Any]:
        document = {
            "format": _FORMAT,
            "subject": self.subject,
            "ok": self.ok,
            "tags": self.tags,
            "findings": [vars(finding) for finding in self._worst_first(LEVELS)],
            "no_evidence": [{"check": check, "reason": reason} for check, reason in self.no_evidence],
            "stats": self.stats,
        }
        return {key: plain(value) for key, value in document.items()}

    def to_json(self, indent: int | None = None) -> str:
        """Strict JSON, in which a number that is not finite is null."""
        return json.dumps(self.to_dict(), indent=indent)

    def format(self, levels: Iterable[str] = LEVELS, color: bool = False) -> str:
        def entry(level: str, check: int, tag: str, title: str) -> str:
            label = f"\x1b[{_COLOURS[level]}m[{level.upper()}]\x1b[0m" if color else f"[{level.upper()}]"
            name = tag or CHECKS.get(check)
            return f"  {label} check {check}{f' ({name})' if name else ''}: {printable(title)}"

        lines = []
        for finding in self._worst_first(levels):
            lines.append(entry(finding.level, finding.check, finding.tag, finding.title))
            lines += [" " * 9 + printable(line) for line in finding.detail.split("\n") if line]
        lines += [entry("none", check, "", f"no evidence: {reason}") for check, reason in sorted(self.no_evidence)]
        heading = [printable(self.subject)] if self.subject else []
        return "\n".join(heading + (lines or ["  nothing to report"]))

    def __str__(self) -> str:
        return self.format()

    def _worst_first(self, levels: Iterable[str]) -> list[Finding]:
        shown = set(levels)
        chosen = [finding for finding in self.findings if finding.level in shown]
        return sorted(chosen, key=lambda finding: (LEVELS.index(finding.level), finding.check))


def add_part(whole: Report, part: Report, label: str | None) -> None:
    """Under its label. A sole part has none, and its stats are the whole's own."""
    if label is None:
        whole.extend(replace(part, stats={})).stats.update(part.stats)
    else:
        whole.extend(part, f"{label}: ")

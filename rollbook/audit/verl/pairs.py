"""Check 6 on logs: how far one arm is ahead of another, and what puts that in doubt."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

from rollbook.audit.findings import LOST_SEED, Finding, Report
from rollbook.audit.paired import signed
from rollbook.audit.pairing import (
    Entrant,
    SeedRow,
    arm_pairs,
    judge_evaluations,
    judge_lengths,
    origin_of_values,
    pair_by_seed,
    seed_rows,
)
from rollbook.audit.verl.comparison import Comparison
from rollbook.audit.verl.logged_runs import REWARD, LoggedRun
from rollbook.audit.verl.scores import MOST_METRICS, is_validation, judge_starts, judge_validation_files, score_of
from rollbook.audit.wording import in_words
from rollbook.schemas.phrases import counted, some

_MOST_ROWS = 20


@dataclass(frozen=True)
class Pair:
    """`a` less `b`, times `scale`. Its fields are keys of the JSON."""

    a: str
    b: str
    metric: str
    setting: str | None  # of a sweep
    scale: float
    mean: float
    interval: list[float] | None
    are_replicates: bool
    by_seed: list[SeedRow]
    taken_from: dict[str, str]  # by run
    doubted_by: list[int]  # checks

    @property
    def name(self) -> str:
        return _name(self.a, self.b, self.metric, self.setting)

    def shown(self, difference: float) -> str:
        return signed(difference, max(abs(row.difference) for row in self.by_seed))

    def answer(self) -> str:
        ahead, behind = (self.a, self.b) if self.mean > 0 else (self.b, self.a)
        lead = f"{ahead} is ahead of {behind} by {self.shown(abs(self.mean)).lstrip('+')}"
        said = f"{lead if self.mean else f'{self.a} ties with {self.b}'} in {self.metric}"
        said += f" at {self.setting}" if self.setting else ""
        may_be_chance = self.interval is not None and self.interval[0] <= 0 <= self.interval[1]
        if self.doubted_by:
            said += f", but the audit puts that in doubt ({in_words(self.doubted_by)})."
            return said + " The 95% interval includes 0." * may_be_chance
        if self.interval is None:
            return f"{said}, on too few seeds to rule out chance."
        return f"{said}, {'but the 95% interval includes' if may_be_chance else 'and the 95% interval excludes'} 0."

    def remarks(self) -> str:
        if self.interval:
            spread = f"The 95% interval is {' to '.join(map(self.shown, self.interval))}."
        else:
            cause = "There are too few seeds" if self.are_replicates else "The runs are not all replicates"
            spread = f"{cause}, so there is no interval."
        scaled = f" Differences are multiplied by {self.scale:g}." * (self.scale != 1)
        return f"{spread} {origin_of_values(self.taken_from)}{scaled}"


def check_pairs(comparison: Comparison, metrics: list[str], earlier: Report) -> tuple[Report, list[Pair]]:
    """`earlier` has the other checks' findings, which a difference must be read with."""
    report, pairs = Report(), list[Pair]()
    finished = [run for run in comparison.runs if not run.is_unfinished]  # check 5 has warned of the others
    judge_lengths(report, {run.name: run.last_step for run in finished})
    judge_validation_files(report, comparison, metrics)
    if len(comparison.arms) < 2:
        return report.lacks(6, "it takes two arms to pair runs"), pairs
    if not metrics:
        return report.lacks(6, f"no log has a validation score. --metric {REWARD} pairs the training reward"), pairs
    if more := metrics[MOST_METRICS:]:
        report.lacks(6, f"{some(more)}: not paired; choose one with --metric")
    doubts = [each for each in earlier.findings + report.findings if each.level != "info"]
    for a, b in arm_pairs([*comparison.arms], comparison.design.baseline):
        by_setting = defaultdict(list)
        for run in (*comparison.arms[a], *comparison.arms[b]):
            by_setting[comparison.setting_of[run.name]].append(run)
        theirs = [each for each in doubts if not _is_about_others(each, comparison, {a, b})]
        for metric in metrics[:MOST_METRICS]:
            for setting, runs in by_setting.items():
                found = _measured(comparison, runs, a, b, metric)
                if found.stats.get("pairs"):
                    pairs.append(pair := _pair(comparison, found, theirs, (a, b, metric, setting or None)))
                    _describe(found, pair)
                report.extend(replace(found, stats={}), f"{_name(a, b, metric, setting)}: ")
    return report, pairs


def _name(a: str, b: str, metric: str, setting: str | None) -> str:
    return f"{a} minus {b} in {metric}{f' at {setting}' if setting else ''}"


def _is_about_others(finding: Finding, comparison: Comparison, arms: set[str]) -> bool:
    """By the arm or the runs that it names."""
    named = finding.evidence.get("runs") or [run for run in comparison.arm_of if finding.title.startswith(f"{run}: ")]
    about = {finding.evidence.get("arm"), *map(comparison.arm_of.get, named)} - {None}
    return bool(about) and about.isdisjoint(arms)


def _measured(comparison: Comparison, runs: list[LoggedRun], a: str, b: str, metric: str) -> Report:
    scale, arm_of = comparison.design.scale, comparison.arm_of
    scores = {run.name: score for run in runs if (score := score_of(run, metric))}
    entrants = [Entrant(name, arm_of[name], comparison.seed_of[name], score) for name, score in scores.items()]
    lacking = [run.name for run in runs if run.name not in scores]
    is_one_sided = lacking and len({each.arm for each in entrants}) < 2
    report = Report() if is_one_sided else pair_by_seed(entrants, a, b, False, scale)
    if lacking:
        report.lacks(6, f"it is not in {some(lacking)}")
    report.findings = [replace(each, level="warn") for each in report.findings if each.level != "info"]
    if report.stats.get("pairs") and is_validation(metric):
        ended = [run for run in runs if run.name in scores and run.last_step and not run.is_unfinished]
        if ended:
            judge_evaluations(report, {run.name: (max(run.curve(metric)), run.last_step) for run in ended}, "step")
        starts: dict[str, list[float]] = {a: [], b: []}
        for run in runs:
            if math.isfinite(start := run.curve(metric).get(0, math.nan)):
                starts[arm_of[run.name]].append(start)
        judge_starts(report, starts, report.stats["mean"] / scale)
    return report


def _pair(comparison: Comparison, found: Report, doubts: list[Finding], what: tuple[str, str, str, str | None]) -> Pair:
    are_replicates = all(each.tag != LOST_SEED for each in doubts)
    return Pair(
        *what,
        scale=comparison.design.scale,
        mean=found.stats["mean"],
        interval=found.stats["interval"] if are_replicates else None,
        are_replicates=are_replicates,
        by_seed=seed_rows(found.stats),
        taken_from=found.stats["taken_from"],
        doubted_by=sorted({each.check for each in doubts + found.findings}),
    )


def _describe(found: Report, pair: Pair) -> None:
    over = counted(len(pair.by_seed), "seed" if pair.are_replicates else "pair")
    detail = "\n".join([pair.remarks(), *_table(pair)])
    found.add(6, "info", f"mean {pair.shown(pair.mean)} over {over}", detail, doubted_by=pair.doubted_by)


def _table(pair: Pair) -> Iterator[str]:
    rows = [("seed" if pair.are_replicates else "run", pair.a, pair.b, "difference")]
    rows += [
        (row.seed, f"{row.a:.4g}", f"{row.b:.4g}", pair.shown(row.difference)) for row in pair.by_seed[:_MOST_ROWS]
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        yield "  " + "  ".join(map(str.ljust, row, widths)).rstrip()
    if (more := len(pair.by_seed) - _MOST_ROWS) > 0:
        yield f"  and {more} more"

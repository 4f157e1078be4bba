"""Check 7: each claim holds, fails or has no evidence."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import yaml

from rollbook.audit.arms import check_arms
from rollbook.audit.findings import Report
from rollbook.audit.naming import SEED_KEYS
from rollbook.audit.runs.between_runs import check_orders, check_restarts
from rollbook.audit.runs.claim_file import Claim
from rollbook.audit.runs.comparison import Comparison
from rollbook.audit.runs.evidence import Run
from rollbook.audit.runs.outcomes import paired_arms, reward_curve
from rollbook.audit.runs.within_runs import check_age, check_clip, check_data
from rollbook.audit.stability import range_of
from rollbook.schemas.dotted_settings import matches
from rollbook.schemas.errors import did_you_mean
from rollbook.schemas.phrases import some

HOLDS, FAILS, NO_EVIDENCE = "holds", "fails", "no evidence"

_Answers = Iterator[tuple[str, str]]  # on each part of a claim, with the reason


def keys_in(claim: Claim) -> list[str]:
    """What it declares to vary."""
    return re.split(r",? and |, ?", claim.parts["keys"].replace("`", "")) if claim.kind == "differ" else []


def check_claims(comparison: Comparison, claims: Sequence[Claim]) -> Report:
    """A claim with no evidence fails the audit too: it is one that the user means to make."""
    report = Report(subject="check 7: claims", stats={"claims": []})
    for claim in claims:
        parts = list(_ANSWERERS[claim.kind](comparison, claim))
        answer = next((each for each in (FAILS, NO_EVIDENCE, HOLDS) if each in dict(parts)), NO_EVIDENCE)
        reasons = [reason for each, reason in parts if each == answer]
        report.stats["claims"].append({"claim": claim.text, "answer": answer, "reasons": reasons})
        level = "info" if answer == HOLDS else "fail"
        report.add(7, level, f"{answer}: {claim.text}", f"{some(reasons, 4)}.", claim=claim.text, answer=answer)
    return report


def _runs(comparison: Comparison, claim: Claim) -> list[Run]:
    arm = claim.parts.get("arm")
    return comparison.runs if arm is None else comparison.in_arm(comparison.checked_arm(arm, claim.place))


def _answers_in(report: Report, prefix: str = "") -> _Answers:
    """What a check only warns of is not shown to hold."""
    answers = {"fail": FAILS, "warn": NO_EVIDENCE, "info": HOLDS}
    yield from ((answers[finding.level], prefix + finding.title) for finding in report.findings)
    yield from ((NO_EVIDENCE, prefix + reason) for _, reason in report.no_evidence)


def _of_each_trainer(comparison: Comparison, claim: Claim, check: Callable[[Run, str], Report]) -> _Answers:
    for run in _runs(comparison, claim):
        if not run.trainers:
            yield NO_EVIDENCE, f"{run.name} has no update"
        for group in run.trainers:
            yield from _answers_in(check(run, group), f"{run.label(group)}: ")


def _differ(comparison: Comparison, claim: Claim) -> _Answers:
    if len(comparison.arms) < 2:
        yield NO_EVIDENCE, "there is only one arm"
        return
    recorded = {key for settings in comparison.settings.values() for key in settings}
    named = [*map(comparison.full_key, keys_in(claim))]
    for entry in (absent := [entry for entry in named if not any(matches(key, [entry]) for key in recorded)]):
        yield NO_EVIDENCE, f"not every run recorded {entry}{did_you_mean(entry, recorded)}"
    vary, ignored = [entry for entry in named if entry not in absent], [*comparison.ignored, *SEED_KEYS]
    for finding in check_arms(comparison.settings, comparison.arm_of, vary, (), ignored).findings:
        yield HOLDS if finding.level == "info" else FAILS, finding.title
    yield from ((FAILS, each.title) for each in check_orders(comparison).findings if "seed" in each.evidence)
    yield from _answers_in(check_restarts(comparison))
    if by_name := [key for key in comparison.only_names if not matches(key, ignored)]:
        yield HOLDS, f"but the run's own name is in {some(by_name)}"
    # A part that no run has is as alike as can be told. One that only some have is not.
    if any(len(lacking) < len(comparison.runs) for lacking in comparison.unrecorded.values()):
        yield from ((NO_EVIDENCE, gap) for gap in comparison.gaps())
    elif any(run.trainers for run in comparison.runs):
        yield from ((HOLDS, f"but {gap}") for gap in comparison.gaps())


def _age(comparison: Comparison, claim: Claim) -> _Answers:
    return _of_each_trainer(comparison, claim, lambda run, group: check_age(run.trainers[group], int(claim.parts["n"])))


def _once(comparison: Comparison, claim: Claim) -> _Answers:
    def check(run: Run, group: str) -> Report:
        found = check_data(replace(run, bounds={}), group, replace(comparison.design, uses=1, max_age=None))
        return Report([each for each in found.findings if each.level != "info"] or found.findings[:1])

    return _of_each_trainer(comparison, claim, check)


def _corrected(comparison: Comparison, claim: Claim) -> _Answers:
    return _of_each_trainer(comparison, claim, lambda run, group: check_clip(run, group, comparison.design))


def _orders(comparison: Comparison, _: Claim) -> _Answers:
    if len({*comparison.seed_of.values()}) < 2:
        yield NO_EVIDENCE, "there is only one seed"
    yield from _answers_in(check_orders(comparison))


def _beats(comparison: Comparison, claim: Claim) -> _Answers:
    a, b = (comparison.checked_arm(claim.parts[side], claim.place) for side in "ab")
    if a == b:
        yield FAILS, "they are one arm"
        return
    for name, report in paired_arms(comparison, a, b, claim.parts.get("metric")).items():
        doubts = [each.title for each in report.findings if each.level != "info"]
        yield from ((NO_EVIDENCE, f"{name}: {each}") for each in doubts + [why for _, why in report.no_evidence])
        if not (stats := report.stats).get("pairs"):
            continue
        if claim.kind == "every_seed":
            behind = [f"{gap:+.4g} on seed {seed}" for seed, gap in stats["differences"].items() if gap <= 0]
            yield (FAILS, f"{name} is {some(behind)}") if behind else (HOLDS, f"{name} is at least {stats['min']:+.4g}")
        elif stats["mean"] <= 0:
            yield FAILS, f"{name} is {stats['mean']:+.4g} on average"
        elif stats["interval"] is None:
            yield NO_EVIDENCE, f"{name}: there are too few seeds for an interval"
        else:
            low, high = stats["interval"]
            yield HOLDS if low > 0 else NO_EVIDENCE, f"{name} has a 95% interval of {low:+.4g} to {high:+.4g}"


def _stable(comparison: Comparison, claim: Claim) -> _Answers:
    for run in _runs(comparison, claim):
        if (found := range_of(reward_curve(run))) is None:
            yield NO_EVIDENCE, f"{run.name} has too few updates with a reward"
        elif found.covers(int(claim.parts.get("n", found.last))):
            yield HOLDS, f"{run.name} is healthy up to update {found.healthy_to}"
        elif found.cause:
            yield FAILS, f"{run.name}: {found.cause}"
        else:
            yield NO_EVIDENCE, f"{run.name} ends at update {found.last}"


def _setting(comparison: Comparison, claim: Claim) -> _Answers:
    key, text = comparison.full_key(claim.parts["key"]), claim.parts["value"]
    for run in _runs(comparison, claim):
        if key not in run.settings:
            yield NO_EVIDENCE, f"{run.name} recorded no {key}{did_you_mean(key, run.settings)}"
        elif not _spells(text, value := run.settings[key]):
            yield FAILS, f"{run.name} has {value!r:.80}"
        elif earlier := [stage[key] for stage in run.stages if key in stage and not _spells(text, stage[key])]:
            yield FAILS, f"{run.name} had {earlier[0]!r:.80} before a restart"
        else:
            yield HOLDS, f"{run.name} has {value!r:.80}"


def _spells(text: str, value: object) -> bool:
    try:
        read = float(text) if type(value) in (int, float) else yaml.safe_load(text)
    except (ValueError, yaml.YAMLError):
        read = text
    return text == str(value) or (read == value and isinstance(read, bool) == isinstance(value, bool))


_ANSWERERS: dict[str, Callable[[Comparison, Claim], _Answers]] = {
    "differ": _differ,
    "age": _age,
    "every_seed": _beats,
    "on_average": _beats,
    "once": _once,
    "orders": _orders,
    "corrected": _corrected,
    "stable": _stable,
    "setting": _setting,
}

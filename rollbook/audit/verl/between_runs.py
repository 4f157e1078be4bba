"""Check 2 on logs: settings, seeds and data orders."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from rollbook.audit.arm_settings import ArmSettings
from rollbook.audit.arms import check_arms
from rollbook.audit.findings import Finding, Report
from rollbook.audit.orders import DATA_ORDER, check_data_orders
from rollbook.audit.verl.comparison import Comparison
from rollbook.audit.verl.logged_runs import PROMPT_LENGTH, VALIDATION_FILES, LoggedRun
from rollbook.schemas.dotted_settings import matches
from rollbook.schemas.phrases import counted, some

_MOST_KEYS_SHOWN = 20
_SCORING = (VALIDATION_FILES, "data.val_max_samples", "*.val_kwargs")
_BY_LENGTHS = f"This rests on {PROMPT_LENGTH} in the first steps, since a log shows no prompt."


def check_settings(comparison: Comparison) -> Report:
    design, configs, report = comparison.design, comparison.configs, Report()
    if len(comparison.every_run) < 2 and not design.arms:
        return report.lacks(2, "it takes two runs to compare settings and data orders")
    _report_left_out(report, comparison)
    if lost := [arm for arm in design.arms or comparison.arms if arm not in map(comparison.arm_of.get, configs)]:
        report.lacks(2, f"no log of {some(lost)} has a configuration")
    if (table := comparison.table) is None:
        return report
    # Without one of the arms, what is meant to vary may well be the same in the rest.
    vary, ignored = ((), [*comparison.ignored, *design.vary]) if lost else (design.vary, comparison.ignored)
    found = check_arms(configs, comparison.arm_of, vary, design.replicate, ignored)
    _set_scoring_apart(found, table, comparison.ignored)
    if not design.arms and not design.vary:
        _soften(found, table)
    for finding in found.findings:
        _advise(finding, table, design.vary)
    report.extend(found)
    if unshuffled := [run.name for run in comparison.runs if _is_unshuffled(run)]:
        level = "warn" if "data.seed" in design.replicate and len(configs) > len(comparison.arms) else "info"
        title = "data.shuffle is off, so data.seed does not move the data order"
        report.add(2, level, title, f"In {some(unshuffled)}.")
    return report


def _report_left_out(report: Report, comparison: Comparison) -> None:
    for run in comparison.every_run:
        if (arm := comparison.arm_of.get(run.name)) is None:
            report.add(2, "warn", f"{run.name}: is in no arm, and is not compared")
        elif run.config is None:
            if comparison.design.arms:
                report.add(2, "warn", f"{run.name}: has no whole configuration, and is left out of the arm {arm}")
            report.lacks(2, f"{run.name}: its configuration could not be compared")


def _set_scoring_apart(found: Report, table: ArmSettings, ignored: list[str]) -> None:
    """How runs are scored is never the method, even if it is declared to be."""
    keys = [key for key in table.keys if matches(key, _SCORING) and not matches(key, ignored) and table.differs(key)]
    if keys:
        undeclared = [
            each for each in found.findings if each.evidence.get("undeclared") and each.evidence["key"] in keys
        ]
        found.findings = [each for each in found.findings if each not in undeclared]
        level = "fail" if any(each.level == "fail" for each in undeclared) else "warn"
        detail = f"{table.by_arm(keys[:_MOST_KEYS_SHOWN])}\nIf these are copies of one test, --ignore KEY says so."
        title = "the runs are validated differently, so their scores cannot be compared"
        found.add(2, level, title, detail, key=keys[0], keys=keys)


def _is_of_the_arms(finding: Finding, table: ArmSettings) -> bool:
    """Whether it is about an undeclared setting in which each arm's runs agree, and which so may be the method."""
    is_undeclared = bool(finding.evidence.get("undeclared"))
    return is_undeclared and all(len(table.values(runs, finding.evidence["key"])) == 1 for runs in table.arms.values())


def _soften(found: Report, table: ArmSettings) -> None:
    """Nothing was declared, so nothing fails. A setting that alone tells the arms apart is what they compare."""
    keys = [each.evidence["key"] for each in found.findings if _is_of_the_arms(each, table)]
    found.findings = [each for each in found.findings if not _is_of_the_arms(each, table)]
    differs_otherwise = any(not each.tag for each in found.by_level("fail"))
    for finding in found.by_level("fail"):
        finding.level = "warn"
        finding.detail += "\nThis only warns because no design was declared. With --arm or --vary, it fails."
    if len(keys) == 1:
        found.add(2, "info", f"the arms differ in {keys[0]}, which is taken for the method", table.by_arm(keys))
    elif keys:
        detail = f"{table.by_arm(keys[:_MOST_KEYS_SHOWN])}\nName those that make up the method with --vary KEY."
        title = f"the arms differ in {counted(len(keys), 'setting')}, so a result may come from any of them"
        found.add(2, "warn", title, detail, keys=keys)
    elif len(table.arms) > 1 and not differs_otherwise:
        found.add(2, "info", "no setting tells the arms apart", "They differ in their code, or not at all.")


def _advise(finding: Finding, table: ArmSettings, vary: Sequence[str]) -> None:
    key = finding.evidence.get("key")
    if finding.level == "fail" and _is_of_the_arms(finding, table):
        finding.detail += f"\nIf that is the method, add --vary {key}"
    elif key in vary and not any(matches(each, [str(key)]) for each in table.keys):
        finding.detail = "Check the spelling, and give each key a --vary of its own."
        finding.detail += " If that is right, the setting never reached these runs."


def _is_unshuffled(run: LoggedRun) -> bool:
    return run.settings.get("data.shuffle") is False


def check_orders(comparison: Comparison) -> Report:
    """Equal lengths all but prove one order. Unequal ones under one seed may only be another tokeniser's."""
    report = Report()
    if len(comparison.runs) < 2 or matches(DATA_ORDER, comparison.design.ignore):
        return report
    runs = [run for run in comparison.runs if run.config and run.order]
    if lacking := [run.name for run in comparison.runs if not (run.config and run.order)]:
        who = "the logs" if len(lacking) == len(comparison.runs) else some(lacking)
        needs = f"a configuration, no filtering of groups, and a {PROMPT_LENGTH} that varies in steps 1 to 8"
        report.lacks(2, f"there is no data order for {who}; it takes {needs}")
    if len(runs) > 1:
        seeds = {run.name: "unused" if _is_unshuffled(run) else str(run.settings.get("data.seed")) for run in runs}
        found = check_data_orders({run.name: run.order for run in runs}, seeds)
        shared = [replace(each, level="warn") for each in found.by_level("fail")]
        title = f"{len(runs)} runs have {counted(found.stats['distinct_orders'], 'data order')}"
        distinct = Finding(2, "info", f"{title}, and no two values of data.seed share one")
        found.findings = shared or _repeated_in_arms(comparison, runs) or [distinct]
        for finding in found.findings:
            finding.detail = f"{finding.detail}\n{_BY_LENGTHS}".strip()
        report.extend(replace(found, stats={}))
    return report


def _repeated_in_arms(comparison: Comparison, runs: list[LoggedRun]) -> list[Finding]:
    """Notes only: such runs share data.seed, which the check of the settings judges."""
    alike = defaultdict(list)
    for run in runs:
        alike[comparison.arm_of[run.name], comparison.setting_of[run.name], run.order].append(run.name)
    return [
        Finding(2, "info", f"{len(names)} runs of {arm} saw one data order", f"They are {some(names)}.")
        for (arm, _, _), names in alike.items()
        if len(names) > 1
    ]

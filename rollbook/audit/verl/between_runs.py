"""Check 2 on logs: settings, seeds and data orders."""

from dataclasses import replace

from rollbook.audit.arm_settings import ArmSettings
from rollbook.audit.arms import check_arms
from rollbook.audit.findings import Finding, Report
from rollbook.audit.orders import DATA_ORDER, check_data_orders
from rollbook.audit.verl.comparison import Comparison
from rollbook.audit.verl.logged_runs import PROMPT_LENGTH, LoggedRun
from rollbook.schemas.dotted_settings import matches
from rollbook.schemas.phrases import counted, some

_MOST_KEYS_SHOWN = 20
_BY_LENGTHS = f"This rests on {PROMPT_LENGTH} in the first steps, since a log shows no prompt."


def check_settings(comparison: Comparison) -> Report:
    design, configs, report = comparison.design, comparison.configs, Report()
    if len(comparison.every_run) < 2 and not design.arms:
        return report.lacks(2, "it takes two runs to compare settings and data orders")
    _report_left_out(report, comparison)
    if lost := [arm for arm in design.arms or comparison.arms if arm not in map(comparison.arm_of.get, configs)]:
        report.lacks(2, f"no log of {some(lost)} has a configuration")
    if not configs:
        return report
    # Without one of the arms, what is meant to vary may well be the same in the rest.
    vary, ignored = ((), [*comparison.ignored, *design.vary]) if lost else (design.vary, comparison.ignored)
    found = check_arms(configs, comparison.arm_of, vary, design.replicate, ignored)
    if not design.arms and not design.vary:
        found = _as_inferred(found, comparison)
    for finding in found.findings:
        _advise(finding, comparison)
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


def _as_inferred(found: Report, comparison: Comparison) -> Report:
    """Nothing was declared, so nothing fails. A setting that alone tells the arms apart is what they compare."""
    table = ArmSettings(comparison.configs, comparison.arm_of)
    undeclared = {each.evidence["key"]: each for each in found.by_level("fail") if each.evidence.get("undeclared")}
    keys = [key for key in undeclared if all(len(table.values(runs, key)) == 1 for runs in table.arms.values())]
    explained = {id(undeclared[key]) for key in keys}
    found.findings = [each for each in found.findings if id(each) not in explained]
    for finding in found.by_level("fail"):
        finding.level = "warn"
        finding.detail += "\nThe arms are inferred. With --arm or --vary, this is a failure."
    if len(keys) == 1:
        found.add(2, "info", f"the arms differ in {keys[0]}, which is taken for the method", table.by_arm(keys))
    elif len(table.arms) > 1 and not undeclared:
        found.add(2, "info", "no setting tells the arms apart", "They differ in their code, or not at all.")
    elif keys:
        detail = f"{table.by_arm(keys[:_MOST_KEYS_SHOWN])}\nName those that make up the method with --vary KEY."
        title = f"the arms differ in {counted(len(keys), 'setting')}, so a result may come from any of them"
        found.add(2, "warn", title, detail, keys=keys)
    return found


def _advise(finding: Finding, comparison: Comparison) -> None:
    key = finding.evidence.get("key")
    if finding.level == "fail" and finding.evidence.get("undeclared"):
        finding.detail += f"\nIf that is the method, add --vary {key}"
    elif key in comparison.design.vary and not any(
        matches(each, [str(key)]) for run in comparison.runs for each in run.settings
    ):
        finding.detail = "Check the spelling after --vary. If it is right, the setting never reached these runs."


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
        found.findings = shared or [Finding(2, "info", f"{title}, and no two values of data.seed share one")]
        for finding in found.findings:
            finding.detail = f"{finding.detail}\n{_BY_LENGTHS}".strip()
        report.extend(found)
    return report

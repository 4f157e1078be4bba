"""Check 2 on the ledger: settings, seeds and data orders."""

from dataclasses import replace
from itertools import pairwise

from rollbook.audit.arms import check_arms, note_left_out_by_name
from rollbook.audit.findings import Report
from rollbook.audit.naming import SEED_KEYS
from rollbook.audit.orders import DATA_ORDER, check_data_orders
from rollbook.audit.runs.comparison import Comparison
from rollbook.schemas.dotted_settings import matches
from rollbook.schemas.phrases import some

_FEW_TASKS = 5  # two shuffles of so few may agree by chance


def check_settings(comparison: Comparison) -> Report:
    design, report = comparison.design, check_restarts(comparison)
    if len(comparison.runs) < 2:
        return report.lacks(2, "it takes two runs to compare settings and data orders")
    for gap in comparison.gaps():
        report.lacks(2, gap)
    ignored = [*comparison.ignored, *SEED_KEYS]
    found = check_arms(comparison.settings, comparison.arm_of, design.vary, design.replicate, ignored)
    if not design.arms and not design.vary:  # then the differences may be the very point
        found.findings = [
            replace(each, level="warn") if each.evidence.get("undeclared") else each for each in found.findings
        ]
    _check_seeds(report, comparison)
    note_left_out_by_name(found, [key for key in comparison.only_names if not matches(key, ignored)])
    return report.extend(found)


def check_restarts(comparison: Comparison) -> Report:
    report = Report()
    for run in comparison.runs:
        changed = {key for one, other in pairwise(run.stages) for key in one | other if one.get(key) != other.get(key)}
        if keys := sorted(key for key in changed if not matches(key, comparison.ignored)):
            report.add(2, "warn", f"{run.name}: its trainer was restarted with another {some(keys)}", keys=keys)
    return report


def _check_seeds(report: Report, comparison: Comparison) -> None:
    """A seed that tells one arm's runs apart should do so in every arm."""
    members = {arm: [run.name for run in comparison.in_arm(arm)] for arm in comparison.arms}
    varying = {arm: comparison.differing(names) for arm, names in members.items() if len(names) > 1}
    for key in sorted({key for keys in varying.values() for key in keys if matches(key, SEED_KEYS)}):
        if not matches(key, [*comparison.design.replicate, *comparison.ignored]):
            for arm in (arm for arm, keys in varying.items() if key not in keys):
                value = comparison.settings[members[arm][0]].get(key)
                report.add(2, "warn", f"{key} is {value} in every run of {arm}, and varies in another arm", key=key)


def check_orders(comparison: Comparison) -> Report:
    if len(comparison.runs) < 2 or matches(DATA_ORDER, comparison.design.ignore):
        return Report()
    report, orders = Report(), {}
    for run in comparison.runs:
        if run.order:
            orders[run.name] = run.order
    if few := [run for run in comparison.runs if run.order and len(run.first_tasks) <= _FEW_TASKS]:
        orders |= {run.name: f"{run.order}, data seed {run.settings['data_seed']}" for run in few}
    if lacking := [run.name for run in comparison.runs if not run.order]:
        report.lacks(2, f"there is no order of training tasks in {some(lacking)}")
    if len(orders) > 1:
        # A name stands in for a seed only among replicates.
        alone = {name for name in orders if len(comparison.in_arm(comparison.arm_of[name])) == 1}
        seeds = {name: seed for name, seed in comparison.seed_of.items() if seed != name or name not in alone}
        report.extend(check_data_orders(orders, seeds))
    return report

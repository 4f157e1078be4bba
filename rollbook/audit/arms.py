"""Check 2, by the configurations: whether arms differ in what was declared, and in nothing else."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from itertools import combinations
from typing import Any

from rollbook.audit.arguments import names
from rollbook.audit.arm_settings import ArmSettings
from rollbook.audit.config_files import load_config
from rollbook.audit.findings import Report
from rollbook.audit.replicates import judge_replicates
from rollbook.schemas.dotted_settings import flatten, matches
from rollbook.schemas.phrases import counted, some

__all__ = ["DEFAULT_IGNORE", "check_arms", "flatten", "load_config"]

_NAMES = ("experiment_name", "exp_name", "project_name", "run_name", "run_id", "wandb*")
_FOLDERS = ("output_dir", "log_dir", "logging_dir", "save_dir")
DEFAULT_IGNORE = (
    "trainer.default_local_dir",
    "trainer.default_hdfs_dir",
    "trainer.rollout_data_dir",
    "trainer.validation_data_dir",
    *(f"{section}{key}" for key in _NAMES + _FOLDERS for section in ("", "*.")),
)


def check_arms(
    runs: Mapping[str, Any],
    arm_of: Mapping[str, str] | Callable[[str], str],
    vary: str | Iterable[str] = (),
    replicate: str | Iterable[str] = ("data.seed",),
    ignore: str | Iterable[str] = DEFAULT_IGNORE,
) -> Report:
    """`vary` should differ between arms, and `replicate` within each. Each entry is a key, a parent or a glob."""
    table, vary, ignore = ArmSettings(runs, arm_of), names(vary), names(ignore)

    differing = [key for key in table.keys if table.differs(key) and not matches(key, ignore)]
    by_name = dict.fromkeys(filter(table.differs_by_name_alone, differing))

    def keys_of(entry: str) -> list[str]:
        """`trainer` does not take in `trainer.experiment_name`, but what is asked for by name is never ignored."""
        matched = [key for key in table.keys if matches(key, [entry])]
        return [key for key in matched if key not in by_name and not matches(key, ignore)] or matched

    replicated = {entry: [key for key in keys_of(entry) if key not in vary] for entry in names(replicate)}
    replicated = {entry: keys for entry, keys in replicated.items() if entry not in vary}
    seeds = {key for keys in replicated.values() for key in keys}
    varied = {entry: [key for key in keys_of(entry) if key not in seeds] for entry in vary}
    axes = sorted({key for keys in varied.values() for key in keys})
    cells: dict[str, dict[Hashable, list[str]]] = {arm: {} for arm in table.arms}
    for arm, members in table.arms.items():
        for run in members:
            cells[arm].setdefault(tuple(table.value(run, key) for key in axes), []).append(run)

    report = Report(subject="check 2: arms", stats={"arms": table.arms})
    _judge_varied(report, table, varied, cells)
    judge_replicates(report, table, {arm: [*each.values()] for arm, each in cells.items()}, replicated)
    declared = seeds.union(axes)
    for key in differing:
        if key not in declared and key not in by_name:
            _judge_undeclared(report, table, key)
    if not report.by_level("fail") and not report.by_level("warn") and len(table.flat) > 1:
        title = f"the settings of {len(table.flat)} runs in {counted(len(cells), 'arm')} differ only as declared"
        report.add(2, "info", title, table.by_arm(filter(table.differs, sorted(declared))))
    note_left_out_by_name(report, [key for key in by_name if key not in declared])
    return report


def note_left_out_by_name(report: Report, keys: list[str]) -> None:
    if keys:
        title = f"{counted(len(keys), 'setting')} left out, for differing only by the run's own name"
        report.add(2, "info", title, f"{some(keys)}.", keys=keys)


def _judge_varied(
    report: Report, table: ArmSettings, varied: dict[str, list[str]], cells: dict[str, dict[Hashable, list[str]]]
) -> None:
    differing = []
    for entry, keys in varied.items():
        if not keys:
            report.add(2, "fail", f"{entry} is meant to vary, and no run has it{table.hint(entry)}", key=entry)
        elif moved := [*filter(table.differs, keys)]:
            differing += moved
        else:
            detail = f"Every run has {table.shown(table.flat, entry)}." if keys == [entry] else ""
            report.add(2, "fail", f"{entry} is meant to vary, and is the same in every arm", detail, key=entry)
    if not differing:
        return
    detail = table.by_arm(differing)
    if len(cells) > 1 and len({frozenset(each) for each in cells.values()}) == 1:
        title = f"{some(differing)} should tell the arms apart, and every arm has the same values"
        report.add(2, "fail", title, detail, key=differing[0])
        return
    for one, other in combinations(cells, 2):
        if alike := [
            run for cell in cells[one] if cell in cells[other] for run in cells[one][cell] + cells[other][cell]
        ]:
            title = f"{one} and {other} have runs that agree on all that is meant to vary"
            report.add(2, "warn", title, f"They are {some(alike)}.\n{detail}", key=differing[0], runs=alike)


def _judge_undeclared(report: Report, table: ArmSettings, key: str) -> None:
    values = {arm: table.values(runs, key) for arm, runs in table.arms.items()}
    mixed = {
        arm: some(f"{run} has {table.shown([run], key)}" for run in runs) + "."
        for arm, runs in table.arms.items()
        if len(values[arm]) > 1
    }
    if any(one != other for one, other in combinations(values.values(), 2)):
        where = f"within {some(mixed)} and between arms" if mixed else "between arms"
        title, detail = f"{key} differs {where}, and was not declared", [table.by_arm([key]), *mixed.values()]
        report.add(2, "fail", title, "\n".join(detail), key=key, undeclared=True)
        return
    for arm, runs_values in mixed.items():
        title = f"{key} differs within {arm}, and was not declared"
        report.add(2, "warn", title, runs_values, key=key, arm=arm, undeclared=True)

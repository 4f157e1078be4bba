"""Whether an arm's runs differ in their seeds, and whether arms can be paired by them."""

import math
from collections import Counter
from collections.abc import Hashable
from itertools import combinations

from rollbook.audit.arguments import label
from rollbook.audit.arm_settings import ArmSettings
from rollbook.audit.findings import LOST_SEED, Report
from rollbook.schemas.phrases import some

Cells = dict[str, list[list[str]]]  # each arm's runs, in groups that agree on whatever is varied


def judge_replicates(report: Report, table: ArmSettings, cells: Cells, declared: dict[str, list[str]]) -> None:
    """`declared` has the keys that each entry of `replicate` stands for."""
    groups = [(arm, cell) for arm in cells for cell in cells[arm] if len(cell) > 1]
    keys = []
    for entry, matched in declared.items():
        # A glob may take in seeds that nobody meant to vary. One that varies anywhere was meant to.
        varying = [*filter(table.differs, matched)]
        keys += varying or [entry if len(matched) != 1 else matched[0]]
    keys = list(dict.fromkeys(keys))
    report.stats["replicates"] = {
        arm: {key: [table.recorded(run, key) for run in runs] for key in keys} for arm, runs in table.arms.items()
    }
    if keys and not groups:
        unknown = "".join(f"; no run has {entry}{table.hint(entry)}" for entry in declared if not declared[entry])
        report.lacks(2, f"no two runs are replicates, so {some(keys)} could not be seen to vary{unknown}")

    lost = set()
    for arm, cell in groups:
        for key in [] if _is_grid(table, cell, keys) else keys:
            times = Counter(_seed(table, run, key) for run in cell)
            if sharing := [run for run in cell if times[_seed(table, run, key)] > 1]:
                lost.add(arm)
                title = f"{len(sharing)} runs of {arm} share {key}"
                detail = f"{some(sharing)} {_shared(table, sharing, key, declared.get(key))}. They are not replicates."
                if key in table.keys and {_seed(table, run, key) for run in sharing} == {None}:
                    detail += f"\n{key} is unset there. Give each run its own, and use the same ones in every arm."
                report.add(2, "fail", title, detail, LOST_SEED, key=key, arm=arm, runs=sharing)
    if keys:
        _judge_pairing(report, table, [arm for arm in table.arms if arm not in lost], keys)


def _seed(table: ArmSettings, run: str, key: str) -> Hashable:
    value = table.value(run, key) if key in table.flat[run] else None
    return label(value) if isinstance(value, str) else value  # as it is when it came from the environment


def _is_grid(table: ArmSettings, cell: list[str], keys: list[str]) -> bool:
    """Where every data seed is run with every model seed, each is shared by design."""
    sizes = [len({_seed(table, run, key) for run in cell}) for key in keys]
    points = {tuple(_seed(table, run, key) for key in keys) for run in cell}
    return 1 not in sizes and len(cell) == len(points) == math.prod(sizes)


def _shared(table: ArmSettings, runs: list[str], key: str, matched: list[str] | None) -> str:
    if key in table.keys:
        return f"have {table.shown(runs, key)}"
    return f"agree on {some(matched)}" if matched else f"lack it, as does every run{table.hint(key)}"


def _judge_pairing(report: Report, table: ArmSettings, arms: list[str], keys: list[str]) -> None:
    points = {arm: {tuple(_seed(table, run, key) for key in keys) for run in table.arms[arm]} for arm in arms}
    if len({*map(frozenset, points.values())}) < 2:
        return
    uneven = [key for key in keys if len({frozenset(table.values(table.arms[arm], key)) for arm in arms}) > 1] or keys
    detail = table.by_arm(uneven)
    if apart := next((pair for pair in combinations(arms, 2) if points[pair[0]].isdisjoint(points[pair[1]])), None):
        title = f"{apart[0]} and {apart[1]} have no {some(uneven)} in common, so they cannot be paired"
        report.add(2, "fail", title, detail, key=uneven[0])
    else:
        report.add(2, "warn", f"the arms have different sets of {some(uneven)}", detail, key=uneven[0])

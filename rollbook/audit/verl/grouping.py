"""Which runs are replicates of one arm, where nobody has said."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence

from rollbook.audit.arguments import label
from rollbook.audit.arm_settings import ArmSettings
from rollbook.audit.naming import NUMBERED, SEED_KEYS
from rollbook.audit.verl.logged_runs import LoggedRun
from rollbook.schemas.dotted_settings import matches

Labels = dict[str, str]  # by run

_FILE_ENDING = re.compile(r"(?: \(\d+\))?(?:\.(?:log|txt|out|err|gz))*$", re.IGNORECASE)
_SEPARATOR = r"[-_. ]"
_LONGEST_NAME = 200


def inferred_arms(runs: Sequence[LoggedRun], ignored: Sequence[str]) -> Labels:
    """Runs that differ only in seeds and names are one arm, unless their names give a likelier grouping."""
    configured = [run for run in runs if run.config]
    if not configured:
        return {run.name: _stem(file_stem(run), run) for run in runs}
    table = ArmSettings({run.name: run.config for run in configured}, lambda _: "")
    keys = [key for key in filter(table.differs, table.keys) if not matches(key, [*ignored, *SEED_KEYS])]
    keys = [key for key in keys if not table.differs_by_name_alone(key)]
    alike: dict[str, Hashable] = {run.name: tuple(table.value(run.name, key) for key in keys) for run in configured}
    namings = [*_namings(runs)]
    of_configured = [(each, {name: each[name] for name in alike}) for each in namings]

    if not _are_replicates(configured, alike):  # the arms may differ in their code alone
        for naming, known in of_configured:
            if _is_coarser(alike, known) and _has_replicates(known) and _are_replicates(configured, known):
                return naming
    for naming, known in of_configured:
        if _is_coarser(alike, known) and _is_coarser(known, alike):
            return naming
    for naming, known in of_configured:  # one replicate may have a stray setting
        is_grouped = 1 < len({*known.values()}) < len(known)
        if is_grouped and _is_coarser(known, alike) and _are_replicates(configured, known):
            return naming
    by_settings = _by_settings(table, keys, alike)
    return {run.name: by_settings.get(run.name, run.name) for run in runs}


def file_stem(run: LoggedRun) -> str:
    return _FILE_ENDING.sub("", run.paths[0].name) or run.name


def number_in_name(run: LoggedRun) -> str | None:
    """It may be the seed that the run was meant to have."""
    for name in (_experiment(run), file_stem(run)):
        if found := re.search(r"seed[-_=]?()(\d{1,10})", name, re.IGNORECASE) or NUMBERED.fullmatch(name):
            return str(int(found[2]))
    return None


def _experiment(run: LoggedRun) -> str:
    return str(run.settings.get("trainer.experiment_name") or "")[:_LONGEST_NAME]


def _namings(runs: Sequence[LoggedRun]) -> Iterator[Labels]:
    for names in ([*map(_experiment, runs)], [*map(file_stem, runs)]):
        if all(names):
            yield {run.name: _stem(name, run) for run, name in zip(runs, names, strict=True)}
            yield {run.name: name for run, name in zip(runs, names, strict=True)}
    for level in range(min(len(run.paths[0].parts) for run in runs) - 1):
        yield {run.name: _stem(run.paths[0].parts[level], run) for run in runs}


def _stem(name: str, run: LoggedRun) -> str:
    """Without the seed, wherever it stands, or else without a number at the end."""
    seed = re.escape(str(run.settings.get("data.seed"))[:20])
    written = rf"(?:^|{_SEPARATOR})(?:seed[-_=]?\d+|s{seed})(?={_SEPARATOR}|$)"
    if (stem := re.sub(written, "", name, flags=re.IGNORECASE)) == name and (found := NUMBERED.fullmatch(name)):
        stem = found[1]
    return stem.strip("-_. ") or "seeds"


def _is_coarser(coarse: Mapping[str, Hashable], fine: Mapping[str, Hashable]) -> bool:
    """Whether runs that `fine` puts together stay together."""
    return len({(coarse[run], fine[run]) for run in fine}) == len({*fine.values()})


def _has_replicates(labels: Labels) -> bool:
    return len({*labels.values()}) < len(labels)


def _are_replicates(runs: Sequence[LoggedRun], labels: Mapping[str, Hashable]) -> bool:
    """Whether seeds, or failing that the numbers in their names, tell each group's runs apart."""
    groups = defaultdict(list)
    for run in runs:
        groups[labels[run.name]].append(run)
    return all(
        len(group) in (len({label(run.settings.get("data.seed")) for run in group}), len({*map(number_in_name, group)}))
        for group in groups.values()
    )


def _by_settings(table: ArmSettings, keys: list[str], alike: Mapping[str, Hashable]) -> Labels:
    """Named after the one setting that differs, or else numbered."""
    numbers = {values: number for number, values in enumerate(dict.fromkeys(alike.values()), 1)}
    if len(keys) == 1:
        named = {run: f"{keys[0].rpartition('.')[2]}={table.shown([run], keys[0]).strip(chr(39))}" for run in alike}
        if _is_coarser(alike, named) and _is_coarser(named, alike):  # secrets are all shown alike
            return named
    return {run: f"arm{numbers[values]}" for run, values in alike.items()}

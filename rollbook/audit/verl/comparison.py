"""Each logged run's arm, setting and seed. What the design leaves open is inferred."""

from dataclasses import replace

from rollbook.audit.arguments import label
from rollbook.audit.arm_settings import ArmSettings
from rollbook.audit.findings import UnusableEvidence
from rollbook.audit.naming import SEED_KEYS, checked_arm, full_key
from rollbook.audit.verl.design import Design
from rollbook.audit.verl.grouping import inferred_arms, number_in_name
from rollbook.audit.verl.logged_runs import IGNORED, LoggedRun
from rollbook.schemas.dotted_settings import matches


class Comparison:
    def __init__(self, design: Design, runs: list[LoggedRun]) -> None:
        """`runs` may have some that are in none of the design's arms, and so are not compared."""
        for flag in ("vary", "replicate", "ignore"):
            if getattr(design, flag) and not design.arms and len(runs) < 2:
                raise UnusableEvidence(f"--{flag} needs arms to compare; give several logs")
        self.every_run = runs
        self.runs = [run for run in runs if run.arm is not None or not design.arms]
        self.configs = {run.name: run.config for run in self.runs if run.config is not None}
        self._ungrouped = ArmSettings(self.configs, lambda _: "") if self.configs else None
        keys = self._ungrouped.keys if self._ungrouped else []
        differing = {*filter(self._ungrouped.differs, keys)} if self._ungrouped else set()
        self.design = design = replace(
            design,
            vary=[full_key(each, keys, differing) for each in design.vary],
            replicate=[full_key(each, keys, differing) for each in design.replicate or ["data.seed"]],
            ignore=[*design.ignore, *(full_key(each, keys, differing) for each in design.ignore)],
        )
        self.ignored = [*IGNORED, *design.ignore]
        if design.arms:
            self.arm_of = {run.name: str(run.arm) for run in self.runs}
        else:
            self.arm_of = inferred_arms(runs, [*self.ignored, *design.replicate])
            self.ignored += SEED_KEYS
        self.table = ArmSettings(self.configs, self.arm_of) if self.configs else None
        in_order = dict.fromkeys([*design.arms, *sorted(self.arm_of.values())])
        self.arms = {arm: its for arm in in_order if (its := [r for r in self.runs if self.arm_of[r.name] == arm])}
        if design.baseline is not None:
            checked_arm(design.baseline, [*self.arms], "--baseline")
        swept = [key for key in keys if key in differing and matches(key, design.vary) and self._is_swept(key)]
        self.setting_of = {run.name: self._values(run, swept, is_keyed=True) for run in self.runs}
        self._seed_keys = [key for key in keys if matches(key, design.replicate)]
        self.seed_of = self._seeds(self._seed_keys)

    def seeds_of(self, run: LoggedRun) -> dict[str, object]:
        """As its settings have them, whatever it is paired by."""
        table = self.table if run.name in self.configs else None
        return {key: table.recorded(run.name, key) for key in self._seed_keys} if table else {}

    def seed_label(self, run: LoggedRun) -> str:
        """With the number that pairs the run, where that is from its name."""
        paired_as, own = self.seed_of.get(run.name, "None"), self._values(run, self._seed_keys)
        shown = own if own not in ("", "None") else "unset" if run.name in self.configs else "unknown"
        return shown if paired_as in (own, "None") else f"{shown}, but named {paired_as}"

    def _is_swept(self, key: str) -> bool:
        if matches(key, self.ignored) or self._ungrouped is None or self._ungrouped.differs_by_name_alone(key):
            return False
        return any(len({self._values(run, [key]) for run in its if run.config}) > 1 for its in self.arms.values())

    def _values(self, run: LoggedRun, keys: list[str], is_keyed: bool = False) -> str:
        if self.table is None or run.name not in self.configs:
            return ""
        values = {key: label(self.table.recorded(run.name, key)) for key in keys}
        return ", ".join(f"{key}={value}" if is_keyed else str(value) for key, value in values.items())

    def _seeds(self, keys: list[str]) -> dict[str, str]:
        """What pairs a run with one of another arm. Where the settings do not tell an arm's runs apart, names may."""
        seeds: dict[str, str] = {}
        for its in self.arms.values():
            found = {run.name: self._values(run, keys) or number_in_name(run) or "None" for run in its}
            if len({(self.setting_of[name], seed) for name, seed in found.items()}) < len(its):
                found = {run.name: number_in_name(run) or found[run.name] for run in its}
            seeds |= found
        return seeds

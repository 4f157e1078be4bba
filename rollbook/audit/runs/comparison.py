"""Which runs an audit is about, and each one's arm, setting and seed. What the design leaves open is inferred."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any

from rollbook.audit.arms import DEFAULT_IGNORE
from rollbook.audit.naming import NUMBERED, SEED_KEYS, checked_arm, full_key
from rollbook.audit.runs.design import Design
from rollbook.audit.runs.evidence import Opening, Run, evaluates
from rollbook.schemas.dotted_settings import matches
from rollbook.schemas.errors import InputError, no_such_run

# What a run may not have recorded, by the key that shows that it did, and how it would.
_OPTIONAL_PARTS = {
    ("model", "sampling", "agents", "sandbox", "search", "from_git_host"): "model, agents or sampling",
    ("subscription",): "update",
    ("trainer",): "trainer's settings, which `subscribe(settings=...)` takes",
}
_NAMING_KEY = re.compile(r".*\.(run|exp|experiment|job|policy|)[-_]?(name|id|tag|label|)", re.IGNORECASE)


def chosen_runs(design: Design, openings: dict[str, Opening]) -> dict[str, str | None]:
    """With each one's declared arm. A run that only evaluates another of them is that one's evidence, not a rival."""
    arms_of: dict[str, set[str | None]] = defaultdict(set)
    for arm, patterns in [(None, design.runs), *design.arms.items()]:
        for pattern in patterns:
            if not (found := [pattern] if pattern in openings else [n for n in openings if fnmatchcase(n, pattern)]):
                raise no_such_run(pattern, openings)
            for name in found:
                arms_of[name].add(arm)
    chosen = {}
    for name, arms in arms_of.items():
        if len(declared := sorted(filter(None, arms))) > 1:
            raise InputError(f"run {name!r} is in two arms, {declared[0]!r} and {declared[1]!r}")
        if not any(evaluates(openings[name], openings[other]) for other in arms_of):
            chosen[name] = declared[0] if declared else None
    return chosen


class Comparison:
    def __init__(self, design: Design, runs: list[Run], declared: dict[str, str | None]) -> None:
        self.runs = runs
        self._keys = {key for run in runs for key in run.settings}
        self.design = design = replace(
            design,
            vary=[*map(self.full_key, design.vary)],
            replicate=[*map(self.full_key, design.replicate)],
            ignore=[*design.ignore, *map(self.full_key, design.ignore)],
        )
        self.ignored = [*DEFAULT_IGNORE, *(f"trainer.{each}" for each in DEFAULT_IGNORE), *design.ignore]
        self.unrecorded = {
            part: lacking
            for part in _OPTIONAL_PARTS
            if (lacking := [run.name for run in runs if not any(matches(key, part) for key in run.settings)])
        }
        self.only_names = sorted(filter(self._is_only_a_name, self._keys))
        self.settings = self._comparable()
        self.arm_of = self._arms(declared)
        self.arms = list(dict.fromkeys(self.arm_of.values()))
        if design.baseline is not None:
            self.checked_arm(design.baseline, "--baseline")

    def full_key(self, entry: str) -> str:
        """`lr` is `trainer.lr`, or else the one recorded key that ends so, unless it means something as it is."""
        for candidate in (entry, f"trainer.{entry}"):
            if any(matches(key, [candidate]) for key in self._keys):
                return candidate
        return full_key(entry, self._keys)

    def checked_arm(self, name: str, place: str) -> str:
        return checked_arm(name, self.arms, place)

    def gaps(self) -> Iterator[str]:
        """What could not be compared."""
        for part, lacking in self.unrecorded.items():
            who = "the runs" if len(lacking) == len(self.runs) else ", ".join(lacking)
            yield f"{who} recorded no {_OPTIONAL_PARTS[part]}"

    def _comparable(self) -> dict[str, dict[str, Any]]:
        """Without the parts that some run lacks, and the trainer's text that differs only by its run's name."""
        partial = [key for part in self.unrecorded for key in part]
        left_out = {key for key in self._keys if matches(key, partial) or key in self.only_names}
        return {run.name: {k: v for k, v in run.settings.items() if k not in left_out} for run in self.runs}

    def _is_only_a_name(self, key: str) -> bool:
        if not key.startswith("trainer.") or matches(key, [*self.design.vary, *self.design.replicate]):
            return False
        texts = {run.name: run.settings.get(key) for run in self.runs}
        rests = {
            text.replace(name, "") if isinstance(text, str) and name in text else None for name, text in texts.items()
        }
        if rests == {""}:  # `grpo` and `tis` may be called after the very thing that differs
            return bool(_NAMING_KEY.fullmatch(key)) or all(map(NUMBERED.fullmatch, texts))
        return len(rests) == 1 and None not in rests

    def _arms(self, declared: dict[str, str | None]) -> dict[str, str]:
        """`grpo-43` and `grpo-44` are the arm `grpo`, unless they have the same seeds and differ in something else."""
        namesakes = defaultdict(list)
        for name, arm in declared.items():
            if arm is None and (numbered := NUMBERED.fullmatch(name)):
                namesakes[numbered[1] or "seeds"].append(name)
        inferred: dict[str, str] = {}
        for stem, names in namesakes.items():
            differing = [key for key in self.differing(names) if not matches(key, self.ignored)]
            if not differing or any(matches(key, SEED_KEYS) for key in differing):
                inferred |= dict.fromkeys(names, stem)
        return {name: arm or inferred.get(name, name) for name, arm in declared.items()}

    def differing(self, names: Iterable[str]) -> list[str]:
        settings = [self.settings[name] for name in names]
        keys = sorted({key for each in settings for key in each})
        return [key for key in keys if len({repr(each.get(key, ...)) for each in settings}) > 1]

    def in_arm(self, arm: str) -> list[Run]:
        return [run for run in self.runs if self.arm_of[run.name] == arm]

    @cached_property
    def setting_of(self) -> dict[str, str]:
        """In a sweep, the values of the `vary` keys that differ within an arm."""
        within = {key for arm in self.arms for key in self.differing(run.name for run in self.in_arm(arm))}
        swept = sorted(key for key in within if matches(key, self.design.vary))
        return {name: ", ".join(f"{key}={own.get(key)}" for key in swept) for name, own in self.settings.items()}

    @cached_property
    def seed_of(self) -> dict[str, str]:
        """What tells a run from its replicates, and pairs it with a run of another arm."""
        keys = sorted(self._keys, key=lambda key: (key != "seed", key))
        if declared := [key for key in keys if matches(key, self.design.replicate)]:
            return self._labels(declared)
        numbers = {name: str(int(found[2])) for name in self.arm_of if (found := NUMBERED.fullmatch(name))}

        def merit(labels: dict[str, str]) -> tuple[bool, ...]:
            counts = Counter(labels.values())
            return labels == numbers, len(counts) > 1, min(counts.values()) > 1

        seeds = [self._labels([key]) for key in keys if matches(key, SEED_KEYS)]
        if usable := [labels for labels in seeds if self._tell_apart(labels) and "None" not in labels.values()]:
            return max(usable, key=merit)
        by_name = {name: numbers.get(name, name) for name in self.arm_of}
        return by_name if self._tell_apart(by_name) else {name: name for name in self.arm_of}

    def _labels(self, keys: list[str]) -> dict[str, str]:
        return {run.name: "/".join(str(run.settings.get(key)) for key in keys) for run in self.runs}

    def _tell_apart(self, labels: dict[str, str]) -> bool:
        return len({(arm, self.setting_of[name], labels[name]) for name, arm in self.arm_of.items()}) == len(labels)

"""The settings of runs in arms, as a table of values that can be compared and shown."""

import json
import re
from bisect import bisect_left
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence, Set
from pathlib import PurePath
from typing import Any

from rollbook.audit.arguments import mapping
from rollbook.audit.findings import UnusableEvidence
from rollbook.schemas.dotted_settings import HIDDEN, flatten, is_secret, settings_json
from rollbook.schemas.errors import did_you_mean
from rollbook.schemas.phrases import some

_NOT_SET = object()
_NAME_KEYS = ("experiment_name", "run_name", "exp_name")
_OUTPUT = re.compile(r"(^|[._])(save|out|output|log|logging|logger|ckpt|checkpoint|dump|trace|result)s?([._]|$)")


class ArmSettings:
    def __init__(self, runs: Mapping[str, Any], arm_of: Mapping[str, str] | Callable[[str], str]) -> None:
        self.flat = {run: _flat(run, each) for run, each in mapping("runs", runs, "names to configurations").items()}
        if not self.flat:
            raise UnusableEvidence("there are no runs to compare")
        find_arm = arm_of if callable(arm_of) else mapping("arm_of", arm_of, "runs to arms").get
        self.arms: dict[str, list[str]] = {}
        for run in self.flat:
            if (arm := find_arm(run)) is None:
                raise UnusableEvidence(f"arm_of gives no arm for the run {run!r}")
            self.arms.setdefault(arm, []).append(run)
        every = sorted({key for settings in self.flat.values() for key in settings})
        # Where one run has None for another's section, the section's own keys tell the difference.
        self.keys = [key for key in every if not _is_section(key, every) or self.is_set(key)]
        self._names = {
            run: next((value for key, value in settings.items() if key.endswith(_NAME_KEYS) and value), None)
            for run, settings in self.flat.items()
        }

    def value(self, run: str, key: str) -> Hashable:
        return _comparable(self.flat[run].get(key, _NOT_SET))

    def values(self, runs: Iterable[str], key: str) -> set[Hashable]:
        return {self.value(run, key) for run in runs}

    def differs(self, key: str) -> bool:
        return len(self.values(self.flat, key)) > 1

    def is_set(self, key: str) -> bool:
        return any(settings.get(key) is not None for settings in self.flat.values())

    def recorded(self, run: str, key: str) -> Any:
        """As plain data without secrets. None where it is not set."""
        value = self.flat[run].get(key)
        return HIDDEN if is_secret(key) and value else json.loads(settings_json({key: value}))[key]

    def shown(self, runs: Iterable[str], key: str) -> str:
        texts = (repr(self.recorded(run, key)) if key in self.flat[run] else "nothing" for run in runs)
        return some(dict.fromkeys(text if len(text) <= 100 else f"{text[:40]}...{text[-57:]}" for text in texts))

    def by_arm(self, keys: Iterable[str]) -> str:
        """A line for each key."""
        return "\n".join(
            f"{key}: " + "; ".join(f"{arm} has {self.shown(runs, key)}" for arm, runs in self.arms.items())
            for key in keys
        )

    def hint(self, pattern: str) -> str:
        """A key is often given without its sections."""
        ending = [key for key in self.keys if key.endswith(f".{pattern}")]
        if ending:
            return f" (did you mean {ending[0]!r}?)"
        return did_you_mean(pattern, self.keys if "." in pattern else {key.rpartition(".")[2] for key in self.keys})

    def differs_by_name_alone(self, key: str) -> bool:
        """As does a path with the experiment's name in it."""
        patterns = set()
        for run, name in self._names.items():
            if not name or not isinstance(text := self.flat[run].get(key), str | PurePath):
                return False
            patterns.add(tuple(re.split(rf"(?<![^\W_]){re.escape(str(name))}(?![^\W_])", str(text))))
        # Arms may be called after the very thing that differs, such as the model or the data set in a path.
        is_by_run = len(self.values(self.flat, key)) > len(self.arms)
        return len(patterns) == 1 and (is_by_run or (patterns != {("", "")} and _OUTPUT.search(key) is not None))


def _is_section(key: str, sorted_keys: list[str]) -> bool:
    place = bisect_left(sorted_keys, f"{key}.")
    return place < len(sorted_keys) and sorted_keys[place].startswith(f"{key}.")


def _flat(run: str, config: object) -> dict[str, Any]:
    settings = config if isinstance(config, Mapping) else getattr(config, "__dict__", None)
    if not isinstance(settings, Mapping):
        raise UnusableEvidence(f"{run}: a configuration should be keys with values, not a {type(config).__name__}")
    return flatten(settings)


def _comparable(value: Any) -> Hashable:
    """1 equals 1.0 but not True, NaN equals NaN, and a list equals a tuple."""
    if isinstance(value, bool):
        return bool, value
    if isinstance(value, float) and value != value:
        return float, "nan"
    if value is None or value is _NOT_SET or isinstance(value, str | bytes | int | float):
        return value
    if isinstance(value, Mapping):
        return dict, frozenset((str(key), _comparable(item)) for key, item in value.items())
    if isinstance(value, Set):
        return set, frozenset(map(_comparable, value))
    if isinstance(value, Sequence):
        return list, tuple(map(_comparable, value))
    return _comparable(value.tolist() if hasattr(value, "tolist") else json.loads(settings_json({"": value}))[""])

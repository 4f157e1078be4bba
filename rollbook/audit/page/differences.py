"""The settings and the data orders in which runs differ."""

import json
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from rollbook.schemas.showing import plain

_MOST_KEYS = 80
_MOST_VALUES = 8
_SHARED_START = 30  # characters that stay of what all of a setting's values begin with


class Run(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def settings(self) -> Mapping[str, Any]: ...
    @property
    def order(self) -> str | None: ...


@dataclass(frozen=True)
class Difference:
    """Each value with the runs that have it. None stands for a run that lacks the key."""

    key: str
    values: list[tuple[str | None, list[str]]]
    more_values: int


@dataclass(frozen=True)
class Differences:
    settings: list[Difference]
    more_settings: int
    same_settings: int
    orders: list[tuple[str | None, list[str]]]


def differences_of(runs: Sequence[Run]) -> Differences:
    """Where there are too many, those that set the fewest runs apart from the rest are kept: they are the surprises."""
    keys = sorted({key for run in runs for key in run.settings})
    differing = [(key, values) for key in keys if len(values := _values(runs, key)) > 1]
    kept = sorted(differing, key=lambda each: len(runs) - max(map(len, each[1].values())))[:_MOST_KEYS]
    shared = Counter(run.order for run in runs)
    orders = [(order, [run.name for run in runs if run.order == order]) for order, _ in shared.most_common()]
    settings = [_difference(key, values) for key, values in sorted(kept, key=lambda each: each[0])]
    return Differences(settings, len(differing) - len(kept), len(keys) - len(differing), orders)


def _values(runs: Sequence[Run], key: str) -> dict[str | None, list[str]]:
    values: dict[str | None, list[str]] = {}
    for run in runs:
        values.setdefault(_spelt(run.settings[key]) if key in run.settings else None, []).append(run.name)
    return values


def _spelt(value: object) -> str:
    """As JSON, so that "1" is not 1. But 1.0 is."""
    is_whole = isinstance(value, float) and value.is_integer() and abs(value) < 1e15
    return f"{value:.0f}" if is_whole else json.dumps(plain(value), ensure_ascii=False, sort_keys=True)


def _difference(key: str, values: dict[str | None, list[str]]) -> Difference:
    """Long values are shown from just before where they part."""
    texts = [value for value in values if value is not None]
    shared = len(os.path.commonprefix(texts)) if len(texts) > 1 else 0  # noqa: RUF071  They are no paths
    skipped = shared - _SHARED_START if shared > 2 * _SHARED_START else 0
    shown = [(f"…{value[skipped:]}" if value and skipped else value, runs) for value, runs in values.items()]
    return Difference(key, shown[:_MOST_VALUES], max(len(shown) - _MOST_VALUES, 0))

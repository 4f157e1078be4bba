"""Check 3: whether each update trained on data of its own, as old as the design says."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from itertools import groupby
from typing import Any, NamedTuple

from rollbook.audit.arguments import count, label, listed, number, series
from rollbook.audit.content import content_hash
from rollbook.audit.findings import STUCK_BATCH, Report, UnusableEvidence
from rollbook.schemas.phrases import counted, some

AgeDesign = Callable[[int], float | None] | Mapping[int, float] | float
_SPANS_SHOWN = 3


class Row(NamedTuple):
    update: int
    batch: str
    age: float | None


def batch_fingerprint(*parts: Any) -> str:
    """Of tensors, arrays, lists, mappings and texts, by their content. A Rollbook batch keeps its own."""
    if not parts:
        raise UnusableEvidence("batch_fingerprint needs the batch's content")
    if len(parts) == 1 and isinstance(own := getattr(parts[0], "fingerprint", None), str):
        return own
    return content_hash(parts[0]) if len(parts) == 1 else content_hash({"parts": [*map(content_hash, parts)]})


class BatchLedger:
    """Which batch each update trained on. One may serve `max_uses` updates, or any number unless `expect_unique`."""

    def __init__(self, expect_unique: bool = True, *, max_uses: int = 1) -> None:
        self.expect_unique, self.max_uses = expect_unique, count("max_uses", max_uses)
        self.rows: list[Row] = []

    def record(self, update: int, batch: Any, age: float | None = None) -> str:
        """`batch` is a fingerprint, or content to take one of. Returns the fingerprint."""
        if not isinstance(place := label(update), int):
            raise UnusableEvidence(f"an update should be a whole number, not {update!r:.60}")
        if getattr(batch, "ndim", None) == 0:  # an id from an array is the same id
            batch = batch.item()
        if batch is None or (isinstance(batch, str | float) and (batch == "" or batch != batch)):
            raise UnusableEvidence(f"update {place} has no batch, only {batch!r}")
        fingerprint = (
            batch if isinstance(batch, str) else str(batch) if type(batch) is int else batch_fingerprint(batch)
        )
        if age is not None and type(age) is not int:
            age = number(f"the age at update {place}", age)
            age = None if math.isnan(age) else int(age) if age.is_integer() else age
        self.rows.append(Row(place, fingerprint, age))
        return fingerprint

    def report(self, expected_age: AgeDesign | None = None) -> Report:
        """An update that was recorded again, as after a restore, counts as it was last recorded."""
        latest = {row.update: row for row in self.rows}
        rows = [latest[update] for update in sorted(latest)]
        report = Report(subject="check 3: data for each update")
        _judge_reuse(report, rows, self.max_uses if self.expect_unique else None)
        _judge_ages(report, rows, expected_age)
        if again := len(self.rows) - len(rows):
            report.add(3, "info", f"{counted(again, 'record')} gave way to a later one of the same update")
        return report


def check_batch_ids(
    batch_ids: Iterable[Any] | Mapping[int, Any],
    updates: Iterable[int] | None = None,
    ages: Iterable[float | None] | None = None,
    expect_unique: bool = True,
    expected_age: AgeDesign | None = None,
    *,
    max_uses: int = 1,
) -> Report:
    """A `BatchLedger`'s report, for what was logged already."""
    if isinstance(batch_ids, Mapping) and updates is None:
        updates, batch_ids = batch_ids.keys(), batch_ids.values()
    ids = listed("batch_ids", batch_ids)
    numbers = range(len(ids)) if updates is None else listed("updates", updates)
    their_ages = [None] * len(ids) if ages is None else listed("ages", ages)
    for name, column in (("updates", numbers), ("ages", their_ages)):
        if len(column) != len(ids):
            raise UnusableEvidence(f"batch_ids has {counted(len(ids), 'entry', 'entries')}, and {name} {len(column)}")
    ledger = BatchLedger(expect_unique, max_uses=max_uses)
    for row in zip(numbers, ids, their_ages, strict=True):
        ledger.record(*row)
    return ledger.report(expected_age)


def _judge_reuse(report: Report, rows: list[Row], max_uses: int | None) -> None:
    uses = Counter(row.batch for row in rows)
    reused = len(rows) - len(uses)
    report.stats |= {
        "updates": len(rows),
        "distinct_batches": len(uses),
        "reused_updates": reused,
        "longest_repeat": max((len([*streak]) for _, streak in groupby(row.batch for row in rows)), default=0),
        "repeated_batches": sum(times > 1 for times in uses.values()),
    }
    if not rows:
        report.add(3, "warn", "no update was recorded")
        report.lacks(3, "there are no updates")
        return
    trained = f"{counted(len(rows), 'update')} trained on {counted(len(uses), 'distinct batch', 'distinct batches')}"
    if max_uses is None or max(uses.values()) <= max_uses:
        report.add(3, "info", trained + (f", and the design allows the {reused} reused" if reused else ""))
        return

    excess = sum(max(times - max_uses, 0) for times in uses.values())
    worst: dict[str, list[int]] = {batch: [] for batch, times in uses.most_common(_SPANS_SHOWN) if times > max_uses}
    for row in rows:
        if row.batch in worst:
            worst[row.batch].append(row.update)
    spans = [f"Updates {_spans(served)} all trained on {_named(batch)}." for batch, served in worst.items()]
    title = f"{excess} of {len(rows)} updates reuse an earlier batch"
    title += f" past the {max_uses} uses that the design allows" if max_uses > 1 else ""
    batch, served = next(iter(worst.items()))
    evidence = {"batch": batch, "uses": len(served), "first_update": served[0], "last_update": served[-1]}
    report.add(3, "fail", title, f"{trained}. " + "\n".join(spans), STUCK_BATCH, **evidence)


def _named(batch: str) -> str:
    return batch[:40] if batch.startswith("batch ") else f"one batch ({batch:.40})"


def _spans(updates: list[int]) -> str:
    stretches = ([update for _, update in each] for _, each in groupby(enumerate(updates), lambda at: at[1] - at[0]))
    return some(f"{each[0]} to {each[-1]}" if len(each) > 1 else each[0] for each in stretches)


def _judge_ages(report: Report, rows: list[Row], design: AgeDesign | None) -> None:
    ages = {row.update: row.age for row in rows if row.age is not None}
    youngest, oldest = min(ages.values(), default=None), max(ages.values(), default=None)
    report.stats |= {"age_min": youngest, "age_max": oldest}
    if design is None:
        if ages:
            extent = f"is {oldest}" if youngest == oldest else f"runs from {youngest} to {oldest}"
            report.add(3, "info", f"data age {extent}")
        return
    expected = series("expected_age", _expected(design, ages))
    judged = [update for update in ages if update in expected]
    if len(judged) < len(rows):
        report.lacks(3, f"{len(rows) - len(judged)} of {counted(len(rows), 'update')} lack an age or a design for it")
    if off := [update for update in judged if not math.isclose(ages[update], expected[update], abs_tol=1e-9)]:
        title = f"data age is off the design on {len(off)} of {counted(len(judged), 'update')}"
        first = f"Update {off[0]} had data of age {ages[off[0]]:g}, where the design says {expected[off[0]]:g}."
        report.add(3, "fail", title, f"{first} The updates are {_spans(off)}.", first_update=off[0], updates=len(off))
    elif judged:
        which = "every update" if len(judged) == len(rows) else counted(len(judged), "update")
        report.add(3, "info", f"data age follows the design on {which}")


def _expected(design: AgeDesign, updates: Iterable[int]) -> object:
    if callable(design):
        return {update: design(update) for update in updates}
    is_series = isinstance(design, Iterable) and getattr(design, "ndim", 1) > 0
    return design if is_series else dict.fromkeys(updates, design)

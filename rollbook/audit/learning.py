"""Whether training helped: held-out reward by policy version, and how many groups could teach anything."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from operator import itemgetter
from typing import Any

from rollbook.audit.habits import habits_of
from rollbook.audit.paired import paired_differences
from rollbook.audit.runs import Run
from rollbook.audit.runs.evidence import evaluates, read_openings
from rollbook.consumers.ledger.reader import Ledger
from rollbook.schemas.phrases import counted

Row = dict[str, Any]

_VERSION = "stored.version_in_group(run, task_id, epoch, policy_version)"
_BY_VERSION = f"""
SELECT run, split, slice AS version, mean_reward AS reward, mean_reward_low AS low, mean_reward_high AS high,
    tasks, graded
FROM evaluate(slice := {_VERSION})
WHERE k = 1 AND slice NOT NULL AND mean_reward NOT NULL
    AND (list_contains($whole, run) OR list_contains($trained, run) AND split = 'eval')
ORDER BY run, split, slice"""
_PAIRS = f"""
SELECT avg(reward) FILTER (version = $first) AS before, avg(reward) FILTER (version = $last) AS after
FROM (SELECT *, {_VERSION} AS version FROM stored.evaluated WHERE run = $run AND split = $split)
WHERE accepted AND isfinite(reward) GROUP BY task_id, task_fingerprint, metadata_json
HAVING before NOT NULL AND after NOT NULL ORDER BY ALL"""
_GROUPS = """
SELECT run, count(*) AS groups, count(*) FILTER (is_equal) AS equal FROM (
    SELECT run, min(reward) = max(reward) AS is_equal FROM stored.judged
    WHERE list_contains($1, run) AND split = 'train' AND accepted AND reward NOT NULL
    GROUP BY run, task_id, epoch HAVING count(*) > 1
) GROUP BY run ORDER BY run"""
_BATCHES = """
SELECT run, count(*) AS batches, count(*) FILTER (is_equal) AS equal_batches FROM (
    SELECT run, bool_and(is_equal) AS is_equal FROM (
        SELECT run, trainer_group, batch, min(batched_reward) IS NOT DISTINCT FROM max(batched_reward) AS is_equal
        FROM batch_episodes SEMI JOIN updates USING (run, trainer_group, batch)
        WHERE list_contains($1, run) GROUP BY run, trainer_group, batch, group_index
    ) GROUP BY run, trainer_group, batch
) GROUP BY run"""

MOST_CURVES = 20


@dataclass(frozen=True)
class HeldOut:
    """One split of one run. `change` has the figures of `paired_differences`, from its first version to its last."""

    run: str
    split: str
    versions: list[Row]
    change: Row | None

    @property
    def label(self) -> str:
        return self.run if self.split == "eval" else f"{self.run} ({self.split} split)"

    def __str__(self) -> str:
        ends = self.versions if len(self.versions) == 1 else [self.versions[0], self.versions[-1]]
        words = "reward " + ", then ".join(f"{each['reward']:.3f} at version {each['version']}" for each in ends) + "."
        if (change := self.change) is None:
            return words
        words += f" Change on the same {counted(change['pairs'], 'task')}: {change['mean']:+.3f}"
        if change["interval"] and change["min"] < change["max"]:
            words += ", 95% interval {:+.3f} to {:+.3f}".format(*change["interval"])
        return f"{words}; {change['a_ahead']} better, {change['b_ahead']} worse."


@dataclass(frozen=True)
class Learning:
    evaluations: list[str]  # runs that only sample from the policy of an audited one
    held_out: list[HeldOut]
    more_held_out: int
    groups: list[Row]  # by run
    habits: dict[str, str]  # in words, by run


def learning_of(ledger: Ledger, runs: Sequence[Run]) -> Learning:
    openings, names = read_openings(ledger), [run.name for run in runs]
    audited = [openings[name] for name in names if name in openings]
    evaluations = [name for name, each in openings.items() if any(evaluates(each, other) for other in audited)]
    alone = [each.run for each in audited if any(evaluates(each, other) for other in openings.values())]
    trained = [run.name for run in runs if run.trainers]
    whole = [*evaluations, *alone]
    rows = ledger.rows(_BY_VERSION, {"whole": whole, "trained": trained}) if whole or trained else []
    curves = [[*its] for _, its in groupby(rows, itemgetter("run", "split"))]
    curves.sort(key=lambda versions: (versions[0]["split"] != "eval", len(versions) == 1))
    held_out = [_held_out(ledger, versions) for versions in curves[:MOST_CURVES]]
    habits = habits_of(ledger, [*dict.fromkeys([*names, *evaluations])])
    return Learning(evaluations, held_out, len(curves) - len(held_out), _groups(ledger, names, trained), habits)


def _held_out(ledger: Ledger, versions: list[Row]) -> HeldOut:
    place = {"run": versions[0]["run"], "split": versions[0]["split"]}
    ends = {"first": versions[0]["version"], "last": versions[-1]["version"]}
    pairs = ledger.rows(_PAIRS, place | ends) if len(versions) > 1 else []
    by_task = {end: {task: pair[end] for task, pair in enumerate(pairs)} for end in ("before", "after")}
    change = paired_differences(by_task, "after", "before").stats
    return HeldOut(**place, versions=versions, change=change if change["pairs"] else None)


def _groups(ledger: Ledger, names: list[str], trained: list[str]) -> list[Row]:
    batches = {row["run"]: row for row in ledger.rows(_BATCHES, [trained])} if trained else {}
    untrained = {"batches": 0, "equal_batches": 0}
    return [row | batches.get(row["run"], untrained) for row in ledger.rows(_GROUPS, [names])]

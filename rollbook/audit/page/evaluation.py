"""The rows of the ledger's `evaluate` that the page shows: a few values of k, for a bounded number of slices."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from operator import itemgetter
from typing import Any

from rollbook.consumers.ledger.reader import Ledger

Row = dict[str, Any]

_MOST_LINES = 100  # a line is one split of one run
_MOST_SLICES = 200  # in a table
_MOST_KS = 4
_FEW_LINES = 6  # so few have room for every power of two

_BREAKDOWNS = {
    "agent": "agent",
    "case": "case_id",
    "timestep": "timestep",
    "policy version": "stored.version_in_group(run, task_id, epoch, policy_version)",
}

_PRESENT = """
SELECT count(DISTINCT (run, split)) AS lines, count(agent) AS agent, count(case_id) AS "case",
    count(timestep) AS timestep, count(policy_version) AS "policy version"
FROM stored.verdicts WHERE list_contains(?, run)"""

_POOLED = """
SELECT run FROM stored.judged WHERE list_contains(?, run)
GROUP BY run, split HAVING min(policy_version) < max(policy_version) ORDER BY run"""

# `usual_k` is the size of a slice's groups: the largest k that half of its graded tasks reach.
_ROWS = """
WITH rates AS (
    SELECT *, max(tasks) OVER (PARTITION BY run, split, slice) AS graded_tasks,
        dense_rank() OVER (ORDER BY run, split) AS line,
        dense_rank() OVER (PARTITION BY run, split ORDER BY slice) - 1 AS place
    FROM evaluate(slice := {slice}, pass_reward := $reward) WHERE list_contains($runs, run)
), placed AS (
    SELECT *, max(k) FILTER (2 * tasks >= graded_tasks) OVER (PARTITION BY line, place) AS usual_k,
        max(place) OVER (PARTITION BY line) AS last
    FROM rates WHERE line <= $lines
)
FROM placed
WHERE (place = 0 OR place * $gaps // last > (place - 1) * $gaps // last) AND (
    k = 1 OR list_contains($ks::BIGINT[], k)
    OR len($ks::BIGINT[]) = 0 AND (k = usual_k OR $powers AND bit_count(k) = 1 AND k < usual_k)
)
ORDER BY line, place, k"""


@dataclass(frozen=True)
class Passing:
    reward: float = 1.0
    ks: Sequence[int] = ()  # none stands for the size of the groups


@dataclass(frozen=True)
class Table:
    """A line is a list of slices, and a slice has a row for each k."""

    by: str | None
    lines: list[list[list[Row]]]

    @property
    def slices(self) -> int:
        return sum(map(len, self.lines))

    @property
    def left_out(self) -> int:
        return int(sum(line[0][0]["last"] + 1 for line in self.lines) - self.slices)


@dataclass(frozen=True)
class Evaluation:
    pass_reward: float
    tables: list[Table]
    more_lines: int
    more_ks: Sequence[int]
    pooled: Sequence[str] = ()  # the runs that sampled a split from several policy versions


def evaluation_of(ledger: Ledger, runs: Sequence[str], passing: Passing) -> Evaluation:
    [present] = ledger.rows(_PRESENT, [list(runs)])
    lines, ks = min(present["lines"], _MOST_LINES), sorted({*passing.ks} - {1})
    if not lines:
        return Evaluation(passing.reward, [], 0, [])
    shown_ks = [1, *ks[:_MOST_KS]] if passing.ks else []
    chosen = {"runs": list(runs), "reward": passing.reward, "ks": shown_ks}
    limits = {"lines": lines, "gaps": _MOST_SLICES // lines - 1}

    def table(by: str | None, expression: str) -> Table:
        powers = by is None and lines <= _FEW_LINES
        rows = ledger.rows(_ROWS.format(slice=expression), chosen | limits | {"powers": powers})
        return Table(by, [[_at_each(shown_ks, its) for its in _split(line, "place")] for line in _split(rows, "line")])

    tables = [table(None, "NULL"), *(table(by, expression) for by, expression in _BREAKDOWNS.items() if present[by])]
    pooled = dict.fromkeys(row["run"] for row in ledger.rows(_POOLED, [list(runs)]))
    return Evaluation(passing.reward, tables, present["lines"] - lines, ks[_MOST_KS:], [*pooled])


def _split(rows: list[Row], key: str) -> list[list[Row]]:
    return [list(alike) for _, alike in groupby(rows, itemgetter(key))]


def _at_each(ks: Sequence[int], rows: list[Row]) -> list[Row]:
    """A k that no task reaches has no row in the ledger."""
    tasks = rows[0]["tasks"] + rows[0]["tasks_left_out"]
    unreached = {"pass_at_k": None, "pass_hat_k": None, "tasks": 0, "tasks_left_out": tasks}
    return rows + [unreached | {"k": k} for k in ks if k > rows[-1]["k"]]

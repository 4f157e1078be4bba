"""What the ledger counts: each run's episodes, their findings by code, and where their time went."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from rollbook.consumers.ledger.reader import Ledger

_MOST_CODES = 60
_TOOL_COLOURS = ("#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#f0e442")
_MOST_TOOLS = 30
_PARTIES = {
    "model": ("The model", "#0072b2"),
    "env": ("The environment", "#117733"),
    "user": ("The simulated user", "#882255"),
    "judge": ("The judge", "#5a3e9b"),
}

_TOTALS = """
SELECT run, count(*) AS episodes, count(*) FILTER (NOT accepted) AS quarantined,
    avg(reward) FILTER (accepted) AS reward, coalesce(sum(seconds), 0) AS seconds,
    coalesce(sum(seconds) FILTER (source = 'polar'), 0) AS polar_seconds
FROM stored.judged WHERE run IN (SELECT unnest($1)) GROUP BY run"""
_CODES = """
WITH by_run AS (
    SELECT code, run, count(DISTINCT episode_id) AS episodes, min((episode_id, finding)) AS example FROM findings
    WHERE run IN (SELECT unnest($1)) GROUP BY ALL
)
SELECT code, sum(episodes)::BIGINT AS episodes, list(run ORDER BY episodes DESC, run) AS runs,
    min(example)[1] AS episode_id, min(example)[2] AS finding, count(*) OVER () AS codes
FROM by_run GROUP BY code ORDER BY 2 DESC, code LIMIT $2"""
# Only the calls of the attempt that was judged, each once, and none that a regrade made afterwards.
_CALLS = """
WITH calls AS (
    SELECT any_value(run) AS run, any_value(kind) AS kind, any_value(tool) AS tool, min(s.seconds) AS seconds
    FROM stored.steps s SEMI JOIN (FROM stored.judged WHERE run IN (SELECT unnest($1))) USING (run, episode_id, attempt)
    ANTI JOIN (
        SELECT episode_id AS regraded, min("at") AS judged_at FROM stored.verdicts GROUP BY 1
        HAVING count(regraded_json) > 0
    ) ON episode_id = regraded AND s."at" > judged_at
    WHERE kind IS NOT NULL GROUP BY episode_id, step
), by_run AS (
    SELECT run, kind, tool, count(*) AS calls, sum(seconds) AS seconds FROM calls GROUP BY ALL
), ranked AS (
    SELECT tool, row_number() OVER (ORDER BY sum(seconds) DESC, tool) AS place FROM by_run WHERE tool IS NOT NULL
    GROUP BY tool
)
SELECT run, kind, least(coalesce(place, 0), $2 + 1) AS place, min(tool) AS tool, sum(calls)::BIGINT AS calls,
    sum(seconds) AS seconds
FROM by_run LEFT JOIN ranked USING (tool) GROUP BY 1, 2, 3 ORDER BY kind <> 'model', 3, 2, 1"""

Row = dict[str, Any]


@dataclass
class Share:
    """One kind of time. `tool` is a tool's name, and `label` our own word for what is none."""

    label: str | None
    tool: str | None
    colour: str
    calls: int | None
    by_run: dict[str, float]

    @property
    def seconds(self) -> float:
        return sum(self.by_run.values())


def totals_of(ledger: Ledger, runs: Sequence[str]) -> dict[str, Row]:
    nothing = {"episodes": 0, "quarantined": 0, "reward": None, "seconds": 0, "polar_seconds": 0}
    return dict.fromkeys(runs, nothing) | {row["run"]: row for row in ledger.rows(_TOTALS, [list(runs)])}


def codes_of(ledger: Ledger, runs: Sequence[str]) -> list[Row]:
    return ledger.rows(_CODES, [list(runs), _MOST_CODES])


def shares_of(ledger: Ledger, totals: dict[str, Row]) -> list[Share]:
    shares: dict[tuple[str, int], Share] = {}
    for row in ledger.rows(_CALLS, [list(totals), _MOST_TOOLS]):
        share = shares.setdefault((row["kind"], row["place"]), _share(row["kind"], row["place"], row["tool"]))
        share.calls += row["calls"]
        share.by_run[row["run"]] = row["seconds"]
    timed = {run: sum(share.by_run.get(run, 0) for share in shares.values()) for run in totals}
    rest = {run: max(row["seconds"] - row["polar_seconds"] - timed[run], 0) for run, row in totals.items()}
    polar = {run: row["polar_seconds"] for run, row in totals.items()}
    others = (
        Share("The rest", None, "#c3c9d1", None, rest),
        Share("In Polar, not by call", None, "#3b4149", None, polar),
    )
    return [*shares.values(), *(share for share in others if share.seconds > 0)]


def _share(kind: str, place: int, tool: str | None) -> Share:
    if kind in _PARTIES:
        label, colour = _PARTIES[kind]
        return Share(label, None, colour, 0, {})
    colour = _TOOL_COLOURS[place - 1] if place <= len(_TOOL_COLOURS) else "#7b838e"
    return Share(None, tool, colour, 0, {}) if place <= _MOST_TOOLS else Share("Other tools", None, colour, 0, {})

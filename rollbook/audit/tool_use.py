"""How often each tool was called in a run, and how often it failed. A tool that was offered counts even unused."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from rollbook.consumers.ledger.reader import Ledger
from rollbook.schemas.files.text import object_in
from rollbook.schemas.sections.agent import PROGRAM_KINDS

# Only the calls of the attempt that was judged, each once.
_CALLS = """
WITH calls AS (
    SELECT run, any_value(tool) AS tool, any_value(if(failed, left(coalesce(text, ''), 200), NULL)) AS error
    FROM stored.steps SEMI JOIN (FROM stored.judged WHERE list_contains($1, run)) USING (run, episode_id, attempt)
    WHERE kind = 'tool' AND list_contains($1, run) GROUP BY run, episode_id, step
), alike AS (
    SELECT run, tool, error, count(*) AS calls FROM calls GROUP BY ALL
)
SELECT run, tool, sum(calls)::BIGINT AS calls, coalesce(sum(calls) FILTER (error NOT NULL), 0)::BIGINT AS failures,
    first(error ORDER BY calls DESC, error) FILTER (error NOT NULL) AS commonest_error
FROM alike GROUP BY run, tool"""
# A row's own tools replace its agent's. A null stands for the agent's.
_OFFERS = """
WITH lists AS (
    SELECT DISTINCT run, agent, tools_json FROM stored.routed_tasks SEMI JOIN stored.judged USING (run, task_id, epoch)
    WHERE list_contains($1, run)
), entries AS (
    SELECT run, agent, unnest(coalesce(try_cast(try_cast(tools_json AS JSON) AS JSON[]), [NULL])) AS entry FROM lists
)
SELECT DISTINCT run, agent, coalesce(entry ->> '$.function.name', entry ->> '$') AS tool FROM entries"""
_CONFIGS = "SELECT run, config_json FROM stored.first_openings WHERE list_contains($1, run)"


@dataclass(frozen=True)
class ToolUse:
    run: str
    tool: str
    offered: bool  # false too for a program's tools, which Rollbook does not offer
    calls: int = 0
    failures: int = 0
    commonest_error: str | None = None


def tool_use(ledger: Ledger, runs: Sequence[str]) -> list[ToolUse]:
    """By run. Offered tools come first, and then those with the most failures."""
    offered = {*_offered(ledger, runs)}
    uses = {place: ToolUse(*place, offered=True) for place in offered}
    for row in ledger.rows(_CALLS, [[*runs]]):
        place = row["run"], row["tool"]
        uses[place] = ToolUse(**row, offered=place in offered)
    return sorted(uses.values(), key=lambda use: (use.run, not use.offered, -use.failures, -use.calls, use.tool))


def agents_of(ledger: Ledger, runs: Sequence[str]) -> dict[str, dict[str, Any]]:
    """By run, its agents' settings as it recorded them."""
    rows = ledger.rows(_CONFIGS, [[*runs]])
    return {row["run"]: (object_in(row["config_json"]) or {}).get("agents", {}) for row in rows}


def _offered(ledger: Ledger, runs: Sequence[str]) -> Iterator[tuple[str, str]]:
    agents = agents_of(ledger, runs)
    for row in ledger.rows(_OFFERS, [[*runs]]):
        agent = agents.get(row["run"], {}).get(row["agent"], {})
        if agent.get("kind") not in PROGRAM_KINDS:  # a program's calls may never reach the ledger
            names = [row["tool"]] if row["tool"] else [each.rpartition(":")[2] for each in agent.get("tools", ())]
            yield from ((row["run"], name) for name in names)

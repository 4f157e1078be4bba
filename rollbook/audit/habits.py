"""What many of a run's episodes did that makes its rewards say little: call no tool, or run out of tokens."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from rollbook.audit.tool_use import agents_of
from rollbook.consumers.ledger.reader import Ledger
from rollbook.schemas.phrases import counted
from rollbook.schemas.sections.agent import PROGRAM_KINDS

# Shares from which they deserve attention.
_TOOLLESS, _CUT_OFF = 0.5, 0.2

_COUNTS = """
SELECT run, e.agent, t.tools_json NOT NULL AS has_own_tools, count(*) AS episodes,
    count(*) FILTER (tool_calls = 0) AS toolless, count(*) FILTER (end_reason = 'length') AS cut_off
FROM stored.judged e LEFT JOIN stored.routed_tasks t USING (run, task_id, epoch)
WHERE list_contains($1, run) AND accepted GROUP BY ALL"""


def habits_of(ledger: Ledger, runs: Sequence[str]) -> dict[str, str]:
    """In words, for the runs that have any. Only accepted episodes count."""
    agents, tallies = agents_of(ledger, runs), defaultdict[str, Counter[str]](Counter)
    for row in ledger.rows(_COUNTS, [[*runs]]):
        tally = tallies[row["run"]]
        tally.update(episodes=row["episodes"], cut_off=row["cut_off"])
        agent = agents.get(row["run"], {}).get(row["agent"], {})
        # A program's calls may never reach the ledger.
        if agent.get("kind") not in PROGRAM_KINDS and (row["has_own_tools"] or agent.get("tools")):
            tally.update(offered=row["episodes"], toolless=row["toolless"])
    return {run: words for run in runs if (words := " ".join(_in_words(tallies[run])))}


def _in_words(tally: Counter[str]) -> Iterator[str]:
    if tally["toolless"] >= _TOOLLESS * tally["offered"] > 0:
        yield f"{_share(tally['toolless'], tally['offered'])} called none of the tools on offer."
    if tally["cut_off"] >= _CUT_OFF * tally["episodes"] > 0:
        yield f"{_share(tally['cut_off'], tally['episodes'])} ran into sampling.max_tokens or the context window."


def _share(part: int, whole: int) -> str:
    return f"{part:,} of {counted(whole, 'episode')} ({100 * part // whole}%)"

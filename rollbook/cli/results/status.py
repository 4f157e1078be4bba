"""`status`."""

import asyncio
import logging
import textwrap
from argparse import Namespace
from contextlib import closing, suppress
from datetime import UTC, datetime
from typing import Any

from rollbook.cli.common import config_of, run_async
from rollbook.cli.output.screen import redraw
from rollbook.cli.output.terminal import as_json, as_table, printable
from rollbook.cli.results.ledger_access import BEHIND, catch_up_or_warn
from rollbook.consumers.lag.roles import RoleStandings
from rollbook.consumers.ledger.manifest import Manifest, ledger_folder
from rollbook.consumers.ledger.reader import Ledger
from rollbook.consumers.ledger.writer import STALL_SECONDS, catch_up
from rollbook.infra.async_tools import in_thread
from rollbook.infra.log.opening import open_log
from rollbook.schemas.config import Config
from rollbook.schemas.errors import LogError

logger = logging.getLogger(__name__)

Rows = list[dict[str, Any]]

_SECTIONS = {
    "runs": """
        SELECT run, state, tasks, released, episodes, episodes - accepted - quarantined AS pending,
            accepted, quarantined, mean_reward, max_ahead, policy, max_staleness
        FROM runs ORDER BY opened_at, run""",
    "pins": """
        SELECT run, coalesce(pins_hash, 'unpinned') AS judged_under, count(*) AS episodes
        FROM stored.judged GROUP BY ALL ORDER BY ALL""",
    # Pins change in many a run, so only where a gate has quarantined an episode that nobody has judged again.
    "judged_unequally": """
        SELECT run, coalesce(pins_hash, 'unpinned') AS judged_under, count(*) FILTER (accepted) AS accepted,
            count(*) FILTER (NOT accepted) AS quarantined, list_sort(list_distinct(coalesce(skipped, []))) AS skips
        FROM stored.revisions WHERE NOT superseded GROUP BY run, judged_under, skips
        QUALIFY count(*) OVER (PARTITION BY run) > 1 AND bool_or(
            bool_or(revision = 0 AND regexp_matches(array_to_string(findings, chr(10)), '(?m)^(G[0-9]|TR2):'))
        ) OVER (PARTITION BY run)
        ORDER BY ALL""",
    "trainers": """
        WITH recorded AS (SELECT run, trainer_group, count(*) AS batches FROM batches GROUP BY ALL),
        done AS (
            SELECT run, trainer_group, arg_max(next_batch, log_offset) AS committed FROM stored.commits GROUP BY ALL
        )
        SELECT run, trainer_group, batches, coalesce(committed, 0) AS committed, batches - coalesce(committed, 0) AS lag
        FROM recorded LEFT JOIN done USING (run, trainer_group) ORDER BY ALL""",
    "policies": """
        SELECT policy, version, kind, state, "at" AS published_at, error FROM policies
        QUALIFY state IN ('current', 'pending') OR "at" = max("at") OVER (PARTITION BY policy) AND state = 'failed'
        ORDER BY policy, published_at""",
    "sampling_paused": """
        SELECT "at" AS since, "by", 'rollbook sampling resume' AS to_lift FROM stored.pauses
        WHERE log_offset > (SELECT coalesce(max(log_offset), -1) FROM stored.pauses WHERE NOT paused)
        ORDER BY log_offset LIMIT 1""",
    "halted": """
        SELECT run, 'rollbook resume RUN' AS to_go_on, halt AS cause FROM runs WHERE halt IS NOT NULL ORDER BY run""",
    "left_out": """
        SELECT run, trainer_group, reason, count(*) AS episodes FROM left_out GROUP BY ALL ORDER BY ALL""",
    "held_back": """
        SELECT run, max(holds."at") AS last_seen, cause FROM stored.holds JOIN runs USING (run)
        WHERE episodes > accepted + quarantined GROUP BY ALL ORDER BY ALL""",
    "findings": """
        SELECT run, code, count(DISTINCT episode_id) AS episodes, min(episode_id) AS example
        FROM findings GROUP BY ALL ORDER BY run, episodes DESC, code""",
    "dead_letters": """
        SELECT topic, run, count(*) AS records, cause FROM dead_letters GROUP BY ALL ORDER BY max("at") DESC, cause""",
    "skipped_rows": """
        SELECT run, source, count(*) AS rows, min(number) AS first, arg_min(cause, number) AS cause
        FROM skipped_rows GROUP BY run, source, submission_id ORDER BY max("at") DESC, run, source""",
}
# A section is empty unless one of these stored tables has rows. Planning its query would take longer than running it.
_SOURCES = {
    "trainers": {"batches"},
    "policies": {"publications"},
    "sampling_paused": {"pauses"},
    "halted": {"halts"},
    "left_out": {"left_out", "cancellations"},
    "held_back": {"holds"},
    "dead_letters": {"dead_letters"},
    "skipped_rows": {"skipped_rows"},
}
_REMEDIES = {
    "judged_unequally": (
        "Validators differ in `gates` or `pins`, or these changed during the run. Give all the same, a receiver's\n"
        "too. Then `rollbook revalidate RUN` judges the quarantined again, and with --all the accepted as well."
    ),
}
_LINES_PER_SECTION = 50
_WATCH_PATIENCE_SECONDS = 10.0


def status(arguments: Namespace) -> None:
    config = config_of(arguments)
    if arguments.watch is not None:
        with suppress(KeyboardInterrupt):
            run_async(_watch(config, arguments.watch, arguments.json))
        return
    sections = run_async(_once(config))
    print(as_json(sections) if arguments.json else _as_text(sections))


async def _once(config: Config) -> dict[str, Rows]:
    """Without the log, the ledger still answers for what it has, with a warning."""
    folder, ends, roles = ledger_folder(config), None, []
    try:
        async with open_log(config) as log:
            ends = await catch_up_or_warn(log, config)
            roles = await _rows_of(RoleStandings(log)) if ends else []
    except LogError as error:
        if not Manifest.read(folder).segments:
            raise
        logger.warning(BEHIND, error)
    with closing(Ledger(folder, ends=ends)) as ledger:
        return await _sections(ledger, roles)


async def _watch(config: Config, seconds: float, as_lines: bool) -> None:
    """Once it has shown anything, it sits out the log's outages."""
    folder, has_shown = ledger_folder(config), False
    if (kafka := config.kafka) is not None:  # the screen stands still while a call waits out a fault
        impatient = kafka.model_copy(update={"timeout": min(kafka.timeout, _WATCH_PATIENCE_SECONDS)})
        config = config.model_copy(update={"kafka": impatient})

    async def show(roles: Rows, problem: str | None = None) -> None:
        sections, now = await _sections(ledger, roles), datetime.now(UTC).replace(microsecond=0)
        if as_lines:
            print(as_json({"at": now, "log_error": problem, **sections}), flush=True)
        else:
            note = "" if problem is None else f"\n{textwrap.fill(BEHIND % printable(problem), 80)}"
            newest_first = sections | {"runs": sections["runs"][::-1]}  # a screen cuts off the end
            redraw(f"{now.astimezone():%Y-%m-%d %H:%M:%S}{note}\n\n{_as_text(newest_first)}")
        await asyncio.sleep(seconds)

    with closing(Ledger(folder)) as ledger:
        while True:
            try:
                async with open_log(config) as log:
                    standings = RoleStandings(log)
                    while True:
                        await catch_up(log, folder)
                        await show(await _rows_of(standings))
                        has_shown = True
            except LogError as error:
                if not has_shown:
                    raise
                await show([], str(error))


async def _rows_of(standings: RoleStandings) -> Rows:
    try:
        async with asyncio.timeout(STALL_SECONDS):
            return await standings.rows()
    except TimeoutError:  # what was read is kept for the next look
        logger.warning("The roles are left out, because their lag takes too long to read")
        return []


async def _sections(ledger: Ledger, roles: Rows) -> dict[str, Rows]:
    def query() -> dict[str, Rows]:
        try:
            filled = ledger.filled_tables()
            empty = {name for name, sources in _SOURCES.items() if filled.isdisjoint(sources)}
            return {name: [] if name in empty else ledger.plain_rows(sql) for name, sql in _SECTIONS.items()}
        finally:
            ledger.release()

    return {"roles": roles} | await in_thread(query)


def _as_text(sections: dict[str, Rows]) -> str:
    blocks = [] if sections["runs"] else ["No runs yet."]
    busy = any(role["live"] or role["lag"] for role in sections["roles"])
    roles = [{key: "" if cell is None else cell for key, cell in role.items()} for role in sections["roles"] if busy]
    for name, rows in (sections | {"roles": roles}).items():
        if rows:
            shown = rows if name == "runs" else rows[:_LINES_PER_SECTION]
            more = f"\nand {len(rows) - len(shown)} more; --json has all" if len(shown) < len(rows) else ""
            table = as_table(list(rows[0]), [line for row in shown for line in _lines(row)])
            remedy = f"\n{_REMEDIES[name]}" if name in _REMEDIES else ""
            blocks.append(f"{name.replace('_', ' ').capitalize()}\n{table}{more}{remedy}")
    return "\n\n".join(blocks)


def _lines(row: dict[str, object]) -> list[list[object]]:
    """A cause comes last, and its further lines stand under its first."""
    *cells, last = row.values()
    first, *further = str(last).split("\n") if "cause" in row else [last]
    return [[*cells, first], *([*[""] * len(cells), line] for line in further)]

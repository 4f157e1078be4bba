"""`status`."""

from argparse import Namespace

from rollbook.cli.common import config_of
from rollbook.cli.ledger_access import current_ledger
from rollbook.cli.terminal import as_json, as_table

_SECTIONS = {
    "runs": """
        SELECT run, state, tasks, released, episodes, episodes - accepted - quarantined AS pending,
            accepted, quarantined, mean_reward, max_ahead, policy, max_staleness
        FROM runs ORDER BY opened_at, run""",
    "pins": """
        SELECT run, coalesce(pins_hash, 'unpinned') AS judged_under, count(*) AS episodes
        FROM stored.judged GROUP BY ALL ORDER BY ALL""",
    "trainers": """
        WITH recorded AS (SELECT run, trainer_group, count(*) AS batches FROM batches GROUP BY ALL),
        done AS (
            SELECT run, trainer_group, arg_max(next_batch, log_offset) AS committed FROM stored.updates GROUP BY ALL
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
_LINES_PER_SECTION = 50


def status(arguments: Namespace) -> None:
    ledger = current_ledger(config_of(arguments))
    sections = {name: ledger.rows(query) for name, query in _SECTIONS.items()}
    if arguments.json:
        print(as_json(sections))
        return
    blocks = []
    for name, rows in sections.items():
        if rows:
            shown = rows if name == "runs" else rows[:_LINES_PER_SECTION]
            more = f"\nand {len(rows) - len(shown)} more; --json has all" if len(shown) < len(rows) else ""
            table = as_table(list(rows[0]), [line for row in shown for line in _lines(row)])
            blocks.append(f"{name.replace('_', ' ').capitalize()}\n{table}{more}")
    print("\n\n".join(blocks) or "No runs yet.")


def _lines(row: dict[str, object]) -> list[list[object]]:
    """A cause comes last, and its further lines stand under its first."""
    *cells, last = row.values()
    first, *further = str(last).split("\n") if "cause" in row else [last]
    return [[*cells, first], *([*[""] * len(cells), line] for line in further)]

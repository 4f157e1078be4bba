"""A ledger's rows, in a form that can be compared."""

import hashlib

from rollbook.consumers.ledger.reader import Ledger
from rollbook.consumers.ledger.tables import TABLES
from rollbook.consumers.ledger.writer import catch_up
from rollbook.infra.log.opening import open_log

EPISODES_VIEW = "episodes"


def rows_in(folder):
    """The stored tables, since a view would hide a doubled row, and the ids of the episodes that a user sees."""

    def digest(row):
        return row["log_partition"], row["log_offset"], hashlib.sha1(repr(row).encode()).digest()

    ledger = Ledger(folder)
    try:
        stored = {table: sorted(map(digest, ledger.rows(f"FROM stored.{table}"))) for table in TABLES}
        episodes = ledger.query(f"SELECT episode_id FROM {EPISODES_VIEW}")[0].to_pylist()
        return stored | {EPISODES_VIEW: sorted(episodes)}
    finally:
        ledger.close()


async def rebuilt_rows(config, folder):
    async with open_log(config) as log:
        await catch_up(log, folder)
    return rows_in(folder)

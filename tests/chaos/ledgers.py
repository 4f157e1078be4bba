"""A ledger's rows, in a form that can be compared."""

import hashlib

from rollbook.consumers.ledger.reader import Ledger
from rollbook.consumers.ledger.tables import TABLES
from rollbook.consumers.ledger.writer import catch_up
from rollbook.infra.log.opening import open_log


def rows_in(folder):
    """From the stored tables, since a view would hide a doubled row."""

    def digest(row):
        return row["log_partition"], row["log_offset"], hashlib.sha1(repr(row).encode()).digest()

    ledger = Ledger(folder)
    try:
        return {table: sorted(map(digest, ledger.rows(f"FROM stored.{table}"))) for table in TABLES}
    finally:
        ledger.close()


async def rebuilt_rows(config, folder):
    async with open_log(config) as log:
        await catch_up(log, folder)
    return rows_in(folder)

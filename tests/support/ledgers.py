"""Ledgers for tests: one made of numbered rows, and the ways to read any."""

import duckdb
import pyarrow as pa

from rollbook.consumers.ledger.pending import one_by_one
from rollbook.consumers.ledger.reader import Ledger
from rollbook.consumers.ledger.segments import Segments
from rollbook.infra.log.base import Record
from rollbook.schemas import codec
from rollbook.schemas.topics import Partition, Position

CONTROL = Partition("control", 0)
NUMBERS = "SELECT list(value::INTEGER ORDER BY value::INTEGER) AS numbers FROM pinned_texts"
STORED_NUMBERS = NUMBERS.replace("pinned_texts", "stored.texts")  # the view would hide a doubled row


def writer_of(folder):
    folder.mkdir(parents=True, exist_ok=True)
    return Segments(folder, "log", {CONTROL: 10**9})


def add_numbers(segments, count, text=str):
    """One flush, and so one segment, for each of the next numbers."""
    first = segments.offsets.get(CONTROL, 0)
    for number in range(first, first + count):
        segments.add({"texts": pa.table({"value": [str(number)], "text": [text(number)]})}, {CONTROL: number + 1})


def numbers_in(ledger):
    return ledger.rows(STORED_NUMBERS)[0]["numbers"] or []


def opened(folder, db=None):
    """As a user opens it, with none of Rollbook's code."""
    db = db or duckdb.connect()
    db.execute((folder / "views.sql").read_text(encoding="utf-8"))
    return db


def every_row(query):
    """By view. `query` gives an Arrow table."""
    return {view: sorted(map(repr, query(f"FROM {view}").to_pylist())) for view in query("SHOW TABLES")[0].to_pylist()}


def ledger_with(folder, *events):
    """These events, as if they lay one after another on a log."""
    records = [
        Record(Position(event.topic, 0, offset), event.key, codec.encode(event), offset)
        for offset, event in enumerate(events)
    ]
    writer_of(folder).add(one_by_one(records).tables, {CONTROL: len(records)})
    return Ledger(folder)

"""Records that the ledger has read, and the tables that they make: in bulk where that pays, else one by one."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from rollbook.consumers.ledger.columns import COLUMNS_OF, Columns, fields_of
from rollbook.consumers.ledger.decoding import MAX_BYTES, decode_many
from rollbook.consumers.ledger.tables import PLACE, TABLES, Row, rows_of
from rollbook.infra.log.base import Record
from rollbook.infra.log.events import event_in
from rollbook.schemas.codec import HEADER_SIZE, header_of
from rollbook.schemas.errors import UnreadableRecord
from rollbook.schemas.events import Event

BULK_FROM = 100  # fewer records of one event are quicker one by one


class Tabulated(NamedTuple):
    tables: dict[str, pa.Table]
    unreadable: list[tuple[Record, UnreadableRecord]]


class Pending:
    def __init__(self) -> None:
        self._records: dict[tuple[str, bytes], list[Record]] = defaultdict(list)
        self.size = 0

    def add(self, records: Iterable[Record]) -> None:
        for record in records:
            self._records[record.position.topic, record.value[:HEADER_SIZE]].append(record)
            self.size += len(record.value)

    def take(self) -> Tabulated:
        taken, size = self._records, self.size
        self._records, self.size = defaultdict(list), 0
        parts, rest = defaultdict(list), []
        in_bulk = {(str(event.topic), header_of(event)): event for event in COLUMNS_OF}
        for kind, records in taken.items():
            if kind in in_bulk and len(records) >= BULK_FROM and size < MAX_BYTES:
                tables, records = _in_bulk(in_bulk[kind], records)
                for name, table in tables:
                    parts[name].append(table)
            rest += records
        singly = one_by_one(sorted(rest, key=lambda record: record.position))
        for name, table in singly.tables.items():
            parts[name].append(table)
        return Tabulated({name: pa.concat_tables(tables) for name, tables in parts.items()}, singly.unreadable)


def one_by_one(records: Iterable[Record]) -> Tabulated:
    rows: dict[str, list[Row]] = defaultdict(list)
    unreadable = []
    for record in records:
        try:
            event = event_in(record)
        except UnreadableRecord as error:
            unreadable.append((record, error))
            continue
        _, partition, offset = record.position
        for table, row in rows_of(event):
            row.update(at=record.timestamp_ms, log_partition=partition, log_offset=offset)
            rows[table].append(row)
    return Tabulated({name: pa.Table.from_pylist(each, TABLES[name]) for name, each in rows.items()}, unreadable)


def _in_bulk(event: type[Event], records: list[Record]) -> tuple[list[tuple[str, pa.Table]], list[Record]]:
    """Tables, and the records that are not in them."""
    events, sound = decode_many(event, [record.value for record in records])
    times = [record.timestamp_ms for record in records]
    place = times, [record.position.partition for record in records], [record.position.offset for record in records]
    fields = fields_of(events) | {
        name: pa.array(np.array(each)[sound]) for name, each in zip(PLACE, place, strict=True)
    }
    tables = [(name, _table(name, columns)) for name, columns in COLUMNS_OF[event](fields) if len(columns["run"])]
    return tables, [records[index] for index in np.flatnonzero(~sound)]


def _table(name: str, columns: Columns) -> pa.Table:
    schema, nulls = TABLES[name], pa.nulls(len(columns["run"]))
    return pa.table([columns.get(field.name, nulls).cast(field.type) for field in schema], schema=schema)

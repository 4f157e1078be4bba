"""Records that the ledger has read, and the tables that they make: in bulk where that pays, else one by one."""

from bisect import bisect
from collections import defaultdict
from collections.abc import Iterable
from itertools import accumulate, chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from rollbook.consumers.ledger.columns import COLUMNS_OF, Columns, fields_of
from rollbook.consumers.ledger.decoding import MAX_BYTES, decode_many
from rollbook.consumers.ledger.tables import PLACE, TABLES, Row, rows_of
from rollbook.infra.log.base import Record, Stretch
from rollbook.infra.log.events import event_in
from rollbook.schemas.errors import UnreadableRecord
from rollbook.schemas.events import Event

BULK_FROM = 100  # fewer records of a topic are quicker one by one
_FULL_BYTES, _FULL_RECORDS = 32 * 2**20, 100_000
_ROWS_AT_ONCE = 2000  # as dicts, they take many times the room of their records
_IN_BULK: dict[str, type[Event]] = {event.topic: event for event in COLUMNS_OF}


class Tabulated(NamedTuple):
    tables: dict[str, pa.Table]
    unreadable: list[tuple[Record, UnreadableRecord]]


class Pending:
    def __init__(self) -> None:
        self._stretches: dict[str, list[Stretch]] = defaultdict(list)
        self._bytes = self._count = 0

    @property
    def is_full(self) -> bool:
        return self._bytes > _FULL_BYTES or self._count > _FULL_RECORDS

    def add(self, stretches: Iterable[Stretch]) -> int:
        """Gives their size in bytes."""
        before = self._bytes
        for stretch in stretches:
            self._stretches[stretch.partition.topic].append(stretch)
            self._bytes += sum(map(len, stretch.values))
            self._count += len(stretch.values)
        return self._bytes - before

    def take(self) -> Tabulated:
        parts: dict[str, list[pa.Table]] = defaultdict(list)
        rest: list[Record] = []
        while self._stretches:
            topic, stretches = self._stretches.popitem()
            starts = [0, *accumulate(len(stretch.offsets) for stretch in stretches)]
            left: Iterable[int] = range(starts[-1])
            if topic in _IN_BULK and starts[-1] >= BULK_FROM and self._bytes < MAX_BYTES:
                tables, left = _in_bulk(_IN_BULK[topic], stretches)
                for name, table in tables.items():
                    parts[name].append(table)
            for index in left:
                which = bisect(starts, index) - 1
                rest.append(stretches[which].record(index - starts[which]))
        self._bytes = self._count = 0
        unreadable = []
        for start in range(0, len(rest), _ROWS_AT_ONCE):
            singly = one_by_one(rest[start : start + _ROWS_AT_ONCE])
            unreadable += singly.unreadable
            for name, table in singly.tables.items():
                parts[name].append(table)
        return Tabulated({name: pa.concat_tables(each) for name, each in parts.items()}, unreadable)


def one_by_one(records: Iterable[Record]) -> Tabulated:
    rows: dict[str, list[Row]] = defaultdict(list)
    unreadable = []
    for record in records:
        try:
            given = list(rows_of(event_in(record)))
        except UnreadableRecord as error:
            unreadable.append((record, UnreadableRecord(str(error))))  # without the frames that it holds
            continue
        _, partition, offset = record.position
        for table, row in given:
            row.update(at=record.timestamp_ms, log_partition=partition, log_offset=offset)
            rows[table].append(row)
    return Tabulated({name: pa.Table.from_pylist(each, TABLES[name]) for name, each in rows.items()}, unreadable)


def _in_bulk(event: type[Event], stretches: list[Stretch]) -> tuple[dict[str, pa.Table], list[int]]:
    """Tables, and the numbers of the records that are not in them."""
    events, sound = decode_many(event, [*chain.from_iterable(stretch.values for stretch in stretches)])
    place = (
        np.fromiter(chain.from_iterable(stretch.timestamps_ms for stretch in stretches), np.int64),
        np.concatenate([np.full(len(stretch.offsets), stretch.partition.number) for stretch in stretches]),
        np.fromiter(chain.from_iterable(stretch.offsets for stretch in stretches), np.int64),
    )
    fields = fields_of(events) | {name: pa.array(column[sound]) for name, column in zip(PLACE, place, strict=True)}
    tables = {name: _table(name, columns) for name, columns in COLUMNS_OF[event](fields) if len(columns["run"])}
    return tables, np.flatnonzero(~sound).tolist()


def _table(name: str, columns: Columns) -> pa.Table:
    schema, nulls = TABLES[name], pa.nulls(len(columns["run"]))
    return pa.table([columns.get(field.name, nulls).cast(field.type) for field in schema], schema=schema)

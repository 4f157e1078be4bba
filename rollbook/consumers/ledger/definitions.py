"""The SQL that puts the views over segments. Rollbook's reader and the script for users' own DuckDB share it."""

import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path

import pyarrow as pa

from rollbook.consumers.ledger.tables import TABLES

_TYPES = {
    pa.string(): "VARCHAR",
    pa.int64(): "BIGINT",
    pa.float64(): "DOUBLE",
    pa.bool_(): "BOOLEAN",
    pa.binary(): "BLOB",
    pa.timestamp("ms"): "TIMESTAMP",
}


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def literals(texts: Iterable[str]) -> str:
    return f"[{', '.join(map(literal, texts))}]"


def _type(kind: pa.DataType) -> str:
    if pa.types.is_map(kind):
        return f"MAP({_type(kind.key_type)}, {_type(kind.item_type)})"
    return f"{_type(kind.value_type)}[]" if pa.types.is_list(kind) else _TYPES[kind]


@cache
def no_rows(table: str) -> str:
    """It has every column, also those that older segments lack."""
    columns = ", ".join(f'NULL::{_type(field.type)} AS "{field.name}"' for field in TABLES[table])
    return f"SELECT {columns} WHERE false"


def with_segments(query: str, paths: str) -> str:
    """`paths` is an expression for a list of glob patterns, which is not empty."""
    return f"{query}\nUNION ALL BY NAME FROM read_parquet({paths}, hive_partitioning = false, union_by_name = true)"


@cache
def views() -> str:
    return re.sub(r"(?m)^CREATE (?!OR )", "CREATE OR REPLACE ", Path(__file__).with_name("views.sql").read_text())

"""The SQL that puts the views over segments. Rollbook's reader and the script for users' own DuckDB share it."""

import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from rollbook.consumers.ledger.column_types import COLUMN_TYPES


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def literals(texts: Iterable[str]) -> str:
    return f"[{', '.join(map(literal, texts))}]"


@cache
def no_rows(table: str) -> str:
    """It has every column, also those that older segments lack."""
    columns = ", ".join(f'NULL::{kind} AS "{name}"' for name, kind in COLUMN_TYPES[table].items())
    return f"SELECT {columns} WHERE false"


def with_segments(query: str, paths: str) -> str:
    """`paths` is an expression for a list of glob patterns, which is not empty."""
    return f"{query}\nUNION ALL BY NAME FROM read_parquet({paths}, hive_partitioning = false, union_by_name = true)"


@cache
def views() -> str:
    """And the macros among them."""
    text = "\n".join(Path(__file__).with_name(name).read_text() for name in ("views.sql", "evaluation.sql"))
    return re.sub(r"(?m)^CREATE (?!OR )", "CREATE OR REPLACE ", text)

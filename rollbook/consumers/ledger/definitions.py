"""The SQL that puts the views over segments. Rollbook's reader and the script for users' own DuckDB share it."""

import glob
import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from rollbook.consumers.ledger.column_types import COLUMN_TYPES

# Arrow leaves NaN out of a column's minimum and maximum, by which DuckDB would otherwise settle a filter unread.
_READING = "hive_partitioning = false, union_by_name = true, can_have_nan = true"


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def literals(texts: Iterable[str]) -> str:
    return f"[{', '.join(map(literal, texts))}]"


def pattern_of(path: Path) -> str:
    """DuckDB splits a pattern at a backslash too. Where that finds nothing, it takes the text for a plain path."""
    return str(path) if "\\" in str(path) else glob.escape(str(path))


@cache
def no_rows(table: str) -> str:
    """It has every column, also those that older segments lack."""
    columns = ", ".join(f'NULL::{kind} AS "{name}"' for name, kind in COLUMN_TYPES[table].items())
    return f"SELECT {columns} WHERE false"


def with_segments(query: str, paths: str) -> str:
    """`paths` is an expression for a list of glob patterns, which is not empty."""
    return f"{query}\nUNION ALL BY NAME FROM read_parquet({paths}, {_READING})"


@cache
def views() -> str:
    """And the macros among them."""
    text = "\n".join(Path(__file__).with_name(name).read_text() for name in ("views.sql", "evaluation.sql"))
    return re.sub(r"(?m)^CREATE (?!OR )", "CREATE OR REPLACE ", text)

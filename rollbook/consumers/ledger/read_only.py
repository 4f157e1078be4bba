"""Refuses every query that could write. Being a SELECT is not enough: a WITH clause can hold a COPY or a DELETE."""

import json
import re
from functools import partial
from typing import Any

import duckdb

from rollbook.schemas.errors import InputError

_ONE_SELECT = "the ledger is read-only and takes one SELECT; a PIVOT needs its IN list"
_READING_NODES = {"SELECT_NODE", "SET_OPERATION_NODE", "RECURSIVE_CTE_NODE", "CTE_NODE"}

# Listed, so that what a later DuckDB adds is refused. Others change settings, or run SQL that is given as text.
_READING_FUNCTIONS = re.compile(
    r"(read|parquet|pragma)_\w+|duckdb_(?!external_resources)\w+|range|generate_series|unnest|repeat|repeat_row|glob"
    r"|json_each|json_tree|query_table|histogram|histogram_values|summary|sniff_csv|pg_timezone_names|test_all_types"
    r"|icu_calendar_names|evaluate"
)


def check_read_only(db: duckdb.DuckDBPyConnection, sql: str) -> None:
    """It only parses the query. Raises DuckDB's own error for bad syntax."""
    statements = db.extract_statements(sql)
    if len(statements) != 1 or statements[0].type != duckdb.StatementType.SELECT:
        raise InputError(_ONE_SELECT)
    [(serialized,)] = db.execute("SELECT json_serialize_sql(?)", [sql]).fetchall()
    try:
        if json.loads(serialized, object_hook=partial(_checked, db))["error"]:
            raise InputError(_ONE_SELECT)
    except RecursionError:
        raise InputError("the query is nested too deeply") from None


def _checked(db: duckdb.DuckDBPyConnection, node: dict[str, Any]) -> dict[str, Any]:
    kind = node.get("type")
    if isinstance(kind, str) and kind.endswith("_NODE") and kind not in _READING_NODES:
        raise InputError(f"the ledger is read-only, and the query holds a {kind.partition('_')[0]} statement")
    if kind == "TABLE_FUNCTION" and not _READING_FUNCTIONS.fullmatch(name := node["function"]["function_name"].lower()):
        if name != "query":
            raise InputError(f"the ledger is read-only, and {name!r} is not a table function known only to read")
        check_read_only(db, _text_given(node["function"]))
    return node


def _text_given(function: dict[str, Any]) -> str:
    match function:
        case {"arguments": [{"expression": {"class": "CONSTANT", "literal": {"text": str(text)}}}]}:
            return text
    raise InputError("the ledger is read-only, so `query` takes its SQL as one quoted text, which can be checked")

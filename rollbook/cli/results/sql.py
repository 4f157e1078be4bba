"""`sql`. CSV and JSON are printed as the rows come, so a result may be larger than memory."""

import json
import re
import sys
from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from typing import Any

import pyarrow as pa

from rollbook.cli.common import config_of
from rollbook.cli.output.terminal import as_json, as_table, printable
from rollbook.cli.results.ledger_access import current_ledger
from rollbook.consumers.ledger.reader import Ledger, Relation
from rollbook.schemas.errors import InputError
from rollbook.schemas.showing import plain

Row = tuple[Any, ...]

_ROWS_AT_ONCE = 2048
_NEEDS_QUOTES = re.compile(r'[",\r\n]')
_AS_IN_JSON = {"list", "array", "struct", "tuple", "map", "blob"}
_OPAQUE_IN_ARROW = {"variant", "bit", "bignum"}


def sql(arguments: Namespace) -> None:
    ledger, query = current_ledger(config_of(arguments)), arguments.query
    if arguments.csv:
        names, rows = _result(ledger, query, is_cast=lambda kind: kind not in _AS_IN_JSON)
        lines = (",".join(map(_field, row)) for row in chain([names], rows))
        shown = (printable(line, keep="\n\t") for line in lines) if sys.stdout.isatty() else lines
        sys.stdout.writelines(f"{line}\r\n" for line in shown)
    elif arguments.json:
        sys.stdout.writelines(_json(*_result(ledger, query, is_cast=lambda kind: kind in _OPAQUE_IN_ARROW)))
    else:
        names, rows = _result(ledger, query, is_cast=lambda kind: kind in {"interval", *_OPAQUE_IN_ARROW})
        print(as_table(names, list(rows)))


def result_table(result: pa.Table) -> str:
    return as_table(result.column_names, _rows(result))


def _result(ledger: Ledger, query: str, is_cast: Callable[[str], bool]) -> tuple[list[str], Iterator[Row]]:
    """Columns of the kinds that `is_cast` picks come as DuckDB's text. The first rows are read before it returns."""
    names: list[str] = []

    def shape(result: Relation) -> Relation:
        names[:] = result.columns
        casts = ["::VARCHAR" if is_cast(kind.id) else "" for kind in result.types]
        columns = ", ".join(f"#{number}{cast} AS c{number}" for number, cast in enumerate(casts, 1))
        return result.project(columns) if any(casts) else result

    rows = chain.from_iterable(map(_rows, ledger.stream(query, (), _ROWS_AT_ONCE, shape)))
    return names, chain(list(islice(rows, 1)), rows)


def _rows(result: pa.Table | pa.RecordBatch) -> list[Row]:
    try:
        return list(zip(*(column.to_pylist(maps_as_pydicts="lossy") for column in result.columns), strict=True))
    except (OverflowError, ValueError, TypeError) as error:
        raise InputError(f"a value cannot be printed ({error}); cast its column to VARCHAR") from None


def _field(value: object) -> str:
    """A bare empty field is NULL, so the empty string is quoted."""
    if value is None:
        return ""
    text = value if isinstance(value, str) else plain(value)
    if not isinstance(text, str):
        text = json.dumps(text, ensure_ascii=False)
    return '"' + text.replace('"', '""') + '"' if not text or _NEEDS_QUOTES.search(text) else text


def _json(names: list[str], rows: Iterable[Row]) -> Iterator[str]:
    """A join can give two columns one name. Both are kept."""
    keys: list[str] = []
    for name in names:
        while name in keys:
            name += "_1"
        keys.append(name)
    yield "["
    for number, row in enumerate(rows):
        yield (", " if number else "") + as_json(dict(zip(keys, row, strict=True)))
    yield "]\n"

"""`sql`."""

from argparse import Namespace
from typing import Any

import pyarrow as pa

from rollbook.cli.common import config_of
from rollbook.cli.ledger_access import current_ledger
from rollbook.cli.terminal import as_json, as_table


def sql(arguments: Namespace) -> None:
    result = current_ledger(config_of(arguments)).query(arguments.query)
    print(as_json(_objects(result)) if arguments.json else result_table(result))


def result_table(result: pa.Table) -> str:
    return as_table(result.column_names, _rows(result))


def _rows(result: pa.Table) -> list[tuple[Any, ...]]:
    return list(zip(*(column.to_pylist(maps_as_pydicts="lossy") for column in result.columns), strict=True))


def _objects(result: pa.Table) -> list[dict[str, Any]]:
    """A join can give two columns one name. Both are kept."""
    names: list[str] = []
    for name in result.column_names:
        while name in names:
            name += "_1"
        names.append(name)
    return [dict(zip(names, row, strict=True)) for row in _rows(result)]

"""Each method's value on each seed."""

import os
from pathlib import Path

from rollbook.audit.findings import UnusableEvidence
from rollbook.audit.tables.numbers import read_numbers, readings, whole_number
from rollbook.audit.tables.table import Table, read_table
from rollbook.schemas.files.delimited import column_name, too_many_cells

_SUMMARIES = frozenset({"mean", "average", "avg", "median", "total", "sum", "std", "sd", "all", "overall"})


def read_results_csv(
    path: str | os.PathLike[str], method: str = "method", seed: str = "seed", value: str = "value"
) -> dict[str, dict[str, float]]:
    """By method, then by seed as text. The arguments name the columns, which without a header are in this order."""
    names = {"method": method, "seed": seed, "value": value}
    if len(known := {*map(column_name, names.values())} - {""}) < len(names):
        raise UnusableEvidence("the method, the seed and the value each need a column of their own")
    table = read_table(Path(path), known.__contains__)
    if not table.header:
        table = _headerless(table, names)
    methods, seeds, values = (_column(table, role, name) for role, name in names.items())

    results: dict[str, dict[str, float]] = {}
    lines: dict[tuple[str, str], int] = {}
    for (line, cells), number in zip(table.rows, read_numbers(table, values), strict=True):
        name, written = cells[methods], cells[seeds]
        if not name or not written:
            raise table.error(line, f"the {'seed' if name else 'method'} is empty")
        if written.lower() in _SUMMARIES:
            raise table.error(line, f"{written!r} is a summary, not a seed; remove the row")
        key = written if (whole := whole_number(written)) is None else str(whole)
        if (first := lines.setdefault((name, key), line)) != line:
            raise table.error(line, f"a duplicate: {name!r:.60} has seed {key!r:.60} on line {first} too; keep one")
        results.setdefault(name, {})[key] = number
    return results


def _column(table: Table, role: str, name: str) -> int:
    if (index := table.index_of(name)) is None:
        cause = f"found no column {name!r} among {table.columns_shown}"
        raise UnusableEvidence(f"{table.name}: {cause}; name the one to use with --{role}-column")
    return index


def _headerless(table: Table, names: dict[str, str]) -> Table:
    line, first = table.rows[0]
    if len(first) < 3 or not readings(first[2]):
        header = ",".join(names.values())
        cause = f"found no columns {header} among {table.columns_shown}"
        raise table.error(line, f"{cause}; add that header, or use --method-column, --seed-column and --value-column")
    for line, cells in table.rows:
        if any(cells[3:]):
            raise table.error(line, too_many_cells(len(cells), 3, table.delimiter) + ", or add a header")
    return table._replace(header=[*names.values()], rows=[(line, [*cells, "", ""][:3]) for line, cells in table.rows])

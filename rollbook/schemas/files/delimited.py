"""What every reader of CSV and TSV here agrees on."""

import csv
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from rollbook.schemas.errors import InputError

if TYPE_CHECKING:
    from _csv import Reader

DELIMITERS = ",;\t|"
ONE_COLUMN = "\0"  # as a delimiter, so that a comma stays in its cell
NOT_TABLES = {b"PK\x03\x04": "a workbook or a zip file", b"\xd0\xcf\x11\xe0": "a workbook", b"PAR1": "a Parquet file"}
BAD_QUOTES = "a quotation mark in this row is not closed, or not doubled inside a quoted cell"


@contextmanager
def cells_of_any_size() -> Iterator[None]:
    limit = csv.field_size_limit(2**31 - 1)
    try:
        yield
    finally:
        csv.field_size_limit(limit)


def is_spaced(line: str, delimiter: str) -> bool:
    """Whether it was typed as `a, b, c`."""
    return delimiter != "\t" and re.search(re.escape(delimiter) + r" +\S", line) is not None


def cell_reader(lines: Iterable[str], delimiter: str, *, spaced: bool, quoted: bool = True) -> "Reader":
    """Raises csv.Error for a stray quotation mark, where a lenient reader would join rows in silence."""
    if quoted:
        return csv.reader(lines, delimiter=delimiter, strict=True, skipinitialspace=spaced)
    return csv.reader(lines, delimiter=delimiter, quoting=csv.QUOTE_NONE, skipinitialspace=spaced)


def stated_delimiter(first_line: str) -> str | None:
    """By Excel's `sep=;`."""
    stated = re.match(r'(?i)"?sep=([^"])"?\W*$', first_line)
    return stated[1] if stated else None


def records(
    source: object, lines: list[str], delimiter: str, *, spaced: bool, quoted: bool = True
) -> Iterator[tuple[int, list[str]]]:
    """Each row with the line on which it starts. An empty line has no cells."""
    reader = cell_reader(lines, delimiter, spaced=spaced, quoted=quoted)
    line = 1
    try:
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
    except csv.Error:
        raise InputError(f"{source}, line {line}: {BAD_QUOTES}") from None


def too_many_cells(cells: int, columns: int, delimiter: str) -> str:
    return f"has {cells} cells under {columns} columns; put a cell that holds {delimiter!r} in quotes"


def column_name(text: str) -> str:
    """`Case ID` is `case_id`. A column without a name, as pandas writes or rewrites its index, is ''."""
    name = re.sub(r"[\s-]+", "_", text.replace("\ufeff", "").strip().lower())
    return "" if re.fullmatch(r"unnamed:_\d+(\.\d+)?", name) else name

"""What every reader of CSV and TSV here agrees on."""

import csv
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from _csv import Reader

DELIMITERS = ",;\t|"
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


def too_many_cells(cells: int, columns: int, delimiter: str) -> str:
    return f"has {cells} cells under {columns} columns; put a cell that holds {delimiter!r} in quotes"


def column_name(text: str) -> str:
    """`Case ID` is `case_id`. A column without a name, as pandas writes or rewrites its index, is ''."""
    name = re.sub(r"[\s-]+", "_", text.replace("\ufeff", "").strip().lower())
    return "" if re.fullmatch(r"unnamed:_\d+(\.\d+)?", name) else name

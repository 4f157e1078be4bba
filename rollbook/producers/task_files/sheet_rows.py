"""Rows of a workbook's sheet, which are read as those of its CSV would be."""

import csv
import io
import logging
from collections.abc import Iterator, Sequence
from typing import IO

from rollbook.producers.task_files.batches import Rows, in_batches
from rollbook.producers.task_files.csv_header import MOST_LINES_SEARCHED, Header, find_header, guess_header, no_header
from rollbook.producers.task_files.csv_rows import Record, named_rows
from rollbook.schemas.errors import InputError
from rollbook.schemas.files import json_text
from rollbook.schemas.files.delimited import column_name
from rollbook.schemas.files.workbooks import Cell, Cells, read_sheet

logger = logging.getLogger(__name__)

_MOST_CHARACTERS = 1000  # of a cell, in the search for the header


def read_sheet_rows(
    name: str, file: IO[bytes], prompt_columns: Sequence[str], may_guess: bool
) -> tuple[Iterator[Rows], tuple[str, ...]]:
    """The rows, and the columns."""

    def header_of(rows: Cells) -> Header | None:
        return find_header(head := _as_csv(rows), prompt_columns) or (guess_header(head) if may_guess else None)

    rows, note = read_sheet(name, file, lambda rows: header_of(rows) is not None)
    name_and_note = f"{name} ({note})" if note else name
    if not rows:
        raise InputError(f"{name_and_note}: holds no tasks")
    if (header := header_of(rows)) is None:
        raise no_header(name_and_note, _as_csv(rows), prompt_columns, "row")
    if note:
        logger.warning("%s: %s", name, note)
    header = header._replace(cells=list(map(str, rows[header.line])), spaced=False, unit="row")
    records = (_record(number, cells) for number, cells in rows.items() if number >= header.line)
    return in_batches(named_rows(name, records, header)), tuple(filter(None, map(column_name, header.cells)))


def _as_csv(rows: Cells) -> str:
    """The first rows, each on the line of its number."""
    first = [rows.get(number, []) for number in range(1, min(max(rows), MOST_LINES_SEARCHED) + 1)]
    width, text = max(map(len, first)), io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_ALL, lineterminator="\n")
    for cells in first:
        short = [" ".join(str(cell)[:_MOST_CHARACTERS].split()) for cell in cells]
        writer.writerow(short and short + [""] * (width - len(short)))
    return text.getvalue()


def _record(number: int, cells: list[Cell]) -> Record:
    if fault := next((cell for cell in cells if isinstance(cell, InputError)), None):
        return number, fault, 0
    texts = list(map(str, cells))
    size = sum(len(text.encode()) for text in texts)
    return (number, texts, size) if size <= json_text.MAX_ROW_BYTES else (number, json_text.RowTooLong(), 0)

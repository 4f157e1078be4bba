"""Rows of CSV and TSV. Every cell stays text, and an empty one is left out."""

import csv
from collections.abc import Iterable, Iterator
from itertools import islice

from rollbook.producers.task_files.batches import Rows, in_batches
from rollbook.producers.task_files.csv_header import Header
from rollbook.producers.task_files.text_stream import decoded, whole_lines
from rollbook.schemas.errors import InputError
from rollbook.schemas.files import json_text
from rollbook.schemas.files.delimited import (
    BAD_QUOTES,
    ONE_COLUMN,
    cell_reader,
    cells_of_any_size,
    column_name,
    too_many_cells,
)

_START = 200  # characters of a cell that are compared with the header
_FENCE = "```"  # around a table that was copied from Markdown
Record = tuple[int, list[str] | InputError, int]  # the first line, the cells and the size


class _Overlong(Exception):
    pass


def read_csv(name: str, chunks: Iterable[bytes], header: Header) -> Iterator[Rows]:
    batches = in_batches(named_rows(name, _records(name, chunks, header), header))
    while True:
        with cells_of_any_size():  # the limit is the whole process's, so it is put back before the caller goes on
            batch = next(batches, None)
        if batch is None:
            return
        yield batch


def _lines(name: str, chunks: Iterable[bytes]) -> Iterator[str]:
    line = 0
    for lines in whole_lines(chunks):
        if lines is None:
            raise _Overlong
        for data in lines:
            line += 1
            text = decoded(name, line, data)
            if "\0" in text:
                raise InputError(f"{name}, line {line}: not text: it holds NUL bytes; save the file as UTF-8")
            yield text.removeprefix("\ufeff")  # files joined with `cat` keep their marks


def _records(name: str, chunks: Iterable[bytes], header: Header) -> Iterator[Record]:
    """From the header on. Where it is unknown at which line a faulty row ends, nothing after it can be trusted."""
    taken: list[str] = []  # the lines of the row that is being read
    size = 0

    def noted(lines: Iterable[str]) -> Iterator[str]:
        nonlocal size
        for text in lines:
            taken.append(text)
            size += len(text) if text.isascii() else len(text.encode())
            if size > json_text.MAX_ROW_BYTES + 1:
                raise _Overlong
            yield text

    line = header.line
    lines = noted(islice(_lines(name, chunks), line - 1, None))
    reader = cell_reader(lines, header.delimiter, spaced=header.spaced)
    while True:
        try:
            for cells in reader:
                yield line, cells, size
                line += len(taken)
                taken.clear()
                size = 0
            return
        except csv.Error:
            yield from _misquoted(name, line, taken, header)
            line += len(taken)
            taken.clear()
            size = 0
        except _Overlong:
            if not taken:
                yield line, json_text.RowTooLong(), 0
            advice = "is a quotation mark in it not closed?" if taken else "the rows after it cannot be told apart"
            raise InputError(f"{name}, line {line}: {json_text.RowTooLong()}; {advice}") from None


def _misquoted(name: str, line: int, lines: list[str], header: Header) -> Iterator[Record]:
    rows = [text.removesuffix("\n").split(header.delimiter) for text in lines]
    # TSV and plain lists are often written with no quoting at all, so a cell may begin with a quotation mark.
    is_closed = len(lines) == 1 and lines[0].count('"') % 2 == 0
    may_be_unquoted = header.delimiter == "\t" or (header.delimiter == ONE_COLUMN and is_closed)
    if may_be_unquoted and all(len(cells) == len(header.cells) or cells == [""] for cells in rows):
        for index, cells in enumerate(rows):
            yield line + index, cells, len(lines[index])
    elif is_closed:
        yield line, InputError(BAD_QUOTES), 0
    else:
        raise InputError(f"{name}, line {line}: {BAD_QUOTES}")


def named_rows(name: str, records: Iterator[Record], header: Header) -> Iterator[tuple[int, object, int]]:
    columns = _columns(f"{name}, {header.unit} {header.line}", header.cells)
    titles = [next(csv.reader([title], delimiter=header.delimiter)) for title in header.titles]
    if any(title.startswith(_FENCE) for title in header.titles):
        titles.append([_FENCE])
    # Files that were joined repeat their titles and header, perhaps with the columns in another order.
    starts = {
        cell[:_START].strip().lower() for cell in [*header.cells, *columns, *(cells[0] for cells in titles if cells)]
    }
    is_padded = header.spaced or any(cell != cell.strip() for cell in header.cells)
    for line, cells, size in records:
        if isinstance(cells, InputError):
            yield line, cells, size
            continue
        if cells and cells[0][:_START].strip().lower() in starts:
            if cells in titles:
                continue
            if {column_name(cell[:_START]) for cell in cells} - {""} == {column[:_START] for column in columns} - {""}:
                columns = _columns(f"{name}, {header.unit} {line}", cells)
                continue
        if is_padded:
            cells = [cell.strip(" \t\xa0") for cell in cells]
        row = {column: cell for column, cell in zip(columns, cells, strict=False) if cell and not cell.isspace()}
        if ("" in row or len(cells) > len(columns)) and (fault := _unnamed(columns, cells, header)):
            yield line, fault, 0
            continue
        row.pop("", None)
        if row:
            yield line, row, size


def _columns(place: str, cells: list[str]) -> list[str]:
    columns = [column_name(cell) for cell in cells]
    try:
        json_text.no_repeated_keys([(column, None) for column in columns if column])
    except InputError as error:
        raise InputError(f"{place}: the column {error}; rename one") from None
    return columns


def _unnamed(columns: list[str], cells: list[str], header: Header) -> InputError | None:
    """Text under no name is a fault, except before the first named column, where pandas and R put their index."""
    named = [index for index, column in enumerate(columns) if column]
    for index in range(named[0], len(cells)):
        if cells[index].strip() and (index > named[-1] or not columns[index]):
            if index > named[-1] and header.unit == "line":
                return InputError(too_many_cells(index + 1, named[-1] + 1, header.delimiter))
            return InputError(f"column {index + 1} holds {cells[index][:40]!r} and has no name; give it one")
    return None

"""Finds the header of a CSV or TSV file, below any title, and the delimiter with it."""

import csv
import io
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from statistics import median_low
from typing import NamedTuple

from rollbook.schemas.errors import InputError
from rollbook.schemas.files.delimited import (
    DELIMITERS,
    ONE_COLUMN,
    cell_reader,
    cells_of_any_size,
    column_name,
    is_spaced,
    stated_delimiter,
)
from rollbook.schemas.rows.likely_columns import likely_prompt
from rollbook.schemas.rows.native import Row
from rollbook.schemas.rows.shapes import PROMPT_COLUMNS

_MOST_LINES_ABOVE_HEADER = 100
MOST_LINES_SEARCHED = 2 * _MOST_LINES_ABOVE_HEADER
_MOST_TITLE_LINES = 5  # where a title is itself a prompt column's name
_MOST_LINES_GUESSED = 10
_MOST_HEADER_CHARACTERS = 2**16


class Header(NamedTuple):
    line: int
    delimiter: str
    spaced: bool
    cells: list[str]
    titles: list[str]  # the lines above it
    unit: str = "line"  # a sheet has rows


def find_header(head: str, prompt_columns: Sequence[str]) -> Header | None:
    """The first row that names a prompt column, under the delimiter that gives it most cells."""
    wanted = {column_name(column) for column in prompt_columns}
    lines = _first_lines(head)
    with cells_of_any_size():
        candidates = _candidates(lines, wanted)
        header = next(candidates, None)
        if header is None or _is_data(header, lines, wanted):
            return None
        below = next(candidates, None)
        if (
            below
            and (sum(map(bool, header.cells)) == 1 or _known(below) > _known(header))
            and _heads_a_table(below, lines)
        ):
            return below  # under a title such as `Question`, or `Problem,Set 3`
    return header if len(header.cells) > 1 else header._replace(delimiter=ONE_COLUMN, spaced=False)


def guess_header(head: str) -> Header | None:
    """For want of a known name: the first row that is as wide as those below, if just one cell suggests prompts."""
    lines = _first_lines(head)
    with cells_of_any_size():
        for index in range(min(len(lines), _MOST_LINES_GUESSED)):
            row = max(_readings(lines, index), key=lambda row: len(row.cells), default=None)
            if row and sum(map(bool, row.cells)) > 1 and _width(row.cells) >= _usual_width(row, lines) > 1:
                return row if likely_prompt([*map(column_name, row.cells)]) else None
    return None


def _width(cells: list[str]) -> int:
    return max((place for place, cell in enumerate(cells, 1) if cell.strip()), default=0)


def _usual_width(header: Header, lines: list[str]) -> int:
    widths = []
    with suppress(csv.Error):
        for cells in cell_reader(lines[header.line :], header.delimiter, spaced=header.spaced):
            widths.append(_width(cells))
    return median_low([*filter(None, widths)] or [0])


def no_header(name: str, head: str, prompt_columns: Sequence[str], unit: str = "line") -> InputError:
    lines = _first_lines(head)
    with cells_of_any_size():
        rows = [row for index in range(min(len(lines), 10)) for row in _readings(lines, index) if any(row.cells)]
    if not rows:
        return InputError(f"{name}: found no header that names a prompt column; is it CSV, TSV, JSON or Parquet?")
    # A title has fewer cells than the header, and a row of data may have more, from delimiters in its text.
    row = max(rows, key=lambda row: (min(sum(map(bool, row.cells)), 2), -row.line, len(row.cells)))
    listed = ", ".join(f"{cell.strip()[:40]!r}" for cell in row.cells[:20] if cell.strip())
    return InputError(
        f"{name}, {unit} {row.line}: found no column {' or '.join(map(repr, prompt_columns))} among {listed}; "
        "name the one that holds the prompt with --prompt-column, or add a header if there is none"
    )


def _first_lines(head: str) -> list[str]:
    return [line[:_MOST_HEADER_CHARACTERS] for line in islice(io.StringIO(head), MOST_LINES_SEARCHED)]


def _candidates(lines: list[str], wanted: set[str]) -> Iterator[Header]:
    for index in range(min(len(lines), _MOST_LINES_ABOVE_HEADER + 1)):
        if found := [row for row in _readings(lines, index) if wanted.intersection(map(column_name, row.cells))]:
            yield max(found, key=lambda row: len(row.cells))


def _known(row: Header) -> int:
    return len({*map(column_name, row.cells)} & {*PROMPT_COLUMNS, *Row.__struct_fields__})


def _heads_a_table(header: Header, lines: list[str]) -> bool:
    widths = []
    with suppress(csv.Error):
        for cells in filter(None, cell_reader(lines[header.line :], header.delimiter, spaced=header.spaced)):
            widths.append(len(cells))
    return sum(map(bool, header.cells)) > 1 and set(widths) == {len(header.cells)} and header.line <= _MOST_TITLE_LINES


def _readings(lines: list[str], index: int) -> Iterator[Header]:
    """The row that starts on this line, under each delimiter that it may have."""
    stated = stated_delimiter(lines[0])
    if stated and index == 0:
        return
    for delimiter in stated or DELIMITERS:
        spaced = is_spaced(lines[index], delimiter)
        with suppress(csv.Error):
            cells = next(cell_reader(lines[index:], delimiter, spaced=spaced))
            yield Header(index + 1, delimiter, spaced, cells, lines[:index])


def _is_data(header: Header, lines: list[str], wanted: set[str]) -> bool:
    """Whether the word is a value, as `question` may be in a column `kind`: a full row is above it, and it recurs."""
    names = list(map(column_name, header.cells))
    column = next(index for index, name in enumerate(names) if name in wanted)
    full_row_above = recurs = False
    with suppress(csv.Error):
        for cells in cell_reader(header.titles, header.delimiter, spaced=header.spaced):
            full_row_above |= len(names) == sum(map(bool, cells)) > 1
        for cells in cell_reader(lines[header.line :], header.delimiter, spaced=header.spaced):
            row = list(map(column_name, cells))
            recurs |= row[column : column + 1] == [names[column]] and sorted(row) != sorted(names)
    return full_row_above and recurs

"""Reads JSON lines, workbooks, and CSV as spreadsheets save it, into rows. The format is told from the content."""

import io
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import IO, NamedTuple

from rollbook.retrieval.corpus.importing.columns import choose_columns, holds_one_case, known_names
from rollbook.retrieval.corpus.importing.source import Options, read_source_text, refuse
from rollbook.schemas.errors import InputError
from rollbook.schemas.files.delimited import (
    DELIMITERS,
    NOT_TABLES,
    cells_of_any_size,
    is_spaced,
    records,
    too_many_cells,
)
from rollbook.schemas.files.json_text import parse_json
from rollbook.schemas.files.workbooks import MAX_CELLS, ZIP_MARK, Cells, read_sheet

_MOST_ROWS_ABOVE_HEADER = 20


class Table(NamedTuple):
    header: list[str]
    rows: dict[int, Mapping[str, object]]  # by the line on which each starts
    skipped_lines: list[int]
    unit: str = "line"  # what those numbers count
    note: str | None = None


def read_table_file(path: Path, options: Options) -> Table:
    if path.is_file():
        with path.open("rb") as file:
            if (mark := file.read(4)) == ZIP_MARK:
                return _sheet(path, file, options)
            if kind := NOT_TABLES.get(mark):
                raise InputError(f"{path}: is {kind}; give a folder, .xlsx, CSV or JSON lines")
    text = read_source_text(path, options.encoding)
    if re.match(r"\s*\[\s*[{\]]", text):
        raise InputError(f"{path}, line 1: this is a JSON list; give JSON lines, with one object on each line")
    if re.match(r"\s*{", text):
        return _json_lines(path, text)
    with cells_of_any_size():
        return _delimited(path, text, options)


def _sheet_header(rows: Cells, options: Options) -> tuple[int, list[str]]:
    """Its row's number, and its cells."""
    first = {number: [str(cell).strip() for cell in rows[number]] for number in islice(rows, _MOST_ROWS_ABOVE_HEADER)}
    top = max(first, key=lambda row: (min(known_names(first[row], options), 2), sum(map(bool, first[row])) > 1, -row))
    return top, first[top]


def _has_header(rows: Cells, options: Options) -> bool:
    _, header = _sheet_header(rows, options)
    try:
        choose_columns(header, replace(options, case="any") if holds_one_case(header, options) else options)
    except InputError:
        return False
    return True


def _sheet(path: Path, file: IO[bytes], options: Options) -> Table:
    rows, note = read_sheet(path, file, lambda rows: _has_header(rows, options))
    if not rows:
        raise InputError(f"{path}: its first sheet is empty{f' ({note})' if note else ''}")
    top, header = _sheet_header(rows, options)
    skipped = {number for number, cells in rows.items() if number < top or (number > top and cells == rows[top])}
    body = {number: cells for number, cells in rows.items() if number > top and number not in skipped}
    wide = {number: cells for number, cells in body.items() if len(cells) > len(header)}
    refuse([f"{path}, row {number}: column {len(cells)} has no name; give it one" for number, cells in wide.items()])
    if len(header) * len(body) > MAX_CELLS:
        raise InputError(f"{path}: its table spans more than {MAX_CELLS:,} cells; remove the columns that are not read")
    columns = {name: index for index, name in enumerate(header) if name}
    named: dict[int, Mapping[str, object]] = {
        number: {name: cells[index] if index < len(cells) else "" for name, index in columns.items()}
        for number, cells in body.items()
    }
    return Table(header, named, sorted(skipped), "row", note)


def _json_lines(path: Path, text: str) -> Table:
    rows: dict[int, Mapping[str, object]] = {}
    errors = []
    for number, line in enumerate(io.StringIO(text), 1):
        if line := line.removeprefix("\ufeff").strip():
            try:
                rows[number] = parse_json(line)
                if not isinstance(rows[number], dict):
                    raise InputError("should be a JSON object")
            except InputError as error:
                errors.append(f"{path}, line {number}: {error}")
    refuse(errors)
    return Table(list(dict.fromkeys(key for row in rows.values() for key in row)), rows, [])


def _records(path: Path, lines: list[str], delimiter: str, quoted: bool = True) -> Iterator[tuple[int, list[str]]]:
    """Those that are not blank, each with its first line."""
    found = records(path, lines, delimiter, spaced=is_spaced("".join(lines[:1]), delimiter), quoted=quoted)
    return ((line, cells) for line, cells in found if any(cell.strip() for cell in cells))


def _find_header(path: Path, lines: list[str], options: Options) -> tuple[str, int]:
    """The delimiter and the line under which most columns have names that are known."""
    candidates = []
    for delimiter in DELIMITERS:
        with suppress(InputError):
            for line, cells in islice(_records(path, lines, delimiter), _MOST_ROWS_ABOVE_HEADER):
                known = known_names(cells, options)
                candidates.append((min(known, 2), len(cells) > 1, -line, known, len(cells), delimiter))
    if not candidates:
        list(_records(path, lines, ","))  # for its error
        raise InputError(f"{path}: is empty")
    _, _, line, _, _, delimiter = max(candidates)
    return delimiter, -line


def _delimited(path: Path, text: str, options: Options) -> Table:
    lines = list(io.StringIO(text))
    delimiter, header_line = _find_header(path, lines, options)
    try:
        found = list(_records(path, lines, delimiter))
    except InputError:
        # Many programs write TSV with no quoting at all, so a cell may begin with a quotation mark.
        found = list(_records(path, lines, delimiter, quoted=False))
        if delimiter != "\t" or len({len(cells) for line, cells in found if line >= header_line}) > 1:
            raise
    skipped = [line for line, cells in found if line < header_line and not cells[0].startswith("sep=")]
    (_, names), *body = [record for record in found if record[0] >= header_line]
    header = [name.strip() for name in names]
    width = max(index for index, name in enumerate(header, 1) if name)
    rows: dict[int, Mapping[str, object]] = {}
    errors = []
    for line, cells in body:
        if [cell.removeprefix("\ufeff").strip() for cell in cells] == header:  # files joined with `cat`
            skipped.append(line)
        elif any(cell.strip() for cell in cells[width:]):
            errors.append(f"{path}, line {line}: {too_many_cells(len(cells), width, delimiter)}")
        else:
            rows[line] = dict(zip(header, cells, strict=False))
    refuse(errors)
    return Table(header[:width], rows, skipped)

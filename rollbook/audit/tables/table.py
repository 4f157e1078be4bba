"""CSV as spreadsheets save it, JSON, or a plain list, as rows of text."""

import io
import json
import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from rollbook.audit.findings import UnusableEvidence
from rollbook.audit.sources import name_of, opened
from rollbook.schemas.errors import InputError
from rollbook.schemas.files import delimited
from rollbook.schemas.files.delimited import column_name
from rollbook.schemas.files.text import decode_text
from rollbook.schemas.phrases import some

MAX_BYTES = 2**27
_MOST_ROWS_ABOVE_HEADER = 50
_FREE_CELLS = 10**7
_COLOUR = re.compile(r"\x1b\[[0-9;]{0,40}[mK]")
_PADDING = re.compile(r'" +(?=[,;\t])')
_RULE = re.compile(r"(?=.*---)[-:|+= \t]*+|```\w*")  # under a printed table's header, or around the table

Row = tuple[int, list[str]]  # its line and its cells


class Table(NamedTuple):
    name: str
    header: list[str]  # empty where no row names a known column
    rows: list[Row]
    delimiter: str

    def error(self, line: int, cause: str) -> UnusableEvidence:
        return UnusableEvidence(f"{self.name}, line {line}: {cause}")

    def index_of(self, name: str) -> int | None:
        found = [index for index, each in enumerate(self.header) if column_name(each) == column_name(name)]
        if len(found) > 1:
            raise UnusableEvidence(f"{self.name}: has {len(found)} columns called {name!r}; rename all but one")
        return found[0] if found else None

    @property
    def columns_shown(self) -> str:
        cells = self.header or max((cells for _, cells in self.rows[:5]), key=lambda cells: sum(map(bool, cells)))
        return some((f"{cell!r:.40}" for cell in cells if cell), 20)


def check_filling(name: str, width: int, row_widths: list[int]) -> None:
    """Before rows are made equally wide, which could turn a small file into gigabytes."""
    if width * len(row_widths) > _FREE_CELLS + 10 * sum(row_widths):
        shape = f"{len(row_widths):,} rows and {width:,} columns"
        raise UnusableEvidence(f"{name}: has {shape}, and most rows lack most columns; keep only those that are needed")


def read_table(path: Path, is_known: Callable[[str], object]) -> Table:
    """The header is the first row with most names that are known. Every row is made as wide as it."""
    name = name_of(path)
    try:
        text = decode_text(_bytes(path, name), name).replace("\ufeff", "")  # files joined with `cat` keep their marks
        if "\0" in text:
            raise InputError(f"{name}: is not text, since it holds NUL bytes; save it as CSV in UTF-8")
        lines = [_tidied(line) for line in io.StringIO(_COLOUR.sub("", text))]
        if re.match(r'\s*(\{|\[\s*[{"\]])', text := "".join(lines)):
            table = _from_json(name, text)
        else:
            with delimited.cells_of_any_size():
                table = _from_cells(name, lines, is_known)
    except InputError as error:
        raise UnusableEvidence(str(error)) from None
    if not table.rows:
        raise UnusableEvidence(f"{name}: " + ("has a header and no rows" if table.header else "is empty"))
    return table


def _bytes(path: Path, name: str) -> bytes:
    try:
        with opened(path) as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{name}: cannot be read: {error.strerror}") from None
    if kind := delimited.NOT_TABLES.get(data[:4]) or (data.startswith(b"\x1f\x8b") and "packed with gzip"):
        raise InputError(f"{name}: is {kind}; give CSV")
    if len(data) > MAX_BYTES:
        raise InputError(f"{name}: a table may have {MAX_BYTES >> 20} MiB")
    return data


def _from_json(name: str, text: str) -> Table:
    """Numbers stay as they were written. In a list, an entry's place stands for its line."""
    is_list = text.lstrip().startswith("[")
    values = []
    for line, each in enumerate([text] if is_list else text.split("\n"), 1):
        try:
            values += (
                [(line, json.loads(each, parse_int=str, parse_float=str, parse_constant=str))] if each.strip() else []
            )
        except json.JSONDecodeError as error:
            raise InputError(f"{name}, line {line + error.lineno - 1}: not JSON: {error.msg}") from None
        except RecursionError:
            raise InputError(f"{name}, line {line}: nested too deeply") from None
    values = list(enumerate(values[0][1], 1)) if is_list else values
    if not any(isinstance(value, dict) for _, value in values):
        return Table(name, [], [(line, [_cell(value)]) for line, value in values], "")
    if stray := next((line for line, value in values if not isinstance(value, dict)), None):
        raise InputError(f"{name}, line {stray}: should be a JSON object, as the others are")
    header = list(islice(dict.fromkeys(key for _, value in values for key in value), 1000))
    check_filling(name, len(header), [len(value) for _, value in values])
    return Table(name, header, [(line, [_cell(value.get(key)) for key in header]) for line, value in values], "")


def _cell(value: object) -> str:
    return "" if value is None else value.strip() if isinstance(value, str) else json.dumps(value, sort_keys=True)


def _rows(name: str, lines: list[str], delimiter: str) -> Iterator[Row]:
    """Without blank rows. A lone `""` is how CSV writes an empty cell."""
    for line, cells in delimited.records(name, lines, delimiter, spaced=delimiter != "\t"):
        if any(cells := [cell.strip() for cell in cells]) or lines[line - 1].strip() == '""':
            yield line, cells


def _from_cells(name: str, lines: list[str], is_known: Callable[[str], object]) -> Table:
    if stated := delimited.stated_delimiter("".join(lines[:1])):
        lines[0] = "\n"
    readings = []
    for delimiter in stated or f"{delimited.DELIMITERS} ":
        rows: list[Row] = []
        with suppress(InputError):
            rows += islice(_rows(name, lines, delimiter), _MOST_ROWS_ABOVE_HEADER)
        readings.append((_fit(rows, delimiter, is_known), delimiter))
    (known, _, start), delimiter = max(readings, key=lambda reading: reading[0])
    rows = list(_rows(name, lines, delimiter))
    header = next((cells for line, cells in rows if line == -start), []) if known else []
    if len(header) == 1 or (not header and max(fit[1] for fit, _ in readings) < 2):
        delimiter = delimited.ONE_COLUMN
        rows = list(_rows(name, lines, delimiter))
    if not header:
        return Table(name, [], rows, delimiter)
    titles = [row for row in rows if row[0] < -start]
    like_data = [line for line, cells in titles if len(cells) == len(header) and all(cells) and _has_figures(cells)]
    if len(like_data) > (len(header) < 3):
        raise InputError(f"{name}, line {like_data[0]}: seems to be data, above the header on line {-start}")
    table = Table(name, header, [row for row in rows if row[0] > -start], delimiter)
    return _under_header(table, [cells for _, cells in titles])


def _has_figures(cells: list[str]) -> bool:
    return any(re.fullmatch(r"[\d.,]+|[\da-f]{6,}", cell) for cell in cells[-2:]) and " " not in "".join(cells)


def _tidied(line: str) -> str:
    bare = line.strip()
    if bare.startswith(("# ", "## ", "// ")) or (
        bare.startswith(("-", "|", "+", ":", "`")) and _RULE.fullmatch(bare[:2000])
    ):
        return "\n"
    return _PADDING.sub('"', line.strip(" \n")) + "\n"


def _fit(rows: list[Row], delimiter: str, is_known: Callable[[str], object]) -> tuple[int, float, int]:
    """How many names the best header has, how well the delimiter parts the rows, and minus that header's line."""
    widths = Counter(len(cells) for _, cells in rows)
    width, times = widths.most_common(1)[0] if rows else (0, 0)
    is_regular = 2 * times > len(rows) or delimiter != " "
    # A decimal comma parts rows too, and so does any space.
    parting = min(width, 2) * is_regular + {",": 0.1, " ": 0}.get(delimiter, 0.2) * (width > 1)
    known = Counter({line: len({*filter(is_known, map(column_name, cells))}) for line, cells in rows})
    if delimiter == " ":  # where a title's words are cells
        known = Counter({line: known[line] for line, cells in rows if len(cells) == width and is_regular})
    widest = {line: sum(map(bool, cells)) > 1 for line, cells in rows}
    line = max(known, key=lambda line: (known[line], widest[line], -line), default=0)
    is_data = sum(count == known[line] for count in known.values()) > max(len(rows) / 2, 1)  # as in `batch 7`
    return 0 if is_data else known[line], parting, -line


def _under_header(table: Table, titles: list[list[str]]) -> Table:
    """Files that were joined repeat their titles and header, perhaps with the columns in another order."""
    names = [*map(column_name, table.header)]
    width = max(index for index, name in enumerate(names, 1) if name)
    check_filling(table.name, width, [len(cells) for _, cells in table.rows])
    starts, order, rows = {cell.lower() for cell in table.header}, range(width), []
    for line, cells in table.rows:
        if cells[0].lower() in starts and sorted(again := [*map(column_name, cells)]) == sorted(names):
            order = range(width) if again == names else [*map(again.index, names[:width])]  # type: ignore[assignment]
        elif any(cells[max(order) + 1 :]):
            raise table.error(line, delimited.too_many_cells(len(cells), width, table.delimiter))
        elif cells not in titles:
            rows.append((line, [cells[index] if index < len(cells) else "" for index in order]))
    return table._replace(header=table.header[:width], rows=rows)

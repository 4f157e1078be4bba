"""One sheet of an .xlsx workbook, as the text of its cells."""

import datetime
import io
import re
import warnings
import zipfile
from collections.abc import Callable, Iterator
from contextlib import closing
from decimal import Decimal
from itertools import takewhile
from typing import IO, Any, NamedTuple

from rollbook.schemas.errors import InputError, RollbookError, needs_extra
from rollbook.schemas.files.text import without_controls

ZIP_MARK = b"PK\x03\x04"
MAX_CELLS = 2**22  # with the empty ones to the left of a filled one

_MAX_UNPACKED_BYTES = 2**27
_MAX_PACKING = 100  # sheets pack about tenfold
_ANY_PACKING_BYTES = 2**23
_MAX_ROWS = 2**20  # Excel's own
_MAX_CHARACTERS = 2**29  # one stored text may fill any number of cells
_MOST_SHEETS = 32  # that are searched for a header, or listed
_ROWS_SEARCHED = 200
_DIGITS = 15  # that a spreadsheet shows
_AS_CSV = "save the sheet as CSV"
_QUOTED = re.compile(r'"[^"]*"|\\.|\[[^\[\]]*\]')  # the parts of a number format that are no placeholders

Cell = str | InputError  # the latter with a cause and no place
Cells = dict[int, list[Cell]]  # by the row's number, without empty rows, and without the empty cells at their ends


class Sheet(NamedTuple):
    rows: Cells
    note: str | None  # that there are other sheets


def read_sheet(name: object, file: IO[bytes], has_header: Callable[[Cells], bool]) -> Sheet:
    """The first sheet, unless it has no header and just one other has.

    Dates come in ISO 8601, and formulas as their stored results.
    """
    try:
        with warnings.catch_warnings(action="ignore"):  # of styles and extensions that openpyxl leaves out
            return _chosen_sheet(_unpacked(file), has_header)
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    except (RollbookError, MemoryError):
        raise
    except Exception as error:  # openpyxl lets through whatever its parsers raise
        cause = without_controls(str(error)).strip()[:200].rstrip(".")
        raise InputError(f"{name}: a damaged workbook: {cause}; save it again, or {_AS_CSV}") from None


def _unpacked(file: IO[bytes]) -> IO[bytes]:
    """A copy without packing, since the sizes that a zip file states may be false."""
    room = min(max(file.seek(0, io.SEEK_END) * _MAX_PACKING, _ANY_PACKING_BYTES), _MAX_UNPACKED_BYTES)
    too_large = InputError(f"unpacks to more than {room >> 20} MiB; {_AS_CSV}")
    other = InputError("is a workbook or a zip file, but no whole .xlsx; save the sheet as .xlsx or CSV, or unpack it")
    if not zipfile.is_zipfile(file):
        raise other
    copy = io.BytesIO()
    with zipfile.ZipFile(file) as packed, zipfile.ZipFile(copy, "w") as plain:
        if not any(re.fullmatch(r"xl/workbook\d*\.xml", part) for part in packed.namelist()):
            raise other
        for part in packed.infolist():
            if part.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):  # the others unpack unbounded
                raise other
            if part.filename.startswith("xl/media/"):
                continue
            with packed.open(part) as member:
                data = member.read(room + 1)
            if (room := room - len(data)) < 0:
                raise too_large
            if b"<!ENTITY" in data.replace(b"\0", b""):  # in UTF-16 too
                raise InputError(f"holds XML entities, which no spreadsheet writes; {_AS_CSV}")
            plain.writestr(part.filename, data)
    return copy


def _chosen_sheet(file: IO[bytes], has_header: Callable[[Cells], bool]) -> Sheet:
    with closing(_workbook(file, results=True)) as book:
        titles = [f"{sheet.title!r:.60}" for sheet in _shown(book)]
        rows, note = _rows(file, book, 0), f"read only the first sheet, {titles[0]}, of {len(titles)}"
        if len(titles) == 1:
            return Sheet(rows, None)
        if rows and has_header(rows):
            return Sheet(rows, note)
        others = range(1, len(titles) if len(titles) <= _MOST_SHEETS else 0)
        usable = [index for index in others if (top := _top_rows(book, index)) and has_header(top)]
        lack = f"the first sheet, {titles[0]}, has no usable header"
        if len(usable) == 1:
            return Sheet(_rows(file, book, usable[0]), f"read the sheet {titles[usable[0]]}, since {lack}")
    if usable:
        listed = ", ".join(titles[index] for index in usable)
        raise InputError(f"{lack}, and several others have: {listed}; move the one to read to the front")
    return Sheet(rows, f"{note}; the others are {', '.join(titles[1:_MOST_SHEETS])}")


def _top_rows(book: Any, index: int) -> Cells:
    rows: Cells = {}
    for number, column, cell in takewhile(lambda placed: placed[0] <= _ROWS_SEARCHED, _cells(book, index)):
        if cell.value is not None:
            _put(rows, number, column, str(cell.value)[:1000])
    return rows


def _rows(file: IO[bytes], book: Any, index: int) -> Cells:
    rows: Cells = {}
    midnights: list[tuple[int, int]] = []
    blanks: set[tuple[int, int]] = set()
    timed_columns: set[int] = set()
    characters = 0
    for number, column, cell in _cells(book, index):
        if (value := cell.value) is None:
            blanks.update([(number, column)] if cell.data_type == "n" else [])
            continue
        _put(rows, number, column, text := _text(cell))
        if (characters := characters + len(str(text))) > _MAX_CHARACTERS:
            raise InputError(f"its cells hold more than {_MAX_CHARACTERS:,} characters; {_AS_CSV}")
        if isinstance(value, datetime.datetime) and "T" in str(text):
            if value.time() == datetime.time.min:
                midnights.append((number, column))
            else:
                timed_columns.add(column)
    for number, column in midnights:
        if column not in timed_columns:  # pandas and others write every day as its midnight
            rows[number][column] = str(rows[number][column]).partition("T")[0]
    if blanks:
        _mark_formulas(file, index, blanks, rows)
    return dict(sorted(rows.items()))


def _mark_formulas(file: IO[bytes], index: int, blanks: set[tuple[int, int]], rows: Cells) -> None:
    """A program that writes formulas does not work them out, and they would pass for empty cells."""
    with closing(_workbook(file, results=False)) as book:
        for number, column, cell in _cells(book, index):
            if cell.data_type == "f" and (number, column) in blanks:
                cause = "holds a formula with no stored result; open the workbook in a spreadsheet, and save it"
                _put(rows, number, column, InputError(f"cell {cell.coordinate} {cause}"))


def _workbook(file: IO[bytes], *, results: bool) -> Any:
    with needs_extra("server", "reading a workbook"):
        import openpyxl
    return openpyxl.load_workbook(file, read_only=True, data_only=results, keep_links=False)


def _shown(book: Any) -> list[Any]:
    if sheets := [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]:
        return sheets
    raise InputError("has no sheet of cells that is not hidden")


def _cells(book: Any, index: int) -> Iterator[tuple[int, int, Any]]:
    """Those that are stored, each with its row's number and its column's index."""
    from openpyxl.cell.read_only import EMPTY_CELL

    sheet = _shown(book)[index]
    sheet.reset_dimensions()  # some programs state too few rows
    count = 0
    for number, cells in enumerate(sheet.iter_rows(), 1):
        if number > _MAX_ROWS or (count := count + len(cells)) > MAX_CELLS:
            raise InputError(f"its sheet spans more than {_MAX_ROWS:,} rows or {MAX_CELLS:,} cells; {_AS_CSV}")
        yield from ((number, column, cell) for column, cell in enumerate(cells) if cell is not EMPTY_CELL)


def _put(rows: Cells, number: int, column: int, text: Cell) -> None:
    if str(text).strip():
        row = rows.setdefault(number, [])
        row += [""] * (column + 1 - len(row))
        row[column] = text


def _text(cell: Any) -> Cell:
    match value := cell.value:
        case _ if cell.data_type == "e":
            return InputError(f"cell {cell.coordinate} holds the error {value:.20}")
        case str():
            return re.sub(r"(\r|_x000D_)\n?", "\n", value)
        case bool():
            return str(value).upper()
        case int() | float():
            return _number(value, _placeholders(cell))
        case datetime.datetime() if value.time() == datetime.time.min and "h" not in _placeholders(cell):
            return value.date().isoformat()
        case datetime.date() | datetime.time():
            return value.isoformat()
    return str(value)


def _placeholders(cell: Any) -> str:
    return _QUOTED.sub("", cell.number_format[:255]).lower()


def _number(value: float, placeholders: str) -> str:
    """Without the format's rounding, separators and units, but with what was typed: `25%` and `007`."""
    number = Decimal(value if isinstance(value, int) else f"{value:.{_DIGITS}g}")
    if "%" in placeholders:
        return f"{number.scaleb(2):f}%"
    return f"{number:f}".zfill(len(placeholders) if set(placeholders) == {"0"} else 0)

"""Makes pages of a table's rows."""

import re
import unicodedata
from collections.abc import Mapping
from dataclasses import replace
from decimal import Decimal
from itertools import pairwise
from pathlib import Path

from rollbook.retrieval.corpus.dates import Span, date_in_cell, plain, settle
from rollbook.retrieval.corpus.importing.columns import Columns, choose_columns, holds_one_case
from rollbook.retrieval.corpus.importing.source import Options, Source, SourcePage, refuse
from rollbook.retrieval.corpus.importing.table_files import read_table_file
from rollbook.schemas.errors import InputError

_SPLITS = {"train": "train", "training": "train"} | dict.fromkeys(("eval", "test", "val", "validation", "dev"), "eval")
_NUMBER = re.compile(r"[-+]?[0-9]{1,30}([.,][0-9]{1,30})?")
_THOUSANDS_OR_DECIMALS = re.compile(r"[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}")
_PART_OF_A_DATE = re.compile(r"[0-9]{1,2}[.,]([0-9]{1,2}|(19|20)[0-9][0-9])")
_YEAR_LAST = re.compile(r"[0-3]?[0-9][0-3][0-9](19|20)[0-9][0-9]")  # 05032024, once a spreadsheet drops its zero


def read_table(path: Path, options: Options) -> Source:
    table = read_table_file(path, options)
    if options.case is None and holds_one_case(table.header, options):
        options = replace(options, case=path.stem)
    try:
        columns = choose_columns(table.header, options)
    except InputError as error:
        raise InputError(f"{path}{f' ({table.note})' if table.note else ''}: {error}") from None
    source = Source(notes=[table.note] if table.note else [])
    source.notes += [f"skipped {path.name}, {table.unit} {line}: a title or a header" for line in table.skipped_lines]
    if unused := [repr(name) for name in table.header if name not in columns]:
        source.notes.append(f"left out the columns {', '.join(unused)}")
    pages, numbers, dates, errors = {}, {}, {}, []
    for line, row in table.rows.items():
        place = f"{path.name}, {table.unit} {line}"
        try:
            for column in filter(None, columns):
                if isinstance(fault := row.get(column), InputError):
                    raise fault
            case = unicodedata.normalize("NFC", _cell(row, columns.case) if columns.case else options.case or "")
            pages[place] = SourcePage(place, _text(row, columns.text))
            source.cases.setdefault(case, []).append(pages[place])
            if columns.number:
                numbers[place] = _cell(row, columns.number)
            if columns.date:
                dates[place] = _date_cell(row, columns.date, columns.clock)
            _read_split(row, columns, case, source)
        except InputError as error:
            errors.append(f"{place}: {error}")
    refuse(errors)
    blank = {case: found for case, found in source.cases.items() if not any(page.text.strip() for page in found)}
    refuse([f"{found[0].origin}: no row of the case {case!r} has any text" for case, found in blank.items()])
    if not pages:
        raise InputError(f"{path}: has no rows")
    if options.case is not None and columns.case:
        if len(source.cases) > 1:
            raise InputError(f"{path}: the column {columns.case!r} names several cases, but --case says there is one")
        source.splits = {options.case: source.splits.popitem()[1]} if source.splits else {}
        source.cases = {options.case: list(pages.values())}
    if numbers and not dates and options.order_by is None and _holds_dates(numbers):
        numbers, dates = {}, numbers  # a column's name does not always tell
    for place, number in _numbers(numbers).items():
        pages[place].number = (number,)
    for place, span in _spans(dates, options).items():
        pages[place].date, pages[place].typed_date = span, dates[place]
    return source


def _cell(row: Mapping[str, object], column: str) -> str:
    value = row.get(column)
    if isinstance(value, bool | list | dict):
        raise InputError(f"{column}: should be text or a number, not {value!r:.60}")
    if isinstance(value, float):
        value = int(value) if value.is_integer() else f"{value:.9f}"  # never three decimals, which are ambiguous
    if value is None or not (cell := str(value).strip()):
        raise InputError(f"{column}: is empty")
    return cell


def _date_cell(row: Mapping[str, object], column: str, clock_column: str | None) -> str:
    clock = row.get(clock_column) if clock_column else None
    return f"{_cell(row, column)} {clock or ''}".strip()


def _text(row: Mapping[str, object], column: str) -> str:
    text = row.get(column)
    if not isinstance(text, str):
        raise InputError(f"{column}: " + ("is missing" if text is None else f"should be text, not {text!r:.60}"))
    if found := re.search("[\0\ud800-\udfff]", text):
        raise InputError(f"{column}: holds {found[0]!r}, which is not a character of text")
    return text


def _read_split(row: Mapping[str, object], columns: Columns, case: str, source: Source) -> None:
    if columns.split and (word := str(row.get(columns.split) or "").strip().lower()):
        if word not in _SPLITS:
            raise InputError(f"{columns.split}: should be train or eval, not {word!r:.60}")
        if source.splits.setdefault(case, _SPLITS[word]) != _SPLITS[word]:
            raise InputError(f"{columns.split}: puts {case!r} in both train and eval")


def _holds_dates(cells: Mapping[str, str]) -> bool:
    if all(_NUMBER.fullmatch(plain(cell)) for cell in cells.values()):
        return all(len(cell) == 8 and (date := date_in_cell(cell)) and date.readings for cell in cells.values())
    return any(map(date_in_cell, cells.values()))


def _numbers(cells: Mapping[str, str]) -> dict[str, Decimal]:
    numbers, errors = {}, []
    for place, cell in cells.items():
        if _THOUSANDS_OR_DECIMALS.fullmatch(text := plain(cell)):
            errors.append(f"{place}: {cell!r} may be thousands or decimals; write it without a separator")
        elif _NUMBER.fullmatch(text):
            numbers[place] = Decimal(text.replace(",", "."))
        else:
            errors.append(f"{place}: {cell!r:.60} is not a number")
    refuse(errors)
    if any(re.fullmatch(r"0[0-9][.,][0-9]+", plain(cell)) for cell in cells.values()):
        _refuse_parts_of_dates(cells)
    sections = {place: [*map(int, re.findall("[0-9]+", plain(cell)))] for place, cell in cells.items()}
    for place, following in pairwise(sorted((p for p in numbers if numbers[p] >= 0), key=sections.__getitem__)):
        if numbers[place] > numbers[following]:
            raise InputError(
                f"{place} and {following}: {cells[place]} and {cells[following]} have one order as decimals and "
                "another as section numbers; give them equally many digits after the point"
            )
    return numbers


def _refuse_parts_of_dates(cells: Mapping[str, str]) -> None:
    if all(_PART_OF_A_DATE.fullmatch(plain(cell)) for cell in cells.values()):
        place, cell = next(iter(cells.items()))
        raise InputError(f"{place}: {cell!r} seems to be part of a date; write it whole, as 2024-03-05")


def _spans(cells: Mapping[str, str], options: Options) -> dict[str, Span]:
    found = {place: date_in_cell(cell) for place, cell in cells.items()}
    dates = {place: date for place, date in found.items() if date}
    all_numbers = all(_NUMBER.fullmatch(plain(cell)) for cell in cells.values())
    if all_numbers and not all(date and date.readings for date in found.values()):
        return _counted_spans(cells)
    unread = [place for place in cells if place not in dates]
    refuse([f"{place}: {cells[place]!r:.60} is not a date in a known spelling, such as 2024-03-05" for place in unread])
    return settle(dates, options.dates)


def _counted_spans(cells: Mapping[str, str]) -> dict[str, Span]:
    """Time as a count: a timestep, a year, a spreadsheet's day number, seconds since 1970."""
    _refuse_parts_of_dates(cells)
    numbers = _numbers(cells)
    low, high = min(numbers, key=numbers.__getitem__), max(numbers, key=numbers.__getitem__)
    if numbers[low] > 10**8 and numbers[high] > 100 * numbers[low]:
        raise InputError(f"{low} and {high}: {cells[low]} and {cells[high]} seem to count time in different units")
    if all(map(_YEAR_LAST.fullmatch, cells.values())):
        raise InputError(f"{low}: {cells[low]!r} seems to be a date with the year last; write it as 2024-03-05")
    counts = {place: int(number * 10**9) for place, number in numbers.items()}
    return {place: Span(count, count, is_a_count=True) for place, count in counts.items()}

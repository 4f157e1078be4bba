"""A column of numbers as people write them. One that could be read in two ways is refused."""

import math
import re
from decimal import Decimal

from rollbook.audit.tables.table import Table

_OTHER = {".": ",", ",": "."}
_MINUS = str.maketrans("\u2212\u2013", "--")
_SPACED_GROUP = re.compile(r"(?<=\d)[ \xa0\u202f\u2009'\u2019](?=\d{3}(?!\d))")
_SHAPES = {
    mark: re.compile(
        rf"[-+]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{group}]\d{{3}})+)(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d{{1,3}})?",
        re.ASCII,
    )
    for mark, group in _OTHER.items()
}
_LONGEST = 400


def readings(cell: str) -> dict[str, Decimal]:
    """By the decimal mark that each takes. None at all for what is not a number."""
    text = _SPACED_GROUP.sub("", cell[:_LONGEST].translate(_MINUS).strip("%").strip())
    shift = -2 if "%" in cell else 0
    return {
        mark: Decimal(text.replace(_OTHER[mark], "").replace(mark, ".")).scaleb(shift)
        for mark, shape in _SHAPES.items()
        if shape.fullmatch(text) and len(cell) <= _LONGEST and cell.count("%") < 2
    }


def read_numbers(table: Table, column: int) -> list[float]:
    """78.5% is 0.785, as it is in a spreadsheet."""
    cells = [(line, row[column], readings(row[column])) for line, row in table.rows]
    decimal = {mark for _, cell, found in cells for mark in found if len(found) == 1 and mark in cell}
    grouping = {_OTHER[mark] for _, cell, found in cells for mark in found if len(found) == 1 and _OTHER[mark] in cell}
    percentage = next((line for line, cell, _ in cells if "%" in cell), None)
    numbers = []
    for line, cell, found in cells:
        if not found:
            raise table.error(line, f"the value {cell!r:.60} is not a number" if cell else "the value is empty")
        mark = next(iter(found))
        if len(set(found.values())) > 1:
            mark = "," if "," in cell else "."
            is_usual = mark in decimal or mark == "." or table.delimiter == ";"
            if mark in grouping and mark not in decimal:
                mark = _OTHER[mark]
            elif _OTHER[mark] in decimal or not is_usual:
                either = " or ".join(f"{each:f}" for each in sorted(found.values()))
                raise table.error(
                    line, f"{cell!r} may be {either}; write every value with a decimal point, and no thousands mark"
                )
        if not math.isfinite(number := float(found[mark])):
            raise table.error(line, f"the value {cell!r:.60} is too large")
        if percentage and "%" not in cell and abs(number) > 1:
            raise table.error(line, f"{cell!r:.60} has no % and line {percentage} has; write every value the same way")
        numbers.append(number)
    return numbers


def whole_number(cell: str) -> int | None:
    """Also as a column of decimals shows it: 43.0 or 43,00. With three zeros, it may as well be in thousands."""
    if re.fullmatch(r"\d([.,]\d{1,20})?E\+0\d", cell, re.ASCII):  # a spreadsheet's scientific format
        cell = f"{Decimal(cell.replace(',', '.')).normalize():f}"
    found = re.fullmatch(r"([-+]?\d{1,40})(?:[.,](?!000$)0+)?", cell.translate(_MINUS), re.ASCII)
    return int(found[1]) if found else None

"""Printing values that users and models wrote, so that none of them can act on the terminal."""

import json
from collections.abc import Sequence

from rollbook.schemas.showing import plain, printable

__all__ = ["as_json", "as_table", "printable"]


def as_json(value: object) -> str:
    """Strict JSON: NaN is null, bytes are base64 and times are ISO 8601."""
    return json.dumps(plain(value))


def _cell(value: object) -> str:
    match value:
        case None:
            return "NULL"
        case float():
            return f"{value:.6g}"
        case list() | dict() | bool():
            return printable(json.dumps(plain(value), ensure_ascii=False))
    return printable(str(value))


def as_table(columns: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    lines = [[_cell(value) for value in row] for row in [columns, *rows]]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)

"""Printing values that users and models wrote, so that none of them can act on the terminal."""

import base64
import json
import math
from collections.abc import Sequence
from datetime import date, time
from decimal import Decimal


def printable(text: str, keep: str = "") -> str:
    return "".join(char if char.isprintable() or char in keep else repr(char)[1:-1] for char in text)


def _plain(value: object) -> object:
    match value:
        case dict():
            return {str(key): _plain(item) for key, item in value.items()}
        case list() | tuple():
            return [_plain(item) for item in value]
        case float():
            return value if math.isfinite(value) else None
        case Decimal():
            return int(value) if value == value.to_integral_value() else float(value)
        case bytes():
            return base64.b64encode(value).decode()
        case date() | time():
            return value.isoformat()
        case str() | int() | None:
            return value
    return str(value)


def as_json(value: object) -> str:
    """Strict JSON: NaN is null, bytes are base64 and times are ISO 8601."""
    return json.dumps(_plain(value))


def _cell(value: object) -> str:
    match value:
        case None:
            return "NULL"
        case float():
            return f"{value:.6g}"
        case list() | dict() | bool():
            return printable(json.dumps(_plain(value), ensure_ascii=False))
    return printable(str(value))


def as_table(columns: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    lines = [[_cell(value) for value in row] for row in [columns, *rows]]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)

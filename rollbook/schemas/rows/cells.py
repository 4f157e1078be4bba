"""Undoes what a table does to nested values: it writes them as text, or pads them with nulls."""

import ast
import re
from typing import Any

from rollbook.schemas.errors import InputError
from rollbook.schemas.files.json_text import MAX_NESTING, json_field, parse_json

_MESSAGES = re.compile(r"""\s*\[\s*\{\s*["'](role|content|type)["']\s*:""")
_MAX_LITERAL_LENGTH = 2**20  # Python's parser needs a hundred times the memory


def holds_messages(cell: str) -> bool:
    return _MESSAGES.match(cell) is not None and "role" in cell


def unpacked(key: str, cell: object) -> Any:
    """The list or object that a cell spells, in JSON or, as pandas writes it, in Python. Any other stays."""
    if not isinstance(cell, str) or not cell.lstrip().startswith(("{", "[")):
        return cell
    try:
        value = parse_json(cell)
    except InputError as error:
        try:
            value = ast.literal_eval(cell.strip() if len(cell) <= _MAX_LITERAL_LENGTH else "")
        except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
            raise InputError(f"{key}: {error}") from None
    return parse_json(json_field(key, value, MAX_NESTING - 1))


def without_nulls(value: Any) -> Any:
    """A column has one type, so each row is given every other row's keys, with nulls."""
    if isinstance(value, dict):
        return {key: without_nulls(item) for key, item in value.items() if item is not None}
    return [*map(without_nulls, value)] if isinstance(value, list) else value

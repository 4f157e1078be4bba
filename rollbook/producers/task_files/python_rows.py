"""Copies Python's, numpy's and pandas' values into plain JSON data."""

import datetime
import math
import sys
from collections.abc import Iterable, Iterator, Mapping
from decimal import Decimal
from typing import Any
from uuid import UUID

import msgspec
import numpy as np

from rollbook.producers.task_files.batches import Rows, in_batches
from rollbook.producers.task_files.json_rows import check_fields
from rollbook.schemas.errors import InputError
from rollbook.schemas.files import json_text

_AS_THEY_ARE = frozenset({str, int, bool, type(None)})
_LISTS = (list, tuple)
_MAPPINGS = (dict, Mapping)  # the first is far quicker to test
_encode = msgspec.json.Encoder().encode


class _TooDeep(Exception):
    pass


class _NotJson(Exception):
    pass


def read_python_rows(rows: Iterable[object], *, is_table: bool, first: int = 1) -> Iterator[Rows]:
    """In a table, NaN is a missing value. Each row is copied before the next is asked for, which may reuse it."""
    return in_batches((number, *_sound(row, is_table)) for number, row in enumerate(rows, first))


def _sound(row: object, is_table: bool) -> tuple[object, int]:
    """The copy or an InputError, and its size."""
    if isinstance(row, InputError):
        return row, 0
    try:
        copy = _plain_row(row, is_table)
        try:
            size = len(_encode(copy))
        except ValueError:
            check_fields(copy)
            raise
    except InputError as error:
        return error.with_traceback(None), 0
    return (copy, size) if size <= json_text.MAX_ROW_BYTES else (json_text.RowTooLong(), 0)


def _plain_row(row: object, is_table: bool) -> object:
    if type(row) is not dict and not isinstance(row, Mapping):
        return _plain_field("the row", row, is_table)
    return {
        key: value if type(value) in _AS_THEY_ARE else _plain_field(key, value, is_table)
        for key, value in _with_text_keys(row).items()
    }


def _plain_field(key: str, value: object, is_table: bool) -> object:
    try:
        return _plain(value, json_text.MAX_NESTING, is_table)
    except (_TooDeep, RecursionError):
        raise InputError(f"nested too deeply: {key} has more than {json_text.MAX_NESTING} levels") from None
    except _NotJson as error:
        raise InputError(f"{key}: cannot be kept as JSON: {error}") from None


def _plain(value: Any, levels: int, is_table: bool) -> object:
    if type(value) is float and math.isfinite(value):
        return value
    if isinstance(value, _LISTS):
        if not levels:
            raise _TooDeep
        return [item if type(item) in _AS_THEY_ARE else _plain(item, levels - 1, is_table) for item in value]
    if isinstance(value, _MAPPINGS):
        if not levels:
            raise _TooDeep
        return {
            key: item if type(item) in _AS_THEY_ARE else _plain(item, levels - 1, is_table)
            for key, item in _with_text_keys(value).items()
        }
    if isinstance(value, np.ndarray) and value.dtype.kind in "mM":  # `tolist` would give nanoseconds as integers
        return _plain(list(value) if value.ndim else value[()], levels, is_table)
    if hasattr(type(value), "tolist") and not isinstance(value, np.generic):  # arrays and tensors
        return _plain(value.tolist(), levels, is_table)
    return _scalar(value, is_table)


def _scalar(value: Any, is_table: bool) -> object:
    if isinstance(value, float | np.floating):
        if math.isfinite(value):
            return float(value)
        if is_table and math.isnan(value):
            return None
        raise _NotJson(f"{float(value)} is not a JSON number")
    pandas = sys.modules.get("pandas")
    if value is None or (pandas and (value is pandas.NA or value is pandas.NaT)):
        return None
    match value:
        case np.datetime64() | np.timedelta64():
            unit = "datetime64[us]" if isinstance(value, np.datetime64) else "timedelta64[us]"
            return _scalar((value.astype(unit) if isinstance(value.item(), int) else value).item(), is_table)
        case bool() | np.bool_():
            return bool(value)
        case int() | np.integer():
            return int(value)
        case str():
            return str.__str__(value)  # an enum's value, not its name
        case Decimal():
            return _decimal(value, is_table)
        case datetime.date() | datetime.time():
            return value.isoformat()
        case datetime.timedelta():
            return value.total_seconds()
        case UUID():
            return str(value)
        case bytes() | bytearray():
            try:
                return value.decode()
            except UnicodeDecodeError:
                raise _NotJson("it holds bytes that are not text, such as an image's") from None
    raise _NotJson(f"it holds a value of type {type(value).__name__}")


def _decimal(value: Decimal, is_table: bool) -> object:
    """A number where JSON has one with the same digits, and else text."""
    if not value.is_finite():
        return _scalar(math.nan if value.is_nan() else float(value), is_table)
    if value == value.to_integral_value() and value.adjusted() < sys.int_info.default_max_str_digits:
        return int(value)
    return float(value) if Decimal(repr(float(value))) == value else str(value)


def _with_text_keys(fields: Mapping[Any, Any]) -> Mapping[str, Any]:
    for key in fields:
        if type(key) is not str:
            return json_text.no_repeated_keys([(_text_key(key), value) for key, value in fields.items()])
    return fields


def _text_key(key: object) -> str:
    try:
        plain = _scalar(key, is_table=False)
    except _NotJson:
        raise InputError(f"a key: cannot be kept as JSON: {key!r:.60}") from None
    return plain if isinstance(plain, str) else json_text.json_field("a key", plain)

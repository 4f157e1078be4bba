"""Decodes rows of JSON text: a batch at once where all are plainly sound, and else one by one, to name the fault."""

import gc
import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import msgspec
import numpy as np

from rollbook.producers.task_files.batches import BATCH_ROWS, Rows
from rollbook.producers.task_files.text_stream import MARK, decoded, whole_lines
from rollbook.schemas import json_text
from rollbook.schemas.errors import InputError

_decode = msgspec.json.Decoder().decode
_encode = msgspec.json.Encoder().encode


def read_json_lines(name: str, chunks: Iterable[bytes]) -> Iterator[Rows]:
    first = 1
    for lines in whole_lines(chunks):
        if lines is None:
            yield Rows([first], [json_text.RowTooLong()])
            first += 1
        else:
            yield from decode_rows(name, range(first, first + len(lines)), lines)
            first += len(lines)


def decode_rows(name: str, numbers: Sequence[int], texts: list[bytes]) -> Iterator[Rows]:
    """Blank texts are left out."""
    for start in range(0, len(texts), BATCH_ROWS):
        lines, batch = numbers[start : start + BATCH_ROWS], texts[start : start + BATCH_ROWS]
        if (values := decode_quickly(batch)) is None:
            bare = [text.lstrip(MARK) if text.startswith(MARK) else text for text in batch]  # from `cat`
            lines = [line for line, text in zip(lines, bare, strict=True) if text and not text.isspace()]
            batch = [text for text in bare if text and not text.isspace()]
            values = decode_quickly(batch) if batch != texts[start : start + BATCH_ROWS] else None
        if values is None:
            found = [(line, decoded(name, line, text)) for line, text in zip(lines, batch, strict=True)]
            lines = [line for line, text in found if not text.isspace()]
            values = [decode_carefully(text, line) for line, text in found if not text.isspace()]
        if values:
            yield Rows(lines, values)


def decode_quickly(texts: list[bytes]) -> list[Any] | None:
    """None if any is in doubt. msgspec refuses all that a row may not hold, but for depth and repeated keys."""
    try:
        values = list(map(_decode, texts))
    except (ValueError, RecursionError, msgspec.DecodeError):
        return None
    return values if is_shallow(values) and _kept_every_key(b"".join(texts), values) else None


def decode_carefully(text: str, line: int = 1) -> object:
    """The value, or an InputError."""
    try:
        value = json_text.parse_json(text.rstrip())
        check_fields(value)
    except InputError as error:
        if isinstance(syntax := error.__context__, json.JSONDecodeError) and syntax.lineno > 1:
            return InputError(f"{error}, on line {line + syntax.lineno - 1}")
        return error.with_traceback(None)
    return value


def check_fields(row: object) -> None:
    for key, value in row.items() if isinstance(row, dict) else [("the row", row)]:
        json_text.json_field("a key", key)
        json_text.json_field(key, value)


def is_shallow(rows: list[Any]) -> bool:
    """True only if no field is nested too deeply."""
    level = rows
    for _ in range(json_text.MAX_NESTING + 1):
        # The items of all the lists and dicts, in one call: a walk in Python would take longer than the decoding.
        level = gc.get_referents(*level)
        if not level:
            return True
    return False


def _kept_every_key(text: bytes, values: list[Any]) -> bool:
    """A key that is dropped takes its quotation marks with it. Only the escape \\u0022 could make up for them."""
    codes = np.frombuffer(text, np.uint8)
    if b"\\" in text:
        twos = np.flatnonzero((codes[:-5] == ord("\\")) & (codes[4:-1] == ord("2")) & (codes[5:] == ord("2")))
        if ((codes[twos + 1] == ord("u")) & (codes[twos + 2] == ord("0")) & (codes[twos + 3] == ord("0"))).any():
            return False
    again = np.frombuffer(_encode(values), np.uint8)
    return bool(np.count_nonzero(codes == ord('"')) == np.count_nonzero(again == ord('"')))

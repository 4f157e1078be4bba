"""Decodes rows of JSON text: a batch at once where all are plainly sound, and else one by one, to name the fault."""

import gc
import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import msgspec
import numpy as np

from rollbook.producers.task_files.batches import BATCH_ROWS, Rows
from rollbook.producers.task_files.text_stream import MARK, decoded, whole_lines
from rollbook.schemas.errors import InputError
from rollbook.schemas.files import json_text

_decode = msgspec.json.Decoder().decode
_MOST_SPACES_SKIPPED = 40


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
        rows = _decode_batch(name, numbers[start : start + BATCH_ROWS], texts[start : start + BATCH_ROWS])
        if rows.values:
            yield rows


def _decode_batch(name: str, numbers: Sequence[int], texts: list[bytes]) -> Rows:
    if (values := decode_quickly(texts)) is not None:
        return Rows(numbers, values)
    unmarked = (text.removeprefix(MARK) for text in texts)  # files joined with `cat` keep their marks
    filled = [(line, text) for line, text in zip(numbers, unmarked, strict=True) if text and not text.isspace()]
    if (bare := [text for _, text in filled]) != texts and (values := decode_quickly(bare)) is not None:
        return Rows([line for line, _ in filled], values)
    rows = [(line, row) for line, text in filled if (row := decoded(name, line, text).lstrip("\ufeff")).strip()]
    return Rows([line for line, _ in rows], [decode_carefully(row, line) for line, row in rows])


def decode_quickly(texts: list[bytes]) -> list[Any] | None:
    """None if any may be faulty. msgspec refuses all that a row may not hold, but for depth and repeated keys."""
    try:
        values = list(map(_decode, texts))
        if (keys := _keys_held(values)) is None:
            return None
        if keys != _most_keys_written(b"".join(texts)):
            for text in texts:
                json_text.parse_json(text.decode().rstrip())  # for a key that is given twice
    except (ValueError, RecursionError, msgspec.DecodeError, InputError):
        return None
    return values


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


def _keys_held(rows: list[Any]) -> int | None:
    """At every level. None where a field may be nested too deeply."""
    keys, level = 0, rows
    for _ in range(json_text.MAX_NESTING + 1):
        keys += sum([len(value) for value in level if type(value) is dict])
        # The items of all the lists and dicts, in one call: a walk in Python would take longer than the decoding.
        level = gc.get_referents(*level)
        if not level:
            return keys
    return None


def _most_keys_written(text: bytes) -> int:
    """Counts every colon that follows a key, and few others: one that begins a string, say."""
    codes = np.frombuffer(text, np.uint8)
    places = np.flatnonzero((codes[1:] == ord(":")) & (codes[:-1] <= ord('"')))  # spaces sort below the quote
    keys = 0
    for _ in range(_MOST_SPACES_SKIPPED):
        before = codes[places]
        quotes = places[before == ord('"')]
        is_escaped = (codes[quotes - 1] == ord("\\")) & (codes[quotes - 2] != ord("\\"))
        keys += len(quotes) - int(np.count_nonzero(is_escaped))
        places = places[before <= ord(" ")] - 1
        if not len(places):
            break
    return keys + len(places)

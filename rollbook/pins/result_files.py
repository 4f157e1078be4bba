"""Reads results in Polar's shape: one, a `results` envelope, a list, or any of those on each line."""

import io
import json
import re
import sys
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import IO, NamedTuple

from rollbook.pins.polar_reading import Json
from rollbook.schemas.errors import InputError
from rollbook.schemas.files.text import encoding_of

MAX_DOCUMENT = 2**30  # characters, in a line or in a file that is not JSON lines

_BLANK = re.compile(r"[\s\ufeff]*")  # files joined with `cat` keep their marks
_UNDECODED = re.compile("[\udc80-\udcff]")


class Found(NamedTuple):
    place: str
    result: Json


class _NotJson(InputError):
    pass


def read_results(path: Path) -> Iterator[Found]:
    """`-` is standard input. Raises InputError, also if there are none."""
    name, is_empty = "standard input" if str(path) == "-" else str(path), True
    try:
        with nullcontext(sys.stdin.buffer) if str(path) == "-" else path.open("rb") as file:
            for place, value in _values(_as_text(file), name):
                for found in _results(place, value):
                    is_empty = False
                    yield found
    except OSError as error:
        raise InputError(f"{name}: cannot be read: {error.strerror or error}") from None
    except UnicodeError:
        raise InputError(f"{name}: not text in the encoding that it announces; save the file as UTF-8") from None
    if is_empty:
        raise InputError(f"{name}: holds no results")


def _as_text(file: IO[bytes]) -> IO[str]:
    buffered = file if isinstance(file, io.BufferedReader) else io.BufferedReader(io.BytesIO(file.read()))
    return io.TextIOWrapper(buffered, encoding_of(buffered.peek(4)), "surrogateescape")


def _values(text: IO[str], name: str) -> Iterator[tuple[str, object]]:
    """JSON lines are read one at a time, so that an export of any size can be checked."""
    number, is_lines = 0, False
    while line := text.readline(MAX_DOCUMENT + 1):
        number += 1
        try:
            values = [*_decoded(line.rstrip("\n"), name, number)]
        except _NotJson:
            if is_lines or not line.lstrip("\ufeff \t").startswith(("{", "[")):
                raise
            yield from _decoded(line + text.read(MAX_DOCUMENT), name, number)
            return
        is_lines = is_lines or bool(values)
        yield from values


def _decoded(text: str, name: str, line: int) -> Iterator[tuple[str, object]]:
    if len(text) > MAX_DOCUMENT:
        raise InputError(f"{name}, line {line}: one JSON document may have {MAX_DOCUMENT >> 20} MiB; use JSON lines")
    if not text.isascii() and (byte := _UNDECODED.search(text)):
        raise InputError(f"{name}, line {line + text.count(chr(10), 0, byte.start())}: not UTF-8 text")
    first, start, end = line, 0, 0
    while (blank := _BLANK.match(text, end)) and blank.end() < len(text):
        line, start = line + text.count("\n", start, blank.end()), blank.end()
        try:
            value, end = json.JSONDecoder().raw_decode(text, start)
        except json.JSONDecodeError as error:
            place = f"line {first + error.lineno - 1}, column {error.colno}"
            raise _NotJson(f"{name}, {place}: not JSON: {error.msg}") from None
        except RecursionError:
            raise InputError(f"{name}, line {line}: nested too deeply") from None
        except ValueError:
            raise InputError(f"{name}, line {line}: holds a number with too many digits") from None
        yield f"{name}, line {line}", value


def _results(place: str, value: object) -> Iterator[Found]:
    if isinstance(value, dict) and not _is_result(value) and isinstance(value.get("results"), list):
        value = value["results"]
    several = isinstance(value, list)
    for number, each in enumerate(value if isinstance(value, list) else [value], 1):
        at = f"{place}, result {number}" if several else place
        if isinstance(each, dict) and not _is_result(each):
            each = each.get("session_result", each)  # as gsj's receiver files what it quarantines
        if not isinstance(each, dict) or not _is_result(each):
            is_export = isinstance(each, dict) and "episode_id" in each
            hint = "export with --format polar" if is_export else "it has neither `session_id` nor `trajectory`"
            raise InputError(f"{at}: not a Polar result; {hint}")
        yield Found(at, each)


def _is_result(value: Json) -> bool:
    return "session_id" in value or "trajectory" in value

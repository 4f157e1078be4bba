"""Reading text as people's editors save it, and saying what is wrong with it."""

import codecs
import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from rollbook.schemas.errors import InputError, did_you_mean

# UTF-32's little-endian mark begins with UTF-16's, so it is tried first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from None
    except ValueError:
        raise InputError(f"{str(path)!r}: is not a file's name") from None


def encoding_of(start: bytes) -> str:
    return next((name for mark, name in _MARKS if start.startswith(mark)), "utf-8")


def decode_text(data: bytes, source: object) -> str:
    """UTF-8, or whatever a byte-order mark announces, with every kind of line end made a line feed."""
    encoding = encoding_of(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data[: error.start].decode(encoding, "replace").count("\n") + 1
        raise InputError(f"{source}, line {line}: not {encoding.upper()} text; save the file as UTF-8") from None
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def read_text(path: Path) -> str:
    return decode_text(read_bytes(path), path)


def object_in(text: str | bytes | None) -> dict[str, Any] | None:
    """For a `*_json` field or a reply, which any program may have written. None unless it is a JSON object."""
    try:
        value = json.loads(text or "null")
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def without_controls(text: str, keep: str = "") -> str:
    """For quoting another program in a message. What cannot be printed becomes a space."""
    return "".join(char if char.isprintable() or char in keep else " " for char in text)


def explain(problem: Mapping[str, Any], known_keys: Iterable[str]) -> str:
    """One of pydantic's problems as `key: cause`."""
    key = ".".join(map(str, problem["loc"]))
    match problem["type"]:
        case "extra_forbidden":
            cause = "unknown key" + did_you_mean(str(problem["loc"][-1]), known_keys)
        case "missing":
            cause = "is required"
        case "value_error":
            cause = str(problem["ctx"]["error"])
        case "model_type" | "dict_type":
            cause = f"should be keys with values, not {problem['input']!r:.60}"
        case _:
            cause = f"{problem['msg'].removeprefix('Input ')}, not {problem['input']!r:.60}"
    return f"{key}: {cause}" if key else cause

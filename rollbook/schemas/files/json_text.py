"""JSON as a row may hold it: bounded in size and depth, with no key twice and nothing that is not JSON."""

import json
from collections import Counter
from typing import Any

from rollbook.schemas.errors import InputError

MAX_ROW_BYTES = 32 * 2**20
MAX_NESTING = 100

# Ids and resubmissions compare this text, so its spelling never changes.
compact = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode


class RowTooLong(InputError):
    def __init__(self) -> None:
        super().__init__(f"longer than a row may be ({MAX_ROW_BYTES >> 20} MiB)")


def parse_json(text: str) -> Any:
    if len(text) > MAX_ROW_BYTES:
        raise RowTooLong
    try:
        return json.loads(text, object_pairs_hook=no_repeated_keys)
    except json.JSONDecodeError as error:
        cause = error.msg.removesuffix(" at").removesuffix(" starting")
        raise InputError(f"not JSON: {cause}, at column {error.colno}: {text[error.pos :][:30]!r}") from None
    except RecursionError:
        raise InputError("nested too deeply") from None
    except ValueError as error:
        raise InputError(f"not usable JSON: {str(error).partition(';')[0]}") from None


def no_repeated_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        [(repeated, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise InputError(f"{repeated}: is given twice")
    return fields


def nests_deeper(value: object, levels: int) -> bool:
    if not isinstance(value, dict | list):
        return False
    items = value.values() if isinstance(value, dict) else value
    is_flat = not any(issubclass(kind, dict | list) for kind in {*map(type, items)})  # quick for arrays of tokens
    return levels == 0 or (not is_flat and any(nests_deeper(item, levels - 1) for item in items))


def json_field(key: str, value: object, levels: int = MAX_NESTING) -> str:
    """The value as compact JSON. Raises InputError with the key and the cause."""
    # A fixed limit, or a row might be read at one depth of the call stack and fail at another.
    if nests_deeper(value, levels):
        raise InputError(f"nested too deeply: {key} has more than {MAX_NESTING} levels")
    try:
        text = compact(value)
        text.encode()
    except UnicodeEncodeError:
        raise InputError(f"{key}: holds half of a surrogate pair, which is not text") from None
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(f"{key}: cannot be kept as JSON: {error}") from None
    return text

"""Writes an event's Avro body straight from its attributes. The bytes are fastavro's, in a fifth of the time.

fastavro needs the event as dicts, and validates each optional field to choose its branch.
"""

import struct
from collections.abc import Callable
from operator import index
from typing import Any

Append = Callable[[bytes], None]
Write = Callable[[Any, Append], None]

_pack_double = struct.Struct("<d").pack


def writer_for(schema: Any, named: dict[str, Write] | None = None) -> Write:
    """For a schema as `derive` spells them."""
    named = dict(_PRIMITIVES) if named is None else named
    match schema:
        case str():
            return named[schema]
        case ["null", other]:
            return _optional(writer_for(other, named))
        case {"type": "array", "items": items}:
            return _array(writer_for(items, named))
        case {"type": "map", "values": values}:
            return _map(writer_for(values, named))
        case {"type": "record", "name": name, "fields": fields}:
            named[name] = _record([(field["name"], writer_for(field["type"], named)) for field in fields])
            return named[name]
    raise TypeError(f"there is no writer for {schema}")


def _long(value: int, append: Append) -> None:
    if not -(2**63) <= (value := index(value)) < 2**63:
        raise OverflowError(f"{value} does not fit an Avro long")
    rest = (value << 1) ^ (value >> 63)
    while rest > 0x7F:
        append(_BYTES[rest & 0x7F | 0x80])
        rest >>= 7
    append(_BYTES[rest])


def _bytes(value: Any, append: Append) -> None:
    data = value if isinstance(value, bytes) else value.tobytes()
    _long(len(data), append)
    append(data)


def _string(value: str, append: Append) -> None:
    _long(len(data := value.encode()), append)
    append(data)


def _optional(write: Write) -> Write:
    def optional(value: Any, append: Append) -> None:
        if value is None:
            append(b"\0")
        else:
            append(b"\2")
            write(value, append)

    return optional


def _array(write: Write) -> Write:
    def array(items: list[Any], append: Append) -> None:
        if items:
            _long(len(items), append)
            for item in items:
                write(item, append)
        append(b"\0")

    return array


def _map(write: Write) -> Write:
    def entry(pair: tuple[str, Any], append: Append) -> None:
        _string(pair[0], append)
        write(pair[1], append)

    entries = _array(entry)
    return lambda mapping, append: entries(mapping.items(), append)


def _record(fields: list[tuple[str, Write]]) -> Write:
    def record(struct: Any, append: Append) -> None:
        values = struct.__dict__
        for name, write in fields:
            write(values[name], append)

    return record


_BYTES = [bytes([number]) for number in range(256)]
_PRIMITIVES: dict[str, Write] = {
    "long": _long,
    "bytes": _bytes,
    "string": _string,
    "double": lambda value, append: append(_pack_double(value)),
    "boolean": lambda value, append: append(b"\1" if value else b"\0"),
}

"""Derives each event's Avro schema from its model. `make schemas` runs this to release a new format version."""

import json
import types
import typing
from typing import Any, Literal

from pydantic import BaseModel

from rollbook.schemas.codec import SCHEMA_FOLDER, schema_file
from rollbook.schemas.events import EVENTS, Event

_PRIMITIVES = {str: "string", int: "long", float: "double", bool: "boolean", bytes: "bytes", type(None): "null"}


def avro_schema(event: type[Event]) -> dict[str, Any]:
    return {"namespace": "rollbook", "format_version": event.format_version, **_record(event, set())}


def _record(model: type[BaseModel], defined: set[type]) -> dict[str, Any]:
    defined.add(model)
    fields = []
    for name, field in model.model_fields.items():
        entry = {"name": name, "type": _avro_type(field.annotation, defined)}
        if not field.is_required():
            entry["default"] = field.get_default(call_default_factory=True)
        fields.append(entry)
    return {"type": "record", "name": model.__name__, "fields": fields}


def _avro_type(annotation: Any, defined: set[type]) -> Any:
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is typing.Annotated:
        return _avro_type(arguments[0], defined)
    if origin in (typing.Union, types.UnionType):
        return sorted((_avro_type(argument, defined) for argument in arguments), key=lambda branch: branch != "null")
    if origin is Literal:
        return "string"  # not an Avro enum, so that a new value is no new format
    if origin is list:
        return {"type": "array", "items": _avro_type(arguments[0], defined)}
    if origin is dict:
        return {"type": "map", "values": _avro_type(arguments[1], defined)}
    if annotation in _PRIMITIVES:
        return _PRIMITIVES[annotation]
    return annotation.__name__ if annotation in defined else _record(annotation, defined)


def release_new_versions() -> None:
    for event in EVENTS:
        path = SCHEMA_FOLDER / schema_file(event)
        if not path.exists():
            path.write_text(json.dumps(avro_schema(event), indent=1) + "\n")
            print(f"wrote {path}")


if __name__ == "__main__":
    release_new_versions()

"""Avro single-object encoding. Every released schema ships in `avro/`, so no registry is needed."""

import io
import json
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import takewhile
from pathlib import Path
from typing import Any

import fastavro
from fastavro.schema import fingerprint, to_parsing_canonical_form
from pydantic import ValidationError

from rollbook.schemas.encoding import Write, writer_for
from rollbook.schemas.errors import UnreadableRecord
from rollbook.schemas.events import EVENTS, Event, Step

SCHEMA_FOLDER = Path(__file__).parent / "avro"
MAGIC = b"\xc3\x01"
_HEADER_SIZE = 10


@dataclass(frozen=True)
class _Format:
    event: type[Event]
    header: bytes
    schema: Any


def schema_file(event: type[Event]) -> str:
    return f"{event.__name__}.v{event.format_version}.avsc"


def _load(event: type[Event], path: Path) -> _Format:
    schema = fastavro.parse_schema(json.loads(path.read_text()))
    return _Format(event, MAGIC + bytes.fromhex(fingerprint(to_parsing_canonical_form(schema), "CRC-64-AVRO")), schema)


@cache
def _current(event: type[Event]) -> _Format:
    return _load(event, SCHEMA_FOLDER / schema_file(event))


@cache
def _released(topic: str) -> dict[bytes, _Format]:
    events = [event for event in EVENTS if event.topic == topic]
    formats = [_load(event, path) for event in events for path in SCHEMA_FOLDER.glob(f"{event.__name__}.v*.avsc")]
    return {released.header: released for released in formats}


def header_of(event: type[Event]) -> bytes:
    """How a record of the event's current version begins."""
    return _current(event).header


@cache
def _writer(event: type[Event]) -> Write:
    return writer_for(json.loads((SCHEMA_FOLDER / schema_file(event)).read_text()))


def encode(event: Event) -> bytes:
    parts = [_current(type(event)).header]
    _writer(type(event))(event, parts.append)
    return b"".join(parts)


@lru_cache(16)
def _as_avro(text: str) -> bytes:
    buffer = io.BytesIO()
    fastavro.schemaless_writer(buffer, "string", text)
    return buffer.getvalue()


def is_of_another_run(value: bytes, run: str) -> bool:
    """Without decoding it: `run` is the first field of every event that has one."""
    return value.startswith(MAGIC) and not value.startswith(_as_avro(run), _HEADER_SIZE)


def run_in(value: bytes) -> str | None:
    """Without decoding the rest, for a record of an event that has a `run`."""
    buffer = io.BytesIO(value)
    buffer.seek(_HEADER_SIZE)
    try:
        return str(fastavro.schemaless_reader(buffer, "string", None))
    except Exception:  # fastavro reports damage through many built-in types
        return None


@cache
def _step_up_to_its_call() -> Any:
    fields = json.loads((SCHEMA_FOLDER / schema_file(Step)).read_text())["fields"]
    before = [*takewhile(lambda field: field["name"] != "model", fields)]
    return fastavro.parse_schema(
        {"type": "record", "name": "Start", "fields": [*before, {"name": "branch", "type": "long"}]}
    )


def is_a_model_call(value: bytes) -> bool:
    """Without decoding the call. Only for a `Step` of the current version."""
    buffer = io.BytesIO(value)
    try:
        start: Any = buffer.read(_HEADER_SIZE) == header_of(Step) and fastavro.schemaless_reader(
            buffer, _step_up_to_its_call(), None
        )
        return bool(start and start["branch"])
    except Exception:  # fastavro reports damage through many built-in types
        return False


def decode(topic: str, value: bytes) -> Event:
    """The event in a record of `topic`, in today's shape whichever version wrote it."""
    if not value.startswith(MAGIC):
        raise UnreadableRecord("not an Avro single-object record")
    written = _released(topic).get(value[:_HEADER_SIZE])
    if written is None:
        raise UnreadableRecord(f"no event on {topic} has the schema fingerprint {value[2:_HEADER_SIZE].hex()}")
    name, current = written.event.__name__, _current(written.event)
    buffer = io.BytesIO(value)
    buffer.seek(_HEADER_SIZE)
    try:
        fields = fastavro.schemaless_reader(
            buffer, written.schema, None if written.header == current.header else current.schema
        )
    except Exception as error:  # fastavro reports damage through many built-in types
        cause = str(error).replace(repr(buffer), "what is left")
        raise UnreadableRecord(f"a damaged {name}: {type(error).__name__} {cause}") from None
    if buffer.tell() != len(value):
        raise UnreadableRecord(f"a damaged {name}: {len(value) - buffer.tell()} bytes follow its end")
    try:
        return written.event.model_validate(fields)
    except ValidationError as error:
        first = error.errors()[0]
        raise UnreadableRecord(f"an invalid {name}: {'.'.join(map(str, first['loc']))}: {first['msg']}") from None

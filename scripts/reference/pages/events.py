"""The topics, the record format and every event, for programs that use the log without Rollbook's client."""

from collections.abc import Iterator
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

from rollbook.schemas.arrays import Float32s, Int32s, UInt8s
from rollbook.schemas.events import EVENTS, Event, RunEvent, Struct
from rollbook.schemas.topics import EPISODE_TOPICS, Topic
from scripts.reference.docstrings import attribute_docstrings, own_docstring
from scripts.reference.writing import table

_INTRODUCTION = """\
# Events and topics

Everything that happens is an event on a topic. This page is for programs that write or read them without Rollbook's
client. To look at a run, [the views](views.md) are easier.

## Publishing a task

Any Kafka producer can write a [task row](tasks.md) with its `run`, as JSON, under any key. With Kafka's own:

```sh
echo '{"run": "live", "agent": "reader", "prompt": "Hello?"}' |
  kafka-console-producer.sh --bootstrap-server 127.0.0.1:9092 --topic rollbook.tasks
```

Start `rollbook serve` first, so that the topics are made with Rollbook's settings. A task for an unknown run opens it,
with seed 0 and one sample a task. `rollbook seal live` ends its data. Rows are routed by the scheduler's `agent_map`,
and one without an `id` is named by its place in the topic. A row that is faulty, has no agent, repeats an id or comes
after the seal goes to `dead-letters`, and `rollbook status` shows why. Keep to the topic's message limit.

## Topics

Names start with `kafka.prefix` and a dot. An episode's records lie in partitions of the same number. The ledger reads
the topics too."""

_RECORDS = r"""`tasks` may have more partitions if you make it yourself.

## Records

- Read with `isolation.level=read_committed`.
- The key is the run's name, or null for an event of no one run. Skip a record whose key is `\0filler`: it only keeps
  the offsets of an imported log.
- The value is in Avro's single-object encoding: `C3 01`, the schema's CRC-64-AVRO fingerprint, and the body. Every
  released schema is in [`rollbook/schemas/avro`](../../rollbook/schemas/avro), as `EVENT.vN.avsc`, so no registry is
  needed. A new version only adds fields with defaults.
- The header `rollbook-format` gives the log's version. Your own records need none.
- A record with the header `rollbook-overflow: 1` is a stub for one above the message limit. Its value lists offsets in
  the topic `overflow`, as little-endian int64. The values there, joined, are the record. With `2` they are a stub of
  the first kind, and so on.

Below, `?` marks a field that may be null (None), and `[]` an array. `int32s`, `float32s` and `uint8s` are
little-endian numbers in one `bytes` field. A field named `*_json` holds JSON text."""

_NAMES: dict[object, str] = {str: "string", int: "long", float: "double", bool: "boolean", bytes: "bytes"}
_ARRAYS = [(Int32s, "int32s"), (Float32s, "float32s"), (UInt8s, "uint8s")]


def page() -> str:
    parts = [_INTRODUCTION, table(["Topic", "Partitions", "Use"], map(_topic_row, Topic)), _RECORDS]
    for topic in Topic:
        parts += [f"## `{topic}`", *(_entry(event) for event in EVENTS if event.topic == topic)]
    return "\n\n".join([*parts, "## Parts of events", *map(_entry, event_parts())])


def event_parts() -> list[type[Struct]]:
    found = {part for event in EVENTS for part in _structs_in(event) if not issubclass(part, Event)}
    return sorted(found, key=lambda part: part.__name__)


def _structs_in(annotation: Any) -> Iterator[type[Struct]]:
    inside = get_args(annotation)
    if not inside and isinstance(annotation, type) and issubclass(annotation, Struct):
        yield annotation
        inside = tuple(field.annotation for field in annotation.model_fields.values())
    for each in inside:
        yield from _structs_in(each)


def _topic_row(topic: Topic) -> list[str]:
    partitions = "`partitions`" if topic in EPISODE_TOPICS else "1"
    return [f"[`{topic}`](#{topic})", partitions, attribute_docstrings(Topic).get(topic.name, "")]


def _entry(struct: type[Struct]) -> str:
    """Fields whose names say it all share a line."""
    annotations, meanings = get_type_hints(struct, include_extras=True), attribute_docstrings(struct)
    fields = {name: f"`{name}` {_type(annotations[name])}" for name in struct.model_fields}
    lines = [", ".join(field for name, field in fields.items() if name not in meanings)]
    lines += [f"{field}: {meanings[name]}" for name, field in fields.items() if name in meanings]
    about = own_docstring(struct)
    if issubclass(struct, Event):
        about = f"Version {struct.format_version}{'' if issubclass(struct, RunEvent) else ', with no key'}. {about}"
    return f"### `{struct.__name__}`\n\n{about}\n\n" + "\n".join(f"- {line}" for line in lines if line)


def _type(annotation: Any) -> str:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return next((name for array, name in _ARRAYS if annotation == array), None) or _type(arguments[0])
    if origin in (Union, UnionType):
        [other] = [each for each in arguments if each is not NoneType]
        return f"{_type(other)}?"
    if origin is Literal:
        return f"string ({', '.join(f'`{value}`' for value in arguments)})"
    if origin is list:
        return f"{_type(arguments[0])}[]"
    if origin is dict:
        return f"map of {_type(arguments[1])}"
    return _NAMES.get(annotation) or f"[{annotation.__name__}](#{annotation.__name__.lower()})"

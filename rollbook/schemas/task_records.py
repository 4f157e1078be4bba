"""What any producer may write to the tasks topic: a `Task` event, or a row as plain JSON with its `run`."""

from contextlib import suppress
from typing import Any

import msgspec

from rollbook.schemas import codec
from rollbook.schemas.errors import InputError, UnreadableRecord
from rollbook.schemas.events import Task
from rollbook.schemas.identity import checked_name
from rollbook.schemas.json_text import MAX_NESTING, MAX_ROW_BYTES, json_field, parse_json
from rollbook.schemas.rows import checked_row, number_as_text, task_of
from rollbook.schemas.shapes import Shapes
from rollbook.schemas.text import decode_text
from rollbook.schemas.topics import Position

_JSON_FIELDS = {"prompt": "messages_json", "answer": "answer_json", "metadata": "metadata_json", "tools": "tools_json"}


def task_from_row(fields: dict[str, Any], run: str, default_id: str = "") -> Task:
    """Raises InputError with the key and the cause; the caller knows the place."""
    row = Shapes().row({key: parse_json(json_field(key, value)) for key, value in fields.items()})
    row.id = row.id or default_id
    return task_of(row, run)


def task_from_record(value: bytes, position: Position) -> Task:
    run = None
    try:
        if value.startswith(codec.MAGIC):
            return _checked(codec.decode(position.topic, value))
        fields = parse_json(decode_text(value, "the record"))
        if not isinstance(fields, dict) or "run" not in fields:
            raise InputError("a task in JSON must be an object that names its `run`")
        run = checked_name("run", number_as_text(fields.pop("run")))
        json_field("a key", [*fields])
        return task_from_row(fields, run, default_id=f"record-{position.partition}-{position.offset}")
    except InputError as error:
        raise UnreadableRecord(str(error), run) from None


def _checked(task: object) -> Task:
    """Anyone may write Avro to the topic, so a `Task` meets the same rules as a row, and gets the same spelling."""
    assert isinstance(task, Task)
    checked_name("run", task.run)
    fields = {key: getattr(task, key) for key in ("case_id", "timestep", "agent", "split", "samples", "image", "epoch")}
    fields["id"] = task.task_id
    for key, name in _JSON_FIELDS.items():
        if text := getattr(task, name):
            fields[key] = _value_of(key, text, is_routed=task.routed)
    given = fields.get("prompt"), fields.get("tools")
    row = checked_row(fields)
    if given[1] == row.tools and given[0] in (row.prompt, [{"role": "user", "content": row.prompt}]):
        return task
    return task.model_copy(update=task_of(row, task.run).model_dump(include={"messages_json", "tools_json"}))


def _value_of(key: str, text: str, *, is_routed: bool) -> Any:
    # `submit` writes routed tasks by the million, and has looked for repeated keys. msgspec refuses the other faults.
    if is_routed and len(text) <= MAX_ROW_BYTES and text.count("[") + text.count("{") <= MAX_NESTING:
        with suppress(ValueError, msgspec.DecodeError):
            return msgspec.json.decode(text)
    value = parse_json(text)
    # Another system's keys move into `metadata`, one level down.
    for part in value.values() if key == "metadata" and isinstance(value, dict) else [value]:
        json_field(key, part)
    return value

"""What any producer may write to the tasks topic: a `Task` event, or a row as plain JSON with its `run`."""

from contextlib import suppress
from typing import Any

import msgspec

from rollbook.schemas import codec
from rollbook.schemas.errors import InputError, UnreadableRecord
from rollbook.schemas.events import Task
from rollbook.schemas.files.json_text import MAX_NESTING, MAX_ROW_BYTES, json_field, parse_json
from rollbook.schemas.files.text import decode_text
from rollbook.schemas.identity import checked_name
from rollbook.schemas.rows.native import checked_row, number_as_text, task_of
from rollbook.schemas.rows.prompts import messages_in
from rollbook.schemas.rows.shapes import Shapes
from rollbook.schemas.topics import Position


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
    texts = {"prompt": task.messages_json, "answer": task.answer_json or "null", "metadata": task.metadata_json}
    texts["tools"] = task.tools_json or "null"
    if task.workspace_json is not None:
        texts["workspace"] = task.workspace_json or "null"
    given = {key: _value_of(key, text, is_routed=task.routed) for key, text in texts.items()}
    row = checked_row(fields | given)
    is_as_spelt = {
        "messages_json": given["prompt"] == messages_in(row.prompt),
        "answer_json": task.answer_json != "",
        "metadata_json": given["metadata"] is not None,
        "tools_json": task.tools_json is None or (row.tools is not None and given["tools"] == row.tools),
        "workspace_json": task.workspace_json is None,  # its order counts too, which only spelling it tells
    }
    respelt = {name for name, is_kept in is_as_spelt.items() if not is_kept}
    return task.model_copy(update=task_of(row, task.run).model_dump(include=respelt)) if respelt else task


def _value_of(key: str, text: str, *, is_routed: bool) -> Any:
    # `submit` writes routed tasks by the million, and has looked for repeated keys. msgspec refuses the other faults.
    if is_routed and len(text) <= MAX_ROW_BYTES and text.count("[") + text.count("{") <= MAX_NESTING:
        with suppress(ValueError, msgspec.DecodeError):
            return msgspec.json.decode(text)
    value = parse_json(text)
    # Another system's keys move a level down into `metadata`, and its tools a level down into `function`.
    json_field(key, value, MAX_NESTING + (key in ("metadata", "tools")))
    return value

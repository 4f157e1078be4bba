"""The native task row, and the `Task` that it becomes."""

import re
from hashlib import sha256
from typing import Annotated, Any, Literal

import msgspec
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from rollbook.schemas.errors import InputError
from rollbook.schemas.events import MAX_SAMPLES, Task
from rollbook.schemas.files.json_text import compact
from rollbook.schemas.files.text import explain
from rollbook.schemas.identity import short_hash
from rollbook.schemas.rows.prompts import messages_in, prompt_of
from rollbook.schemas.rows.tool_lists import tools_of
from rollbook.schemas.rows.workspaces import checked_workspace
from rollbook.schemas.sections.base import Count

MAX_EPOCHS = 10_000
_MAX_LABEL_LENGTH = 1000

Split = Literal["train", "eval"]
_ExactLabel = Annotated[str, msgspec.Meta(min_length=1, max_length=_MAX_LABEL_LENGTH)]

_encode = msgspec.json.Encoder().encode
_spaced = msgspec.json.format


class Row(msgspec.Struct, kw_only=True, omit_defaults=True, forbid_unknown_fields=True, gc=False):
    """Its fields are in the order that a dry run prints."""

    id: _ExactLabel | None = None
    prompt: Any
    case_id: _ExactLabel | None = None
    timestep: Annotated[int, msgspec.Meta(ge=1, lt=2**31)] | None = None
    agent: _ExactLabel | None = None
    answer: Any = None
    split: Split | None = None
    samples: Annotated[int, msgspec.Meta(ge=1, le=MAX_SAMPLES)] | None = None
    metadata: dict[str, Any] | None = None
    image: _ExactLabel | None = None
    tools: Any = None
    workspace: Any = None
    epoch: Annotated[int, msgspec.Meta(ge=0, lt=MAX_EPOCHS)] | None = None


def number_as_text(value: object) -> object:
    """pandas makes floats of a column of whole numbers with a gap. Past 2**53 they have lost digits."""
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return str(int(value))
    return str(value) if isinstance(value, int) and not isinstance(value, bool) else value


_Label = Annotated[str, Field(min_length=1, max_length=_MAX_LABEL_LENGTH), BeforeValidator(number_as_text)]


class _LooseRow(BaseModel):
    """For what does not fit `Row` exactly. It is many times slower, but takes `"5"` for 5, and names every fault."""

    model_config = ConfigDict(extra="forbid")

    id: _Label | None = None
    prompt: Any
    case_id: _Label | None = None
    timestep: Count | None = None
    agent: _Label | None = None
    answer: Any = None
    split: Split | None = None
    samples: Annotated[Count, Field(le=MAX_SAMPLES)] | None = None
    metadata: dict[str, Any] | None = None
    image: _Label | None = None
    tools: Any = None
    workspace: Any = None
    epoch: Annotated[int, Field(ge=0, lt=MAX_EPOCHS)] | None = None


def checked_row(fields: dict[str, Any], prompt_key: str = "prompt", is_foreign: bool = False) -> Row:
    """`fields` is sound JSON data, and is used up. Raises InputError with the key and the cause."""
    if type(fields.get("id")) is int:
        fields["id"] = str(fields["id"])
    try:
        row = msgspec.convert(fields, Row)
    except msgspec.ValidationError:
        row = _coerced(fields)
    if type(prompt := row.prompt) is not str or not prompt or prompt.isspace():
        row.prompt = prompt_of(prompt, prompt_key, is_foreign=is_foreign)
    if (row.case_id is None) != (row.timestep is None):
        raise InputError("case_id and timestep go together: give both or neither")
    if row.tools is not None:
        row.tools = tools_of(row.tools)
    if row.workspace is not None:
        row.workspace = checked_workspace(row.workspace, row.case_id is not None)
    row.metadata, row.epoch = row.metadata or None, row.epoch or None
    return row


def _coerced(fields: dict[str, Any]) -> Row:
    if type(step := fields.get("timestep")) is str and re.match(r"\s*\d+[-./]\d+[-./]\d", step):
        raise InputError(f"timestep: counts a case's pages, and {step!r:.60} is a date; give that as `as_of`")
    try:
        return Row(**vars(_LooseRow.model_validate(fields)))
    except ValidationError as error:
        raise InputError("; ".join(explain(each, Row.__struct_fields__) for each in error.errors()[:5])) from None


def task_of(row: Row, run: str, **routing: Any) -> Task:
    return Task(
        run=run,
        task_id=row.id or "",
        messages_json=_encode(messages_in(row.prompt)).decode(),
        agent=row.agent,
        samples=row.samples,
        case_id=row.case_id,
        timestep=row.timestep,
        split=row.split,
        answer_json=None if row.answer is None else compact(row.answer),
        metadata_json=compact(row.metadata) if row.metadata else "{}",
        image=row.image,
        epoch=row.epoch or 0,
        tools_json=None if row.tools is None else compact(row.tools),
        workspace_json=None if row.workspace is None else compact(row.workspace),
        routed=bool(routing),
        **routing,
    )


def task_fingerprint(task: Task) -> str:
    """What is asked, whatever its run, id, epoch or agent."""
    parts = task.messages_json, task.case_id, task.timestep, task.answer_json
    if task.workspace_json is not None:
        return short_hash(*parts, task.tools_json, task.workspace_json)
    return short_hash(*parts) if task.tools_json is None else short_hash(*parts, task.tools_json)


def row_fingerprint(row: Row) -> str:
    """The same as its task's, but quicker: msgspec spells ASCII text and whole numbers as `json` does."""
    prompt, answer = row.prompt, row.answer
    messages = _encode([{"role": "user", "content": prompt}] if type(prompt) is str else prompt).decode()
    if answer is not None:
        answer = _encode(answer).decode() if type(answer) in (str, int) else compact(answer)
    parts = messages, row.case_id, row.timestep, answer
    if row.workspace is not None:
        return short_hash(*parts, None if row.tools is None else compact(row.tools), compact(row.workspace))
    if row.tools is not None:
        return short_hash(*parts, compact(row.tools))
    if messages.isascii() and (spelt := _spaced(_encode(parts), indent=0)).isascii() and 0x7F not in spelt:
        return sha256(spelt).hexdigest()[:16]
    return short_hash(*parts)

"""The native task row, as a file or a foreign producer gives it, and the `Task` that it becomes."""

import json
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, field_validator, model_validator

from rollbook.schemas import codec
from rollbook.schemas.config import Count
from rollbook.schemas.errors import InputError, UnreadableRecord
from rollbook.schemas.events import MAX_SAMPLES, Task
from rollbook.schemas.identity import checked_name, short_hash
from rollbook.schemas.json_text import json_field, parse_json
from rollbook.schemas.text import decode_text, explain
from rollbook.schemas.topics import Position


def _number_as_text(value: object) -> object:
    return str(value) if isinstance(value, int) and not isinstance(value, bool) else value


Label = Annotated[str, Field(min_length=1, max_length=1000), BeforeValidator(_number_as_text)]


class Message(BaseModel):
    model_config = ConfigDict(extra="forbid")

    role: Literal["system", "user", "assistant"]
    content: str


class TaskRow(BaseModel):
    model_config = ConfigDict(extra="forbid")

    prompt: list[Message]
    id: Label | None = None
    case_id: Label | None = None
    timestep: Count | None = None
    agent: Label | None = None
    answer: Any = None
    split: Literal["train", "eval"] | None = None
    samples: Annotated[Count, Field(le=MAX_SAMPLES)] | None = None
    metadata: dict[str, Any] | None = None
    image: Label | None = None

    @field_validator("prompt", mode="before")
    @classmethod
    def _text_is_one_user_message(cls, prompt: object) -> object:
        if not isinstance(prompt, str | list):
            raise ValueError(f"should be text or a list of chat messages, not {prompt!r:.60}")
        return [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt

    @field_validator("prompt")
    @classmethod
    def _asks_something(cls, prompt: list[Message]) -> list[Message]:
        if not any(message.content.strip() for message in prompt):
            raise ValueError("is empty")
        if prompt[-1].role != "user":
            raise ValueError("must end with a user message")
        return prompt

    @model_validator(mode="after")
    def _case_has_timestep(self) -> Self:
        if (self.case_id is None) != (self.timestep is None):
            raise ValueError("case_id and timestep go together: give both or neither")
        return self


def task_from_row(fields: object, run: str, default_id: str = "") -> Task:
    """Raises InputError with the key and the cause; the caller knows the place."""
    try:
        row = TaskRow.model_validate(fields)
    except ValidationError as error:
        keys = [*TaskRow.model_fields, *Message.model_fields]
        raise InputError("; ".join(explain(problem, keys) for problem in error.errors()[:5])) from None
    return Task(
        run=run,
        task_id=row.id or default_id,
        messages_json=json_field("prompt", [message.model_dump() for message in row.prompt]),
        agent=row.agent,
        samples=row.samples,
        case_id=row.case_id,
        timestep=row.timestep,
        split=row.split,
        answer_json=None if row.answer is None else json_field("answer", row.answer),
        metadata_json=json_field("metadata", row.metadata or {}),
        routed=False,
        image=row.image,
    )


def row_from_task(task: Task) -> dict[str, Any]:
    messages = json.loads(task.messages_json)
    row = {
        "id": task.task_id,
        "prompt": messages[0]["content"] if len(messages) == 1 else messages,
        "case_id": task.case_id,
        "timestep": task.timestep,
        "agent": task.agent,
        "answer": json.loads(task.answer_json or "null"),
        "split": task.split,
        "samples": task.samples,
        "metadata": json.loads(task.metadata_json) or None,
        "image": task.image,
    }
    return {key: value for key, value in row.items() if value is not None}


def task_fingerprint(task: Task) -> str:
    """What is asked, whatever its run, id or agent."""
    return short_hash(task.messages_json, task.case_id, task.timestep, task.answer_json)


def task_from_record(value: bytes, position: Position) -> Task:
    """A record of the tasks topic: a `Task` event, or a native row as plain JSON with its `run`."""
    run = None
    try:
        if value.startswith(codec.MAGIC):
            return _checked(codec.decode(position.topic, value))
        fields = parse_json(decode_text(value, "the record"))
        if not isinstance(fields, dict) or "run" not in fields:
            raise InputError("a task in JSON must be an object that names its `run`")
        run = checked_name("run", _number_as_text(fields.pop("run")))
        return task_from_row(fields, run, default_id=f"record-{position.partition}-{position.offset}")
    except InputError as error:
        raise UnreadableRecord(str(error), run) from None


def _checked(task: object) -> Task:
    """Anyone may write Avro to the topic, so a `Task` meets the same rules as a row."""
    assert isinstance(task, Task)
    fields = task.model_dump(include={"case_id", "timestep", "agent", "split", "samples", "image"})
    fields |= {"id": task.task_id, "prompt": parse_json(task.messages_json)}
    fields |= {"answer": parse_json(task.answer_json or "null"), "metadata": parse_json(task.metadata_json)}
    task_from_row(fields, checked_name("run", task.run))
    return task

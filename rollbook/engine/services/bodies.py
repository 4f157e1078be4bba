"""A task and its episode as a resources server reads them, in the shapes of OpenAI's Responses API. No I/O."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from rollbook.engine.gateway.conversation import Answer, Call, Message, ToolSchema
from rollbook.engine.pinning.task_claims import messages_of
from rollbook.schemas.events import Task
from rollbook.schemas.rows.tool_servers import name_of

Json = dict[str, Any]

_PARAMETERS = "responses_create_params"
_ANSWER_KEYS = ("expected_answer", "ground_truth", "answer")


def row_of(task: Task, roster: Sequence[ToolSchema]) -> Json:
    """The task as a NeMo Gym row, whichever format it came in."""
    row: Json = json.loads(task.metadata_json)
    answer = json.loads(task.answer_json or "null")
    if answer is not None and not any(row.get(key) == answer for key in _ANSWER_KEYS):
        row[_ANSWER_KEYS[0]] = answer
    described = [tool for tool in json.loads(task.tools_json or "[]") if isinstance(tool, dict)]
    strict = {name_of(tool) for tool in described if tool["function"].get("strict")}
    rebuilt = {
        "input": [item for place, message in enumerate(messages_of(task)) for item in _input(message, place)],
        "tools": [{"type": "function", **tool["function"], "strict": name_of(tool) in strict} for tool in roster],
    }
    rest = row.get(_PARAMETERS)
    return row | {_PARAMETERS: (rest if isinstance(rest, dict) else {}) | rebuilt}


def response_of(row: Json, model: str, turns: Sequence[Answer | Message], reply: str) -> Json:
    """`turns` are the model's answers and the tools' results. `reply` is what the agent gave to be graded."""
    answers = [turn for turn in turns if isinstance(turn, Answer)]
    last, parameters = answers[-1], row[_PARAMETERS]
    output = list(_output(turns))
    if reply and reply.strip() != last.message.content.strip():
        output.append(_text("msg_reply", reply, "completed"))
    read, written = sum(each.prompt_tokens for each in answers), sum(each.sampled_tokens for each in answers)
    return {
        "id": f"resp_{last.id}",
        "object": "response",
        "created_at": 0,  # so that one episode always makes the same request
        "model": model,
        "status": _status(last),
        "incomplete_details": {"reason": "max_output_tokens"} if last.finish_reason == "length" else None,
        "output": output,
        "parallel_tool_calls": parameters.get("parallel_tool_calls") is not False,
        "tool_choice": "auto",
        "tools": parameters["tools"],
        "usage": {
            "input_tokens": read,
            "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
            "output_tokens": written,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": read + written,
        },
    }


def _input(message: Message, place: int) -> Iterator[Json]:
    if message.role == "tool":
        yield _result(message)
        return
    if message.reasoning:
        yield _thought(f"rs_{place}", message.reasoning)
    if message.content or not message.calls:
        yield {"type": "message", "role": message.role, "content": message.content}
    yield from map(_call, message.calls)


def _output(turns: Sequence[Answer | Message]) -> Iterator[Json]:
    """A malformed call is only text here, so what the model was told of it answers nothing, and is left out."""
    called: set[str] = set()
    for turn in turns:
        if isinstance(turn, Message):
            yield from [_result(turn)] if turn.call_id in called else ()
            continue
        said = turn.message
        if said.reasoning:
            yield _thought(f"rs_{turn.id}", said.reasoning)
        if said.content or not said.calls:
            yield _text(f"msg_{turn.id}", said.content, _status(turn))
        yield from map(_call, said.calls)
        called.update(call.id for call in said.calls)


def _status(answer: Answer) -> str:
    return "incomplete" if answer.finish_reason == "length" else "completed"


def _text(item_id: str, text: str, status: str) -> Json:
    content = [{"type": "output_text", "text": text, "annotations": []}]
    return {"type": "message", "id": item_id, "role": "assistant", "status": status, "content": content}


def _thought(item_id: str, text: str) -> Json:
    return {"type": "reasoning", "id": item_id, "summary": [{"type": "summary_text", "text": text}]}


def _call(call: Call) -> Json:
    arguments = json.dumps(call.arguments, ensure_ascii=False)
    return {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": arguments}


def _result(message: Message) -> Json:
    return {"type": "function_call_output", "call_id": message.call_id, "output": message.content}

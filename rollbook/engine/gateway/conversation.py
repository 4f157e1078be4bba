"""A conversation as the gateway takes it, whichever dialect or agent it came from."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

Role = Literal["system", "user", "assistant", "tool"]
ToolSchema = dict[str, Any]


def function_tool(name: str, description: str, parameters: dict[str, Any]) -> ToolSchema:
    return {"type": "function", "function": {"name": name, "description": description, "parameters": parameters}}


@dataclass(frozen=True, slots=True)
class Call:
    name: str
    arguments: dict[str, Any]
    id: str = ""
    fault: str | None = None  # why what the model wrote is no call


@dataclass(frozen=True, slots=True)
class Message:
    role: Role
    content: str = ""
    reasoning: str = ""
    calls: tuple[Call, ...] = ()
    call_id: str = ""  # of the call that a tool message answers
    failed: bool = False  # whether the agent says that this call failed


def with_system_prompt(prompt: str | None, task: list[Message]) -> list[Message]:
    if not prompt:
        return [*task]
    own = [message.content for message in task[:1] if message.role == "system"]
    return [Message("system", "\n\n".join(filter(None, [prompt, *own]))), *task[len(own) :]]


def as_chat(message: Message) -> dict[str, Any]:
    """In the shape of OpenAI's Chat Completions."""
    calls = [
        {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": json.dumps(call.arguments)}}
        for call in message.calls
    ]
    more = {"reasoning_content": message.reasoning, "tool_calls": calls, "tool_call_id": message.call_id}
    return {"role": message.role, "content": message.content, **{key: value for key, value in more.items() if value}}


def from_chat(chat: Sequence[Mapping[str, Any]]) -> list[Message]:
    """A task's messages. A call without an id gets one, and a result without one answers the first open call."""
    messages: list[Message] = []
    unanswered: list[str] = []
    for place, entry in enumerate(chat):
        calls = tuple(
            Call(call["function"]["name"], json.loads(call["function"]["arguments"]), call.get("id") or f"c{place}_{n}")
            for n, call in enumerate(entry.get("tool_calls") or ())
        )
        call_id = ""
        if entry["role"] == "tool":
            call_id = entry.get("tool_call_id") or next(iter(unanswered), f"c{place}")
            unanswered = [each for each in unanswered if each != call_id]
        elif entry["role"] == "assistant":
            unanswered = [call.id for call in calls]
        messages.append(Message(entry["role"], entry["content"], entry.get("reasoning_content") or "", calls, call_id))
    return messages


@dataclass(frozen=True, slots=True)
class Question:
    messages: Sequence[Message]
    tools: Sequence[ToolSchema] = ()
    stops: tuple[str, ...] = ()
    asked: Mapping[str, Any] = field(default_factory=dict)  # sampling settings, as JSON values: recorded, not obeyed


@dataclass(frozen=True, slots=True)
class Answer:
    id: str  # letters and digits; the same for a retry
    message: Message  # its calls are the well-formed ones; a malformed call stays in its content, as written
    attempts: tuple[Call, ...]  # every call, malformed ones too, in order
    finish_reason: Literal["stop", "stop_sequence", "length"]
    stop: str | None  # the question's stop string that ended it, which is cut from the content
    prompt_tokens: int
    sampled_tokens: int


class Refusal(Exception):
    """A question that gets no answer. Asking it again will not help, unless the cause is `model_error`."""

    def __init__(self, cause: Literal["invalid", "context_full", "max_turns", "model_error"], message: str) -> None:
        super().__init__(message)
        self.cause = cause


class Chat(Protocol):
    """One episode's way to the model."""

    model_name: str
    context_window: int

    async def chat(self, question: Question) -> Answer:
        """Raises Refusal. The same question again gets the same answer, and cancelling does not stop its sampling."""

    async def count_tokens(self, question: Question) -> int:
        """Of the prompt that `chat` would sample from. Raises Refusal."""

    def note_refusal(self, message: str) -> None:
        """A request for a completion was too malformed to become a question."""

"""Anthropic Messages."""

from itertools import groupby

from rollbook.engine.dialects import fields
from rollbook.engine.dialects.base import Exchange
from rollbook.engine.dialects.errors import ApiError
from rollbook.engine.dialects.fields import each, optional, required, unsupported
from rollbook.engine.dialects.transcript import Transcript
from rollbook.engine.dialects.wire import Json, encode, event
from rollbook.engine.gateway.conversation import Answer, Call, Message, Question, ToolSchema

_ERROR_TYPES = {401: "authentication_error", 404: "not_found_error", 413: "request_too_large"}
# Anthropic's tool runner asks for a thread by default. On this code it sends the whole conversation instead.
_THREAD_UNSUPPORTED = "thread_unsupported_request"
_REFUSED = {
    "mcp_servers": "the gateway runs no tools",
    "container": "the gateway runs no tools",
    "compaction": "the gateway does not rewrite a conversation",
}


class Messages(Exchange):
    keep_alive = event({"type": "ping"})

    def read(self) -> Question:
        body = self.body
        fields.refuse_fields(body, _REFUSED)
        if body.get("thread") is not None:
            raise ApiError(
                "is not supported: send the whole conversation in `messages`", "thread", code=_THREAD_UNSUPPORTED
            )
        self.wants_a_turn = body.get("max_tokens") != 0
        system = fields.text_of(body, "system")
        transcript = Transcript([Message("system", system)] if system else [])
        for said in each(body, "messages", _messages):
            for message in said:
                transcript.add(message)
        return fields.question_of(body, "messages", transcript.finish(), each(body, "tools", _tool))

    def reply(self, answer: Answer) -> Json:
        said = answer.message
        content: list[Json] = []
        if said.reasoning:
            content.append({"type": "thinking", "thinking": said.reasoning, "signature": fields.SIGNATURE})
        if said.content or (self.wants_a_turn and not said.calls):
            content.append({"type": "text", "text": said.content})
        content += [{"type": "tool_use", "id": c.id, "name": c.name, "input": c.arguments} for c in said.calls]
        if answer.finish_reason == "length":
            reason = "max_tokens"
        elif said.calls:
            reason = "tool_use"
        else:
            reason = "stop_sequence" if answer.finish_reason == "stop_sequence" else "end_turn"
        return {
            "id": f"msg_{answer.id}",
            "type": "message",
            "role": "assistant",
            "model": self.model,
            "content": content,
            "stop_reason": reason,
            "stop_sequence": answer.stop if reason == "stop_sequence" else None,
            "usage": {
                "input_tokens": answer.prompt_tokens,
                "output_tokens": answer.sampled_tokens,
                "cache_creation_input_tokens": 0,
                "cache_read_input_tokens": 0,
            },
        }

    def stream(self, reply: Json) -> bytes:
        ending = {key: reply[key] for key in ("stop_reason", "stop_sequence")}
        start = {**reply, **dict.fromkeys(ending), "content": [], "usage": {**reply["usage"], "output_tokens": 0}}
        events: list[Json] = [{"type": "message_start", "message": start}]
        for index, block in enumerate(reply["content"]):
            empty, deltas = _in_deltas(block)
            events.append({"type": "content_block_start", "index": index, "content_block": {**block, **empty}})
            events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
            events.append({"type": "content_block_stop", "index": index})
        events += [{"type": "message_delta", "delta": ending, "usage": reply["usage"]}, {"type": "message_stop"}]
        return b"".join(map(event, events))

    @staticmethod
    def error(error: ApiError) -> Json:
        kind = "api_error" if error.status >= 500 else _ERROR_TYPES.get(error.status, "invalid_request_error")
        details = {"details": {"error_code": error.code}} if error.code == _THREAD_UNSUPPORTED else {}
        return {"type": "error", "error": {"type": kind, "message": str(error), **details}}


def _in_deltas(block: Json) -> tuple[Json, list[Json]]:
    """The fields that are empty at a block's start, and the deltas that fill them."""
    if block["type"] == "tool_use":
        return {"input": {}}, [{"type": "input_json_delta", "partial_json": encode(block["input"]).decode()}]
    keys = ["text"] if block["type"] == "text" else ["thinking", "signature"]
    return dict.fromkeys(keys, ""), [{"type": f"{key}_delta", key: block[key]} for key in keys]


def _messages(entry: Json) -> list[Message]:
    role, content = fields.role_of(entry), entry.get("content")
    if entry.get("tool_calls"):
        raise ApiError("belongs to Chat Completions; use tool_use blocks", "tool_calls")
    if role == "assistant":
        return [_turn(entry)]
    if role == "system" and not content and entry.get("output_config"):  # it holds settings, and nothing for the model
        return []
    if role == "system" or not content or isinstance(content, str):
        return [Message(role, fields.content_of(entry))]
    messages: list[Message] = []
    for of_role, group in groupby(fields.parts_of(entry, "content", _user_block), lambda block: block.role):
        blocks = list(group)
        messages += blocks if of_role == "tool" else [Message("user", fields.joined(b.content for b in blocks))]
    return messages


def _user_block(block: Json) -> Message:
    if block.get("type") != "tool_result":
        return Message("user", fields.part_text(block))
    call_id = required(block, "tool_use_id", str)
    failed = optional(block, "is_error", bool) or block.get("status") == "failed"
    return Message("tool", fields.text_of(block, "content"), call_id=call_id, failed=failed)


def _turn(entry: Json) -> Message:
    texts: list[str] = []
    thoughts: list[str] = []
    calls: list[Call] = []

    def read(block: Json) -> None:
        if block.get("type") == "tool_use":
            calls.append(fields.call_of(block, "input", required(block, "id", str)))
        elif block.get("type") == "thinking":
            thoughts.append(fields.thinking_of(block))
        else:
            texts.append(fields.part_text(block))

    fields.parts_of(entry, "content", read)
    return Message("assistant", "".join(texts), "".join(thoughts), tuple(calls))


def _tool(entry: Json) -> ToolSchema:
    kind = optional(entry, "type", str) or "custom"
    if kind != "custom":
        raise unsupported(kind, "tools")
    tool = fields.tool_of(entry, "input_schema")
    if examples := optional(entry, "input_examples", list):  # meant for the model, and JSON Schema has a place for them
        tool["function"]["parameters"]["examples"] = examples
    return tool

"""OpenAI Chat Completions."""

from rollbook.engine.dialects import fields
from rollbook.engine.dialects.base import Exchange
from rollbook.engine.dialects.fields import each, inside, optional, required, thinking_of, unsupported
from rollbook.engine.dialects.wire import Json, encode, event
from rollbook.engine.gateway.conversation import Answer, Call, Message, Question

_REFUSED = {
    "audio": "the model writes only text",
    "web_search_options": "the gateway runs no tools",
    "functions": "use `tools`",
    "documents": "put their text in a message",
    "chat_template": "the model's own template is used",
}
_REFUSED_IN_A_TURN = {"audio": "the model reads only text", "function_call": "use `tool_calls`"}


class ChatCompletions(Exchange):
    def read(self) -> Question:
        body = self.body
        fields.refuse_fields(body, _REFUSED)
        for modality in optional(body, "modalities", list):
            if modality != "text":
                raise unsupported(str(modality), "replies", "modalities")
        self._with_usage = bool(optional(body, "stream_options", dict).get("include_usage"))
        messages = each(body, "messages", _message)
        return fields.question_of(body, "messages", messages, each(body, "tools", fields.openai_tool))

    def reply(self, answer: Answer) -> Json:
        said = answer.message
        content = said.content or (None if said.calls else "")
        message: Json = {"role": "assistant", "content": content, "refusal": None}
        if said.reasoning:
            message["reasoning_content"] = said.reasoning
        if said.calls:
            message["tool_calls"] = [
                {
                    "id": call.id,
                    "type": "function",
                    "function": {"name": call.name, "arguments": encode(call.arguments).decode()},
                }
                for call in said.calls
            ]
        finish = "length" if answer.finish_reason == "length" else "tool_calls" if said.calls else "stop"
        return {
            "id": f"chatcmpl-{answer.id}",
            "object": "chat.completion",
            "created": self.episode.created,
            "model": self.model,
            "choices": [{"index": 0, "message": message, "logprobs": None, "finish_reason": finish}],
            "usage": {
                "prompt_tokens": answer.prompt_tokens,
                "completion_tokens": answer.sampled_tokens,
                "total_tokens": answer.prompt_tokens + answer.sampled_tokens,
            },
        }

    def stream(self, reply: Json) -> bytes:
        [choice] = reply["choices"]
        message = choice["message"]
        # One kind of thing a chunk, since agents take the order of arrival for the order of the turn.
        deltas: list[Json] = [{"role": "assistant", "content": None if message["content"] is None else ""}]
        deltas += [{key: message[key]} for key in ("reasoning_content", "content") if message.get(key)]
        deltas += [{"tool_calls": [{"index": n, **call}]} for n, call in enumerate(message.get("tool_calls", ()))]
        choices = [{"index": 0, "delta": delta, "finish_reason": None} for delta in deltas]
        choices.append({"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]})
        head = {**reply, "object": "chat.completion.chunk", "usage": None}
        chunks = [{**head, "choices": [choice]} for choice in choices]
        if self._with_usage:
            chunks.append({**head, "choices": [], "usage": reply["usage"]})
        return b"".join([*map(event, chunks), b"data: [DONE]\n\n"])


def _message(entry: Json) -> Message:
    if entry.get("role") == "tool":
        return Message("tool", fields.text_of(entry, "content"), call_id=required(entry, "tool_call_id", str))
    role = fields.role_of(entry)
    if entry.get("images"):
        raise unsupported("image", "parts", "images")
    return _turn(entry) if role == "assistant" else Message(role, fields.content_of(entry))


def _turn(entry: Json) -> Message:
    fields.refuse_fields(entry, _REFUSED_IN_A_TURN)
    thoughts: list[str] = []

    def read(part: Json) -> str:
        if part.get("type") != "thinking":
            return fields.part_text(part)
        thoughts.append(thinking_of(part))
        return ""

    content = "".join(fields.parts_of(entry, "content", read)) or optional(entry, "refusal", str)
    # Proxies send the same reasoning in several spellings at once. The lists are read anyway, for what they may hide.
    details = each(entry, "reasoning_details", _reasoning_detail) if "reasoning_details" in entry else ()
    blocks = each(entry, "thinking_blocks", thinking_of) if "thinking_blocks" in entry else ()
    reasoning = (
        optional(entry, "reasoning_content", str)
        or optional(entry, "reasoning", str)
        or optional(entry, "reasoning_text", str)
        or optional(entry, "thinking", str)
        or "".join(thoughts or blocks or details)
    )
    return Message("assistant", content, reasoning, tuple(each(entry, "tool_calls", _call)))


def _reasoning_detail(detail: Json) -> str:
    kind = required(detail, "type", str)
    if kind not in ("reasoning.text", "reasoning.summary"):
        raise unsupported(kind, "parts")
    return optional(detail, kind.removeprefix("reasoning."), str)


def _call(entry: Json) -> Call:
    kind = optional(entry, "type", str) or "function"
    if kind != "function":
        raise unsupported(kind, "tool calls")
    call_id = required(entry, "id", str)
    return inside(entry, "function", lambda function: fields.call_of(function, "arguments", call_id))

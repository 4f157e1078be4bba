"""A row's prompt in one spelling, whether it came as text, chat messages or items of OpenAI's Responses API."""

import json
from typing import Any

from rollbook.schemas.errors import InputError, did_you_mean
from rollbook.schemas.files.json_text import json_field, parse_json

Message = dict[str, Any]
Prompt = str | list[Message]  # text is a lone user message

NO_PICTURES = "holds an image or another file, and only text can be sampled"

_ROLES = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant", "tool": "tool"}
_KEYS = ("role", "content", "reasoning_content", "tool_calls", "tool_call_id", "name", "type")
_TEXT_PARTS = {"text": "text", "input_text": "text", "output_text": "text", "refusal": "refusal"}


def prompt_of(given: object, key: str = "prompt", *, is_foreign: bool = False) -> Prompt:
    """Raises InputError with the key and the cause. Other systems' messages may have keys that mean nothing here."""
    if isinstance(given, str):
        if not given or given.isspace():
            raise InputError(f"{key}: is empty")
        return given
    if not isinstance(given, list):
        advice = '. Save a DataFrame with orient="records"' if isinstance(given, dict) and "0" in given else ""
        raise InputError(f"{key}: should be text or a list of chat messages, not {given!r:.60}{advice}")
    messages: list[Message] = []
    for index, item in enumerate(given):
        is_pair = type(item) is dict and len(item) == 2 and type(item.get("content")) is str
        if is_pair and (role := item.get("role")) in ("user", "system"):  # as nearly all are
            messages.append({"role": role, "content": item["content"]})
            continue
        try:
            _add(messages, item, is_foreign)
        except InputError as error:
            raise InputError(f"{key}.{index}{error}") from None
    for message in messages:
        if message["content"] and not message["content"].isspace():
            break
    else:
        raise InputError(f"{key}: is empty")
    if (last := messages[-1]["role"]) not in ("user", "tool"):
        raise InputError(f"{key}: must end with a user message or a tool's result, not with the {last}'s")
    return messages if len(messages) > 1 else messages[0]["content"]


def messages_in(prompt: Prompt) -> list[Message]:
    return [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt


def _add(messages: list[Message], item: object, is_foreign: bool) -> None:
    """Its errors begin with the rest of the key."""
    if not isinstance(item, dict):
        raise InputError(f": should be keys with values, not {item!r:.60}")
    match item.get("type"):
        case None | "message":
            _add_message(messages, item, is_foreign)
        case "function_call":
            _add_call(messages, item.get("call_id"), item)
        case "function_call_output":
            _add_result(messages, _text(item.get("output"), ".output"), item.get("call_id"))
        case "reasoning":
            parts = item.get("content") or item.get("summary")
            if thought := _text(parts or "", ".summary"):
                _add_message(messages, {"role": "assistant", "content": "", "reasoning_content": thought}, is_foreign)
        case "input_image" | "input_file" | "input_audio":
            raise InputError(f": {NO_PICTURES}")
        case other:
            raise InputError(f".type: should be a message, a function's call or its output, not {other!r:.60}")


def _add_message(messages: list[Message], item: dict[str, Any], is_foreign: bool) -> None:
    if item.get("images") or item.get("image"):
        raise InputError(f": {NO_PICTURES}")
    if not is_foreign and (unknown := [key for key in item if key not in _KEYS]):
        raise InputError(f".{unknown[0]}: unknown key{did_you_mean(unknown[0], _KEYS)}")
    if (role := _ROLES.get(str(item.get("role")).lower())) is None:
        raise InputError(f".role: should be one of {', '.join(map(repr, _ROLES))}, not {item.get('role')!r:.60}")
    calls = item.get("tool_calls") or []
    content = "" if calls and item.get("content") is None else _text(item.get("content"), ".content")
    if not isinstance(calls, list) or (calls and role != "assistant"):
        raise InputError(".tool_calls: should be a list of calls, in the assistant's message")
    if role == "tool":
        return _add_result(messages, content, item.get("tool_call_id"))
    if role == "assistant" and messages and _is_only_thought(messages[-1]):
        messages[-1]["content"] = content
    else:
        messages.append({"role": role, "content": content})
    if role == "assistant" and item.get("reasoning_content"):
        thoughts = messages[-1].get("reasoning_content"), _text(item["reasoning_content"], ".reasoning_content")
        messages[-1] |= {"reasoning_content": "\n".join(filter(None, thoughts))} if any(thoughts) else {}
    for call in calls:
        if not isinstance(call, dict) or not isinstance(function := call.get("function", call), dict):
            raise InputError(f".tool_calls: should hold calls, not {call!r:.60}")
        _add_call(messages, call.get("id"), function)


def _is_only_thought(message: Message) -> bool:
    return "reasoning_content" in message and not message["content"] and "tool_calls" not in message


def _add_call(messages: list[Message], call_id: object, function: dict[str, Any]) -> None:
    name, arguments = function.get("name"), function.get("arguments") or {}
    if not isinstance(name, str) or not name:
        raise InputError(f".name: should be the name of a tool, not {name!r:.60}")
    try:
        arguments = parse_json(arguments) if isinstance(arguments, str) else arguments
        json_field("it", arguments)
    except InputError as error:
        raise InputError(f".arguments: {error}") from None
    if not isinstance(arguments, dict):
        raise InputError(f".arguments: should be a JSON object, not {arguments!r:.60}")
    if not messages or messages[-1]["role"] != "assistant":
        messages.append({"role": "assistant", "content": ""})
    calls = messages[-1].setdefault("tool_calls", [])
    call_id = str(call_id or f"call_{len(messages)}_{len(calls)}")
    calls.append({"id": call_id, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}})


def _add_result(messages: list[Message], content: str, call_id: object) -> None:
    if not messages or messages[-1]["role"] not in ("assistant", "tool"):
        raise InputError(": is a tool's result, which must follow the assistant's call")
    messages.append({"role": "tool", "content": content} | ({"tool_call_id": str(call_id)} if call_id else {}))


def _text(content: object, key: str) -> str:
    if isinstance(content, str):
        return content
    if not isinstance(content, list):
        raise InputError(f"{key}: " + ("is required" if content is None else f"should be text, not {content!r:.60}"))
    return "\n".join(_part(part, f"{key}.{index}") for index, part in enumerate(content))


def _part(part: object, key: str) -> str:
    if isinstance(part, str):
        return part
    if isinstance(part, dict):
        kind = str(part.get("type") or "text")
        if isinstance(text := part.get(_TEXT_PARTS.get(kind, "text")), str) and kind.endswith(("text", "refusal")):
            return text
        if any(word in name for word in ("image", "audio", "video", "file") for name in (kind, *part)):
            raise InputError(f"{key}: {NO_PICTURES}")
    raise InputError(f"{key}: should be a part with text, not {part!r:.60}")

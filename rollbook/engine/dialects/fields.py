"""Reading what the dialects have in common. Null counts as absent, and every error names its place."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

from rollbook.engine.dialects.errors import ApiError
from rollbook.engine.dialects.wire import Json, decode, encode
from rollbook.engine.gateway.conversation import Call, Message, Question, Role, ToolSchema, function_tool

T = TypeVar("T")

MAX_LIST = 20_000
MAX_STOPS = 16
MAX_STOP_CHARACTERS = 256
MAX_SETTING_BYTES = 256
SIGNATURE = "rollbook"  # proves nothing, but agents turn a thinking block that has none into plain text

_KINDS = {str: "a string", list: "a list", dict: "an object", bool: "true or false"}
_ROLES: dict[str, Role] = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant"}
_TEXT_TYPES = ("text", "input_text", "output_text")
_NUMBERS = {
    *("temperature", "top_p", "top_k", "min_p", "seed", "top_logprobs"),
    *("max_tokens", "max_completion_tokens", "max_output_tokens", "min_tokens", "max_tool_calls"),
    *("frequency_penalty", "presence_penalty", "repetition_penalty", "length_penalty"),
}
_SETTINGS = _NUMBERS | {
    *("logit_bias", "logprobs", "stop_token_ids", "ignore_eos", "best_of", "verbosity"),
    *("tool_choice", "parallel_tool_calls", "response_format", "text", "output_config", "output_format"),
    *("structured_outputs", "guided_json", "guided_regex", "guided_choice", "guided_grammar"),
    *("reasoning", "reasoning_effort", "thinking", "enable_thinking", "chat_template_kwargs"),
    *("truncation", "context_management"),
}


def optional(entry: Json, key: str, kind: type[T]) -> T:
    """The field, or the empty value of its kind."""
    value = entry.get(key)
    if isinstance(value, kind):
        return value
    if value is None:
        return kind()
    raise ApiError(f"must be {_KINDS[kind]}", key)


def required(entry: Json, key: str, kind: type[T]) -> T:
    value = entry.get(key)
    if isinstance(value, kind):
        return value
    raise ApiError("is required" if value is None else f"must be {_KINDS[kind]}", key)


def inside(entry: Json, key: str, read: Callable[[Json], T]) -> T:
    inner = required(entry, key, dict)
    try:
        return read(inner)
    except ApiError as error:
        error.place = (key, *error.place)
        raise


def each(entry: Json, key: str, read: Callable[[Json], T]) -> list[T]:
    """Reads every object of a list that may be absent."""
    items = optional(entry, key, list)
    if len(items) > MAX_LIST:
        raise ApiError(f"has more than {MAX_LIST} entries", key)
    results: list[T] = []
    try:
        for item in items:
            if not isinstance(item, dict):
                raise ApiError("must be an object")
            results.append(read(item))
    except ApiError as error:
        error.place = (key, len(results), *error.place)
        raise
    return results


def unsupported(name: str, things: str, *place: str | int) -> ApiError:
    shown = name if name.isidentifier() and len(name) <= 60 else ascii(name[:60])
    reason = f"{shown} {things} are not supported: only plain text and function calls can be kept token-exact"
    return ApiError(reason, *place, code="unsupported_value")


def refuse_fields(entry: Json, reasons: Mapping[str, str]) -> None:
    for key, reason in reasons.items():
        if entry.get(key) or entry.get(key) == {}:  # an empty object turns a feature on, with its defaults
            raise ApiError(f"is not supported: {reason}", key, code="unsupported_parameter")


def role_of(entry: Json) -> Role:
    name = required(entry, "role", str)
    if name not in _ROLES:
        raise ApiError(f"{name[:60]!a} is not a supported role", "role")
    return _ROLES[name]


def parts_of(entry: Json, key: str, read: Callable[[Json], T]) -> list[T]:
    """Reads content that may be absent, a list of parts, or a string, which stands for one text part."""
    content = entry.get(key)
    if isinstance(content, str):
        return [read({"type": "text", "text": content})]
    if content is not None and not isinstance(content, list):
        raise ApiError("must be a string or a list of parts", key)
    return each(entry, key, read)


def part_text(part: Json) -> str:
    kind = required(part, "type", str)
    if kind in _TEXT_TYPES:
        return required(part, "text", str)
    if kind == "refusal":
        return required(part, "refusal", str)
    raise unsupported(kind, "parts")


def text_of(entry: Json, key: str) -> str:
    content = entry.get(key)
    return content if isinstance(content, str) else joined(parts_of(entry, key, part_text))


def joined(texts: Iterable[str]) -> str:
    """For what the agent wrote. The model's own text was one piece, and is put together with nothing between."""
    return "\n".join(filter(None, texts))


def content_of(entry: Json) -> str:
    if entry.get("content") is None:
        raise ApiError("is required", "content")
    return text_of(entry, "content")


def thinking_of(block: Json) -> str:
    kind = optional(block, "type", str) or "thinking"
    if kind != "thinking":
        raise unsupported(kind, "parts")
    text = required(block, "thinking", str)
    if not text and optional(block, "signature", str) not in ("", SIGNATURE):
        raise unsupported("encrypted", "thinking parts")
    return text


def call_of(entry: Json, key: str, call_id: str) -> Call:
    """Arguments that are no JSON object are kept whole, under one name."""
    name, arguments = required(entry, "name", str), entry.get(key)
    if isinstance(arguments, str):
        try:
            parsed = decode(arguments.encode()) if arguments.strip() else {}
        except ValueError:
            parsed = None
        arguments = parsed if isinstance(parsed, dict) else arguments
    if not isinstance(arguments, dict):
        arguments = {} if arguments is None else {"raw_arguments": arguments}
    return Call(name, arguments, call_id)


def chat_call_of(entry: Json) -> Call:
    """One of a message's `tool_calls`, which an agent wants to have run."""
    call_id = optional(entry, "id", str)
    return inside(entry, "function", lambda function: call_of(function, "arguments", call_id))


def tool_of(entry: Json, schema_key: str = "parameters") -> ToolSchema:
    name = required(entry, "name", str)
    if not name:
        raise ApiError("must not be empty", "name")
    description = optional(entry, "description", str)
    parameters = optional(entry, schema_key, dict) or {"type": "object", "properties": {}}
    return function_tool(name, description, parameters)


def openai_tool(entry: Json) -> ToolSchema:
    """Chat Completions nests the function and Responses does not. Agents mix them up, so both take both."""
    kind = optional(entry, "type", str) or "function"
    if kind != "function":
        raise unsupported(kind, "tools")
    return inside(entry, "function", tool_of) if "function" in entry and "name" not in entry else tool_of(entry)


def question_of(body: Json, key: str, messages: list[Message], tools: list[ToolSchema]) -> Question:
    """`key` is the field that the messages were read from."""
    if not messages or body.get(key) in (None, []):
        raise ApiError("is required, and must not be empty", key)
    if body.get("n") not in (None, 1):
        raise ApiError("must be 1; a task's `samples` gives several episodes", "n", code="unsupported_value")
    return Question(messages, tools, _stops(body, "stop") + _stops(body, "stop_sequences"), _asked(body))


def refuse_prefill(question: Question, body: Json, key: str) -> None:
    if question.messages[-1].role == "assistant":
        reason = "a final assistant message (prefill) is not supported; end with a user message or a tool result"
        raise ApiError(reason, key, len(body[key]) - 1, code="unsupported_value")


def _stops(body: Json, key: str) -> tuple[str, ...]:
    value = body.get(key)
    if value is None:
        return ()
    stops = value if isinstance(value, list) else [value]
    if len(stops) > MAX_STOPS or not all(isinstance(stop, str) and len(stop) <= MAX_STOP_CHARACTERS for stop in stops):
        raise ApiError(f"must be at most {MAX_STOPS} strings of at most {MAX_STOP_CHARACTERS} characters", key)
    return tuple(filter(None, stops))


def _asked(body: Json) -> Json:
    asked: dict[str, Any] = {}
    for key, value in body.items():
        if key in _SETTINGS and value is not None:
            if key in _NUMBERS and type(value) not in (int, float):
                raise ApiError("must be a number", key)
            text = encode(value)
            fits = len(text) <= MAX_SETTING_BYTES
            asked[key] = value if fits else text[:MAX_SETTING_BYTES].decode(errors="ignore") + "..."
    return asked

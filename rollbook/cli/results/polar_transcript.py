"""The messages of a result that Polar delivered, as `show` prints them. Any part of it may be any JSON value."""

import json
from collections.abc import Iterator

from rollbook.pins.polar_reading import Json, list_at, object_at, text_of


def polar_blocks(result: Json) -> Iterator[tuple[str, str]]:
    """Titles and texts."""
    traces = list_at(object_at(result, "trajectory"), "traces")
    for number, trace in enumerate(traces):
        place = f", in trace {number}" if number else ""
        if not isinstance(trace, dict):
            yield f"[malformed trace{place}]", _text(trace)
            continue
        for key, prefix in (("prompt_messages", "prompt: "), ("response_messages", "")):
            messages = trace.get(key)
            for message in messages if isinstance(messages, list) else filter(None, [messages]):
                if isinstance(message, dict):
                    yield from _blocks(message, f"{prefix}{_text(message.get('role'))}", place)
                else:
                    yield f"[{prefix}malformed message{place}]", _text(message)


def _blocks(message: Json, role: str, place: str) -> Iterator[tuple[str, str]]:
    if thought := message.get("reasoning_content"):
        yield f"[{role} thinks{place}]", _text(thought)
    content = message.get("content")
    lines = [text_of(message) or (_text(content) if content else "")]
    for call in list_at(message, "tool_calls"):
        function = object_at(call, "function")
        called = f"{_text(function.get('name'))} {_text(function.get('arguments'))}" if function else _text(call)
        lines.append(f"calls {called}")
    yield f"[{role}{place}]", "\n".join(filter(None, lines))


def _text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)

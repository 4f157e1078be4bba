"""`<search>words</search>`, one in a turn, for models too small to write JSON. Arguments go one to a line."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace

from rollbook.engine.gateway.conversation import Call, Message, ToolSchema
from rollbook.engine.tool_formats.base import Malformed, Parsed, parameters_of
from rollbook.engine.tool_formats.keyed import typed_argument


class Tags:
    def parse(self, text: str, tools: Sequence[ToolSchema]) -> Parsed:
        names = _names_by_tag(tools)
        opening = re.search(f"<({'|'.join(map(re.escape, names))})>", text)
        if opening is None:
            return text, []
        name = names[opening[1]]
        body, closed, rest = text[opening.end() :].partition(f"</{opening[1]}>")
        if not closed:
            return text, [Malformed(f"</{opening[1]}> is missing").as_call(name)]
        keys, parameters = _required(tools, name), parameters_of(tools, name)
        values = body.split("\n", len(keys) - 1) if len(keys) > 1 else [body.strip()]
        arguments = {key: typed_argument(parameters, key, value) for key, value in zip(keys, values, strict=False)}
        return text[: opening.start()] + rest, [Call(name, arguments)]

    def instructions(self, tools: Sequence[ToolSchema]) -> str:
        lines = ["You can use these tools:"]
        for tool in tools:
            tag, keys = _tag(tool["function"]["name"]), _required(tools, tool["function"]["name"])
            lines.append(f"<{tag}>{chr(10).join(keys)}</{tag}> {tool['function'].get('description') or ''}")
        return "\n".join(lines)

    def example(self, tools: Sequence[ToolSchema]) -> Sequence[Message]:
        return _SEARCH_EXAMPLES if "search" in _names_by_tag(tools) else ()

    def stops(self, tools: Sequence[ToolSchema]) -> tuple[str, ...]:
        return tuple(f"</{tag}>" for tag in _names_by_tag(tools))

    def write(self, call: Call) -> str:
        values = "\n".join(map(_as_text, call.arguments.values()))
        return f"<{_tag(call.name)}>{values}</{_tag(call.name)}>"

    def in_order(self, message: Message, tools: Sequence[ToolSchema]) -> Message:
        """Arguments are written without their names, so they must stand where the instructions put them."""

        def ordered(call: Call) -> Call:
            first = {key: call.arguments[key] for key in _required(tools, call.name) if key in call.arguments}
            return replace(call, arguments=first | call.arguments)

        return replace(message, calls=tuple(map(ordered, message.calls)))

    def results(self, outputs: Sequence[str]) -> list[str]:
        return [f"Result: {output}" for output in outputs]


def _as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _tag(name: str) -> str:
    """An MCP client puts its server's name before a tool's."""
    return "search" if name.rpartition("__")[2] == "search_case" else name


def _names_by_tag(tools: Sequence[ToolSchema]) -> dict[str, str]:
    names = [tool["function"]["name"] for tool in tools]
    return {_tag(name): name for name in names} | {name: name for name in names}


def _required(tools: Sequence[ToolSchema], name: str) -> list[str]:
    keys = parameters_of(tools, name).get("required")
    return [key for key in keys if isinstance(key, str)] if isinstance(keys, list) else []


def _example(question: str, query: str, result: str, answer: str) -> list[Message]:
    return [
        Message("user", question),
        Message("assistant", f"<search>{query}</search>"),
        Message("user", f"Result: {result}"),
        Message("assistant", answer),
    ]


# Very small models follow examples far better than instructions, and need more than one before they search reliably.
_SEARCH_EXAMPLES = (
    *_example(
        "Who keeps the key of the mill?",
        "key of the mill",
        "Page 1: Agnes keeps the key of the mill.",
        "Agnes keeps the key of the mill.",
    ),
    *_example(
        "When does the market open?",
        "market open",
        "Page 2: In winter the market opens at noon.",
        "The market opens at noon.",
    ),
    *_example("What is the baker's dog called?", "baker's dog", "Page 1: The baker's dog is called Pepper.", "Pepper."),
)

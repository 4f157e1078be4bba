"""Qwen3's and Qwen2.5's calls: `<tool_call>{"name": ..., "arguments": {...}}</tool_call>`, any number in a turn."""

import json
from collections.abc import Sequence

from rollbook.engine.gateway.conversation import Call, Message, ToolSchema
from rollbook.engine.tool_formats.base import Malformed, Parsed, after, between_tags, leading_json


def parse(text: str, tools: Sequence[ToolSchema]) -> Parsed:
    return between_tags(text, _read)


def _read(text: str) -> tuple[Call, str]:
    fields, rest = leading_json(text)  # the closing tag may also stand inside a string
    rest = after("</tool_call>", rest, "the JSON object")
    match fields:
        case {"name": str(name), "arguments": dict(arguments)} if name:
            return Call(name, arguments), rest
        case {"name": str(name)} if name and len(fields) == 1:
            return Call(name, {}), rest
    raise Malformed('expected {"name": ..., "arguments": {...}}')


class PromptedHermes:
    parse = staticmethod(parse)

    def instructions(self, tools: Sequence[ToolSchema]) -> str:
        return (
            "You can call these tools:\n<tools>\n" + "\n".join(map(json.dumps, tools)) + "\n</tools>\n"
            'To call one, write:\n<tool_call>\n{"name": "TOOL", "arguments": {"NAME": "VALUE"}}\n</tool_call>'
        )

    def example(self, tools: Sequence[ToolSchema]) -> Sequence[Message]:
        return ()

    def stops(self, tools: Sequence[ToolSchema]) -> tuple[str, ...]:
        return ()

    def write(self, call: Call) -> str:
        fields = json.dumps({"name": call.name, "arguments": call.arguments}, ensure_ascii=False)
        return f"<tool_call>\n{fields}\n</tool_call>"

    def results(self, outputs: Sequence[str]) -> list[str]:
        return ["\n".join(f"<tool_response>\n{output}\n</tool_response>" for output in outputs)]

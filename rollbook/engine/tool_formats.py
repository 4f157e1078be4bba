"""How tools are described to a model, and how its calls are read back. A bad call is reported, never repaired."""

import dataclasses
import json
import re
from collections.abc import Sequence
from typing import Any, Protocol

from rollbook.engine.chat_template import Message, ToolSchema
from rollbook.engine.tools import Tool
from rollbook.retrieval.search.index import Hit


@dataclasses.dataclass(frozen=True)
class Call:
    name: str
    arguments: dict[str, Any]
    fault: str | None = None


class ToolFormat(Protocol):
    instructions: str  # for the system prompt
    example: Sequence[Message]  # turns to put before the task
    template_tools: Sequence[ToolSchema]  # for a template that presents tools itself
    stops: tuple[str, ...]

    def parse(self, text: str) -> list[Call]: ...

    def show(self, result: object) -> str: ...

    def messages(self, outputs: Sequence[str]) -> list[Message]: ...


def _as_text(result: object) -> str:
    return result if isinstance(result, str) else json.dumps(result, ensure_ascii=False, default=dataclasses.asdict)


class Hermes:
    """`<tool_call>{"name": ..., "arguments": {...}}</tool_call>`, any number in a turn."""

    example: Sequence[Message] = ()
    stops: tuple[str, ...] = ()

    def __init__(self, tools: Sequence[Tool], in_template: bool) -> None:
        schemas = [tool.schema for tool in tools]
        self._in_template = in_template
        self.template_tools: Sequence[ToolSchema] = schemas if in_template else ()
        self.instructions = "" if in_template else (
            "You can call these tools:\n<tools>\n" + "\n".join(map(json.dumps, schemas)) + "\n</tools>\n"
            'To call one, write:\n<tool_call>\n{"name": "TOOL", "arguments": {"NAME": "VALUE"}}\n</tool_call>'
        )  # fmt: skip

    def parse(self, text: str) -> list[Call]:
        calls, rest = [], text
        while "<tool_call>" in rest:
            call, rest = self._next_call(rest.partition("<tool_call>")[2].lstrip())
            calls.append(call)
        return calls

    @staticmethod
    def _next_call(text: str) -> tuple[Call, str]:
        def faulty(cause: str) -> tuple[Call, str]:
            return Call("", {}, f"malformed tool call: {cause}"), text.partition("</tool_call>")[2]

        try:
            fields, end = json.JSONDecoder().raw_decode(text)  # the closing tag may also stand inside a string
            json.dumps(fields, ensure_ascii=False, allow_nan=False).encode()
        except (ValueError, RecursionError):
            return faulty("not valid JSON")
        rest = text[end:].lstrip()
        if not rest.startswith("</tool_call>"):
            return faulty("</tool_call> must follow the JSON object")
        match fields:
            case {"name": str(name)} if isinstance(arguments := fields.get("arguments", {}), dict):
                return Call(name, arguments), rest
        return faulty('expected {"name": ..., "arguments": {...}}')

    def show(self, result: object) -> str:
        return _as_text(result)

    def messages(self, outputs: Sequence[str]) -> list[Message]:
        if self._in_template:
            return [{"role": "tool", "content": output} for output in outputs]
        responses = "\n".join(f"<tool_response>\n{output}\n</tool_response>" for output in outputs)
        return [{"role": "user", "content": responses}]


class Tags:
    """`<search>words</search>`, one in a turn, for models too small to write JSON. Arguments go one to a line."""

    template_tools: Sequence[ToolSchema] = ()

    def __init__(self, tools: Sequence[Tool]) -> None:
        tagged = {"search" if tool.name == "search_case" else tool.name: tool for tool in tools}
        self._tools = {**tagged, **{tool.name: tool for tool in tools}}
        self._opening = re.compile(f"<({'|'.join(self._tools)})>")
        self.stops = tuple(f"</{tag}>" for tag in self._tools)
        usage = [f"<{tag}>{chr(10).join(tool.required)}</{tag}> {tool.description}" for tag, tool in tagged.items()]
        self.instructions = "\n".join(["You can use these tools:", *usage])
        self.example: Sequence[Message] = _SEARCH_EXAMPLES if "search" in tagged else ()

    def parse(self, text: str) -> list[Call]:
        opening = self._opening.search(text)
        if opening is None:
            return []
        tool = self._tools[opening[1]]
        body, closed, _ = text[opening.end() :].partition(f"</{opening[1]}>")
        if not closed:
            return [Call(tool.name, {}, f"malformed tool call: </{opening[1]}> is missing")]
        values = body.split("\n", len(tool.required) - 1) if len(tool.required) > 1 else [body.strip()]
        return [Call(tool.name, dict(zip(tool.required, values, strict=False)))]

    def show(self, result: object) -> str:
        if isinstance(result, list) and all(isinstance(hit, Hit) for hit in result):
            return "\n".join(f"Page {hit.page}: {hit.text}" for hit in result) or "Nothing found."
        return _as_text(result)

    def messages(self, outputs: Sequence[str]) -> list[Message]:
        return [{"role": "user", "content": f"Result: {output}"} for output in outputs]


def _example(question: str, query: str, result: str, answer: str) -> list[Message]:
    turns = [question, f"<search>{query}</search>", f"Result: {result}", answer]
    return [{"role": role, "content": text} for role, text in zip(["user", "assistant"] * 2, turns, strict=True)]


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

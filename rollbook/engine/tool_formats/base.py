"""What the formats share."""

import json
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, Protocol

from rollbook.engine.gateway.conversation import Call, Message, ToolSchema
from rollbook.schemas.files.json_text import nests_deeper

Parsed = tuple[str, list[Call]]  # the text without its well-formed calls, and every call
Parser = Callable[[str, Sequence[ToolSchema]], Parsed]

_MAX_NESTING = 50


class PromptedFormat(Protocol):
    """A format that the system prompt teaches, for a template that has none of its own."""

    def parse(self, text: str, tools: Sequence[ToolSchema]) -> Parsed: ...

    def instructions(self, tools: Sequence[ToolSchema]) -> str: ...

    def example(self, tools: Sequence[ToolSchema]) -> Sequence[Message]: ...

    def stops(self, tools: Sequence[ToolSchema]) -> tuple[str, ...]: ...

    def write(self, call: Call) -> str: ...

    def results(self, outputs: Sequence[str]) -> list[str]:
        """The user messages that carry them."""


class Malformed(Exception):
    def as_call(self, name: str = "") -> Call:
        return Call(name, {}, fault=f"malformed tool call: {self}")


def unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(fields := dict(pairs)) < len(pairs):
        raise Malformed("a key is given twice")
    return fields


def _not_json(*_: object) -> NoReturn:
    raise Malformed("not valid JSON")


_DECODER = json.JSONDecoder(object_pairs_hook=unique_keys, parse_constant=_not_json)


def leading_json(text: str) -> tuple[Any, str]:
    """The JSON value that the text starts with, and what follows it."""
    text = text.lstrip()
    try:
        value, end = _DECODER.raw_decode(text)
        json.dumps(value, ensure_ascii=False, allow_nan=False).encode()  # 1e999, or half a surrogate pair
    except (ValueError, RecursionError):
        _not_json()
    if nests_deeper(value, _MAX_NESTING):
        raise Malformed(f"nested more than {_MAX_NESTING} deep")
    return value, text[end:]


def whole_json(text: str) -> Any:
    value, rest = leading_json(text)
    return _not_json() if rest.strip() else value


def between_tags(text: str, read: Callable[[str], tuple[Call, str]]) -> Parsed:
    """Each `<tool_call>`. `read` gets what follows that tag, and gives the call and what follows its closing tag."""
    kept, calls = [], []
    while "<tool_call>" in text:
        before, opening, inside = text.partition("<tool_call>")
        kept.append(before)
        try:
            call, text = read(inside)
        except Malformed as fault:
            written, closing, text = inside.partition("</tool_call>")
            kept.append(opening + written + closing)
            call = fault.as_call()
        calls.append(call)
    return "".join([*kept, text]), calls


def after(tag: str, text: str, preceded_by: str) -> str:
    if not (text := text.lstrip()).startswith(tag):
        raise Malformed(f"{tag} must follow {preceded_by}")
    return text.removeprefix(tag)


def parameters_of(tools: Sequence[ToolSchema], name: str) -> dict[str, Any]:
    """An agent's schemas can hold anything."""
    found = next((tool["function"].get("parameters") for tool in tools if tool["function"]["name"] == name), None)
    return found if isinstance(found, dict) else {}

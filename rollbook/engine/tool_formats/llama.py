"""Llama 3's calls: bare JSON, `{"name": ..., "parameters": {...}}`, so they must be told from an answer in JSON."""

import re
from collections.abc import Sequence

from rollbook.engine.gateway.conversation import Call, ToolSchema
from rollbook.engine.tool_formats.base import Malformed, Parsed, leading_json

_TAG = "<|python_tag|>"
_START = re.compile(rf"""{re.escape(_TAG)}|\{{\s*["'](?:name|type|parameters|arguments)["']\s*:""")
_ARGUMENTS = re.compile(r"""["'](?:parameters|arguments)["']""")
_EXPECTED = 'expected {"name": ..., "parameters": {...}}'


def parse(text: str, tools: Sequence[ToolSchema]) -> Parsed:
    names, kept, calls = {tool["function"]["name"] for tool in tools}, [], []
    while start := _START.search(text):
        before, text, tagged = text[: start.start()], text[start.start() :], start[0] == _TAG
        kept.append(before)
        try:
            fields, rest = leading_json(text.removeprefix(_TAG))
        except Malformed as fault:
            if tagged or _ARGUMENTS.search(text) or any(f'"{name}"' in text for name in names):
                calls.append(fault.as_call())
            break
        call, following = _as_call(fields, names), rest.lstrip("; \n")
        if call is None and tagged:
            call = Malformed(_EXPECTED).as_call()
        starts_a_line = tagged or not before.rpartition("\n")[2].strip()
        if call and not (starts_a_line and (not following or _START.match(following))):
            call = Malformed("it must start a line, and only another call may follow it").as_call(call.name)
        calls += [call] if call else []
        if call is None or call.fault:
            kept.append(text[: len(text) - len(rest)])
        text = following if call and not call.fault else rest
    return "".join([*kept, text]), calls


def _as_call(fields: object, names: set[str]) -> Call | None:
    match fields:
        case {"name": str(name), "parameters": dict(arguments)} | {"name": str(name), "arguments": dict(arguments)}:
            return Call(name, arguments) if name else Malformed(_EXPECTED).as_call()
        case {"name": str(name), **rest} if name in names:
            return Call(name, {}) if rest.keys() <= {"type"} else Malformed(_EXPECTED).as_call(name)
        case {"parameters": _} | {"arguments": _}:
            return Malformed(_EXPECTED).as_call()
    return None

"""Calls that put each argument between tags, as bare text: GLM's, and those of Qwen3-Coder and Qwen3.5."""

import re
from collections.abc import Sequence
from typing import Any

from rollbook.engine.gateway.conversation import Call, ToolSchema
from rollbook.engine.tool_formats.base import (
    Malformed,
    Parsed,
    after,
    between_tags,
    parameters_of,
    unique_keys,
    whole_json,
)

# A value that runs into the next argument stops there. Looking on for its end is quadratic in a model that loops.
_NEXT = r"(?P<next><parameter=[^<>\n]+>|</arg_key>\s*<arg_value>)"
_GLM_NAME = re.compile(r"\s*([\w.:/-]+)")
_GLM_ARGUMENT = re.compile(rf"\s*<arg_key>([^<>]*)</arg_key>\s*<arg_value>(.*?)(?:</arg_value>|{_NEXT})", re.DOTALL)
_QWEN_NAME = re.compile(r"\s*<function=([^<>\s]+)>")
_QWEN_ARGUMENT = re.compile(rf"\s*<parameter=([^<>\n]+)>\n?(.*?)(?:\n?</parameter>|{_NEXT})", re.DOTALL)

_AS_TEMPLATES_WRITE = {"True": "true", "False": "false", "None": "null"}
_JSON_TYPES = {
    bool: {"boolean"}, int: {"integer", "number"}, float: {"number"}, list: {"array"}, dict: {"object"},
    type(None): {"null"},
}  # fmt: skip


def parse_glm(text: str, tools: Sequence[ToolSchema]) -> Parsed:
    def read(inside: str) -> tuple[Call, str]:
        call, rest = _call(inside, _GLM_NAME, _GLM_ARGUMENT, tools)
        return call, after("</tool_call>", rest, "the last </arg_value>")

    return between_tags(text, read)


def parse_qwen(text: str, tools: Sequence[ToolSchema]) -> Parsed:
    def read(inside: str) -> tuple[Call, str]:
        call, rest = _call(inside, _QWEN_NAME, _QWEN_ARGUMENT, tools)
        return call, after("</tool_call>", after("</function>", rest, "the last </parameter>"), "</function>")

    return between_tags(text, read)


def _call(text: str, name: re.Pattern[str], argument: re.Pattern[str], tools: Sequence[ToolSchema]) -> tuple[Call, str]:
    if (named := name.match(text)) is None:
        raise Malformed("it does not start with the tool's name")
    parameters, pairs, end = parameters_of(tools, named[1]), [], named.end()
    while found := argument.match(text, end):
        if found["next"]:
            raise Malformed(f"the value of {found[1]} is not closed")
        pairs.append((key := found[1].strip(), typed_argument(parameters, key, found[2])))
        end = found.end()
    return Call(named[1], unique_keys(pairs)), text[end:]


def typed_argument(parameters: dict[str, Any], key: str, text: str) -> Any:
    """Only the schema tells 5 from "5". What fits no type stays text, for the tool to complain of."""
    properties = parameters.get("properties")
    types = _declared_types(properties.get(key) if isinstance(properties, dict) else None, parameters.get("$defs"))
    try:
        value = whole_json(_AS_TEMPLATES_WRITE.get(text.strip(), text))
    except Malformed:
        return text
    if isinstance(value, str) or ("string" in types and not types & _JSON_TYPES[type(value)]):
        return text
    return value


def _declared_types(schema: object, definitions: object) -> set[str]:
    if isinstance(schema, list):
        return {kind for each in schema for kind in _declared_types(each, definitions)}
    if not isinstance(schema, dict):
        return {schema} if isinstance(schema, str) else set()
    if isinstance(definitions, dict) and "$ref" in schema:  # once, since it may refer to itself
        return _declared_types(definitions.get(str(schema["$ref"]).rpartition("/")[2]), None)
    enum = schema.get("enum")
    listed = {"string"} if isinstance(enum, list) and any(isinstance(each, str) for each in enum) else set()
    return listed | _declared_types([schema[key] for key in ("type", "anyOf", "oneOf") if key in schema], definitions)

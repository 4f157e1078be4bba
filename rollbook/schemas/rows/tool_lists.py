"""A row's tools in one spelling: names, or function schemas as OpenAI's Chat Completions has them."""

from functools import lru_cache
from typing import Any

import msgspec

from rollbook.schemas.errors import InputError
from rollbook.schemas.files.json_text import MAX_NESTING, json_field, parse_json
from rollbook.schemas.rows.tool_servers import RowTool, name_of

_MAX_NAME_LENGTH = 200
_MAX_REMEMBERED_BYTES = 2**17
_OPTIONAL = (("description", str, "text"), ("parameters", dict, "a JSON schema"), ("strict", bool, "true or false"))


def tools_of(given: object) -> list[RowTool] | None:
    """Raises InputError with the key and the cause. An empty list is none. Equal lists share one result."""
    if not isinstance(given, list):
        raise InputError(f"tools: should be a list of names or function schemas, not {given!r:.60}")
    spelt = msgspec.json.encode(given)
    return _remembered(spelt) if len(spelt) < _MAX_REMEMBERED_BYTES else _read(given)


@lru_cache(64)
def _remembered(spelt: bytes) -> list[RowTool] | None:
    """Most of a dataset's rows bring the same tools."""
    return _read(msgspec.json.decode(spelt))


def _read(given: list[object]) -> list[RowTool] | None:
    tools: dict[str, RowTool] = {}
    for index, entry in enumerate(given):
        try:
            tool = _name(entry) if isinstance(entry, str) else _function(entry)
        except InputError as error:
            raise InputError(f"tools.{index}: {error}") from None
        if tools.setdefault(name_of(tool), tool) != tool:
            raise InputError(f"tools.{index}: another tool is called {name_of(tool)!r} already")
    return [*tools.values()] or None


def _name(name: object) -> str:
    if not isinstance(name, str) or not name.strip() or not name.isprintable() or len(name) > _MAX_NAME_LENGTH:
        raise InputError(f"should have a name of 1 to {_MAX_NAME_LENGTH} printable characters, not {name!r:.60}")
    return name


def _function(entry: object) -> dict[str, Any]:
    if not isinstance(entry, dict) or not isinstance(given := entry.get("function") or entry, dict):
        raise InputError(f"should be a name or a function schema, not {entry!r:.60}")
    if (kind := entry.get("type")) not in ("function", None):
        raise InputError(f"is of type {kind!r:.60}, and only functions can be served")
    function: dict[str, Any] = {"name": _name(given.get("name"))}
    for key, wanted, in_words in _OPTIONAL:
        value = given.get(key)
        if key == "parameters" and isinstance(value := given.get(key, given.get("input_schema")), str):
            json_field(key, value := parse_json(value), MAX_NESTING - 3)
        if value is not None:
            if not isinstance(value, wanted):
                raise InputError(f"{key} should be {in_words}, not {value!r:.60}")
            function[key] = value
    return {"type": "function", "function": function}

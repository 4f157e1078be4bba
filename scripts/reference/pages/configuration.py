"""Every key of `rollbook.yaml`, the built-in tools and the environment variables."""

import json
from collections.abc import Iterator, Mapping

from rollbook.engine.tools.builtin import TOOLS, Tool
from rollbook.schemas.sections import reward
from scripts.reference import variables
from scripts.reference.config_schema import entry_of, whole_schema
from scripts.reference.writing import table
from scripts.reference.written_forms import NULL, Schema, forms_of

_INTRODUCTION = """\
# Configuration

Commands read `rollbook.yaml` in the current folder, or the file that `--config` names. `rollbook init` writes a
commented one, and a trainer that only subscribes needs just `home` or `kafka`. Unknown keys are errors.

- Paths are relative to the file. `module:Class` and `module:function` are found beside it, or on the import path.
- A size is a number of bytes, or has a unit: `8KB`, `2GiB`.
- A key that ends in `_env` names an environment variable. Secrets themselves never go in the file.

For completion and checking in an editor, run `rollbook schema > rollbook.schema.json`, and begin the file with
`# yaml-language-server: $schema=rollbook.schema.json`."""

_GUIDES = {
    "kafka": "cluster",
    "search": "corpus",
    "model": "model",
    "agents.NAME": "agent",
    "agents.NAME.reward": "reward",
    "agents.NAME.env": "environment",
    "sandbox": "sandbox",
    "receiver": "from-polar",
    "monitoring": "operate",
}
# A tool's docstring is shown to the model and hashed, so it cannot say more.
RESULTS = {
    "search_case": "Each of the best pages' best passage, of up to 600 characters, as `{page, file, score, text}`.",
    "case_status": "`{case_id, timestep, pages_visible, max_visible_page}`",
    "search_decisions": "Hits from `decisions`, whatever the timestep, as `{decision_id, court, year, score, text}`.",
    "decision_stats": "Counts from `decisions`, whatever the timestep.",
    "read": "The file's text. No link or `..` is followed out of the workspace.",
    "write": "How many bytes it wrote, under the same rule.",
    "bash": "The output, and the exit status unless that is 0.",
    "run_program": "What the program prints.",
}
_TYPES = {"string": "text", "integer": "integer", "number": "number", "boolean": "boolean"}


def page() -> str:
    parts = [_INTRODUCTION]
    for place, section in sections():
        parts.append(f"## `{place}`" if place else "## Top level")
        if place in _GUIDES:
            parts.append(f"See [the guide](../how-to/{_GUIDES[place]}.md).")
        parts.append(table(["Key", "Type", "Default", "Meaning"], _rows(place, section)))
        if place == "agents.NAME.reward":
            parts.append(table(["Kind", "Gives"], ([f"`{kind}`", gives] for kind, gives in reward.KINDS.items())))
    return "\n\n".join(
        [
            *parts,
            "## Built-in tools",
            "A bad call is never repaired: the model is told what was wrong, and the episode goes on.",
            table(["Tool", "The model is told", "It gives"], map(_tool_row, TOOLS.values())),
            "## Environment variables",
            "Rollbook reads these, and those that `_env` keys name. Of two names, the first that is set counts.",
            _variables(variables.READ),
            "An agent of kind `command` is given these.",
            _variables(variables.GIVEN),
        ]
    )


def sections(place: str = "", section: Schema | None = None) -> Iterator[tuple[str, Schema]]:
    """Each with its place in the file, and before those inside it."""
    section = section or whole_schema()
    yield place, section
    for key, schema in section["properties"].items():
        if inner := _inner(place, key, schema):
            yield from sections(*inner)


def _inner(place: str, key: str, schema: Schema) -> tuple[str, Schema] | None:
    for form in forms_of(schema):
        if "properties" in form:
            return f"{place}.{key}".lstrip("."), form
        if entry := entry_of(form):
            return f"{place}.{key}.NAME".lstrip("."), entry
    return None


def _rows(place: str, section: Schema) -> Iterator[list[str]]:
    for key, schema in section["properties"].items():
        name, kind = f"`{key}`", _type(schema)
        if inner := _inner(place, key, schema):
            name = f"[{name}](#{inner[0].replace('.', '').lower()})"
        if key == "reward":
            kind = "kind, section or list"
        elif place.endswith(".reward") and key == "kind":
            kind = "one of those below, or `module:function`"
        yield [name, kind, "required" if key in section["required"] else _default(schema), schema["description"]]


def _type(schema: Schema) -> str:
    *others, last = [name for form in forms_of(schema) if form != NULL for name in _names(form)]
    return f"{', '.join(others)} or {last}" if others else last


def _names(form: Schema) -> list[str]:
    if "title" in form:
        return [form["title"]]
    if "enum" in form:
        return [f"`{value}`" for value in form["enum"]]
    if "items" in form:
        items = _type(form["items"])
        return [f"list of ({items})" if " or " in items else f"list of {items}"]
    if form["type"] == "object":
        return ["section" if "properties" in form else "sections by name" if entry_of(form) else "map"]
    return [_TYPES[form["type"] if isinstance(form["type"], str) else form["type"][0]]]


def _default(schema: Schema) -> str:
    default = schema.get("default", [])
    values = default if isinstance(default, list) else [default]
    return ", ".join(f"`{value if isinstance(value, str) else json.dumps(value)}`" for value in values)


def _tool_row(tool: Tool) -> list[str]:
    names = tool.schema["function"]["parameters"]["properties"]
    arguments = ", ".join(name if name in tool.required else f"[{name}]" for name in names)
    return [f"`{tool.name}({arguments})`", tool.description, RESULTS.get(tool.name, "")]


def _variables(meanings: Mapping[str, str]) -> str:
    rows = ([", ".join(f"`{name}`" for name in names.split()), meaning] for names, meaning in meanings.items())
    return table(["Variable", "Holds"], rows)

"""The public API's page."""

from scripts.reference.public_api import MODULES, Entry, exported_by, handed_over
from scripts.reference.writing import table

_INTRODUCTION = """# The Python API

This page is all of it. A program written against these names works in every later release, and
`tests/docs/test_released.py` holds that. Every other module may change. All of it imports on the light install.
For how to use it, see [your trainer](../how-to/trainer.md) and [audits](../how-to/audit.md)."""
_TWINS = {"AsyncBook", "AsyncSubscription"}  # their methods are those of the plain ones


def page() -> str:
    sections = [f"## `{module}`\n\n{_section(exported_by(module))}" for module in MODULES]
    given = f"## What your code is given\n\nYou import none of these.\n\n{_section(handed_over())}"
    return "\n\n".join([_INTRODUCTION, sections[0], given, *sections[1:]])


def _section(entries: list[Entry]) -> str:
    errors = [(f"`{entry.name}`", f"`{entry.base}`", entry.summary) for entry in entries if entry.base]
    constants = [f"`{entry.name}`" for entry in entries if entry == Entry(entry.name)]
    others = [entry for entry in entries if not entry.base and entry != Entry(entry.name)]
    others.sort(key=lambda entry: (entry.name in _TWINS, bool(entry.attributes or entry.methods)))
    parts = ["\n".join(map(_item, others))]
    if constants:
        parts.append(f"Constants: {', '.join(constants)}.")
    if errors:
        parts.append(table(("Error", "Is a", "When"), errors))
    return "\n\n".join(parts)


def _item(entry: Entry) -> str:
    lines = [f"- **`{entry.name}{entry.parameters}`** {entry.summary}"]
    if entry.attributes:
        lines.append(f"  - {', '.join(f'`{name}`' for name in entry.attributes)}")
    if entry.name not in _TWINS:
        lines += [f"  - `{method.name}{method.parameters}` {method.summary}" for method in entry.methods]
    return "\n".join(line.rstrip() for line in lines)

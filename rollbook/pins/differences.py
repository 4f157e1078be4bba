"""Says how an unapproved text differs from the nearest approved one. What cannot be seen is spelt out."""

import difflib
import json
import os
import re
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import islice, pairwise

from rollbook.pins.approved import TAIL_IDS, Claim
from rollbook.pins.approving import OF_JSON, OF_TEXT, is_behind
from rollbook.pins.polar_reading import object_at
from rollbook.schemas.showing import printable

_MOST_LINES = 200
_LONGEST_LINE = 500
_ABSENT = object()


def explain(new: Claim, approved: Sequence[Claim]) -> list[str]:
    """Lines that are safe to print."""
    try:
        lines = [*islice(_explain(new, approved), _MOST_LINES + 1)]
    except RecursionError:
        lines = ["it is nested too deeply to be compared"]
    lines[_MOST_LINES:] = ["and more"] * (len(lines) > _MOST_LINES)
    return [printable(line if len(line) <= _LONGEST_LINE else f"{line[:_LONGEST_LINE]}…") for line in lines]


def _explain(new: Claim, approved: Sequence[Claim]) -> Iterator[str]:
    kept = {claim.value: claim.text for claim in approved if claim.text is not None}
    if new.text is None or not is_behind(*new):
        if new.key in OF_TEXT + OF_JSON:
            yield "its text is not at hand"
        yield f"is now: {new.value}" + (f", which spells {new.text!r}" if new.key == TAIL_IDS and new.text else "")
        yield from [f"approved: {claim.value}" for claim in approved] or [f"nothing is approved under {new.key}"]
    elif not kept:
        lack = "the pins file keeps no text for what is approved" if approved else "nothing is approved"
        yield f"{lack} under {new.key}; this one is:"
        text = json.dumps(json.loads(new.text), indent=1, ensure_ascii=False) if new.key in OF_JSON else new.text
        yield from [f"+{_visible(line)}" for line in _lines(text)] or ["(empty)"]
    else:
        words = _words(new.text)
        nearest = max(reversed(kept), key=lambda value: _likeness(words, _words(kept[value])))
        yield f"against the approved {nearest[:12]}:"
        if new.key in OF_TEXT:
            yield from _text_changes(kept[nearest], new.text)
        else:
            before, now = json.loads(kept[nearest]), json.loads(new.text)
            yield from _tool_changes(before, now) if new.key == "tool_roster_hash" else _changes(before, now, "")


@cache  # each approved text is compared with every new one
def _words(text: str) -> set[str]:
    """With each pair of neighbours, so that order counts."""
    words = re.findall(r"\w+", text)
    return {"", *words, *map(" ".join, pairwise(words))}


def _likeness(first: set[str], second: set[str]) -> float:
    shared = len(first & second)
    return shared / (len(first) + len(second) - shared)


def _lines(text: str) -> list[str]:
    """Only a line feed ends one, so that a carriage return shows."""
    return text.split("\n") if text else []


def _visible(line: str) -> str:
    bare = line.rstrip(" ")
    return bare + r"\x20" * (len(line) - len(bare))


def _text_changes(before: str, now: str) -> Iterator[str]:
    same = os.path.commonprefix([before, now])  # noqa: RUF071
    line, column = same.count("\n") + 1, len(same) - same.rfind("\n")
    start = len(same) - min(column - 1, 10)
    # In ASCII, since two letters can look alike.
    yield f"first at line {line}, column {column}: {before[start : start + 40]!a} is now {now[start : start + 40]!a}"
    for each in islice(difflib.unified_diff(_lines(before), _lines(now), n=1, lineterm=""), 2, None):
        yield each[0] + _visible(each[1:])


def _spelt(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, sort_keys=True)  # unlike ==, it tells 1 from 1.0 and true


def _changes(before: object, now: object, path: str) -> Iterator[str]:
    if before is _ABSENT or now is _ABSENT:
        yield f"{path}: added, as {_spelt(now)}" if before is _ABSENT else f"{path}: removed; it was {_spelt(before)}"
    elif _spelt(before) == _spelt(now):
        return
    elif isinstance(before, dict) and isinstance(now, dict):
        for key in before | now:
            yield from _changes(before.get(key, _ABSENT), now.get(key, _ABSENT), f"{path}.{key}" if path else key)
    elif isinstance(before, list) and isinstance(now, list) and len(before) == len(now):
        for number, (first, second) in enumerate(zip(before, now, strict=True)):
            yield from _changes(first, second, f"{path}[{number}]")
    elif isinstance(before, str) and isinstance(now, str) and ("\n" in before + now or len(before + now) > 200):
        yield f"{path}:"
        yield from (f"    {line}" for line in _text_changes(before, now))
    else:
        yield f"{path or 'it'}: was {_spelt(before)}, is now {_spelt(now)}"


def _by_name(tools: object) -> dict[str, object]:
    named: dict[str, object] = {}
    for number, tool in enumerate(tools if isinstance(tools, list) else [tools], 1):
        name = object_at(tool, "function").get("name") or object_at(tool).get("name")
        named[name if isinstance(name, str) and name not in named else f"number {number}"] = tool
    return named


def _tool_changes(before: object, now: object) -> Iterator[str]:
    old, new = _by_name(before), _by_name(now)
    for name in old | new:
        if name in old and name in new:
            yield from (f"tool {name}: {line.removeprefix('function.')}" for line in _changes(old[name], new[name], ""))
        else:
            yield f"tool {name}: " + (f"added, as {_spelt(new[name])}" if name in new else "removed")
    was, is_now = [name for name in old if name in new], [name for name in new if name in old]
    if was != is_now:
        yield f"the order was {', '.join(was)}; it is now {', '.join(is_now)}"
